"""Products with constant matrices, which are most of a sampler's work."""

import copy

import torch
from torch import Tensor, nn

LARGE = 2**16
USUAL_BATCH = 256
# Sizes that vary are padded to multiples of this, which keeps oneDNN's store of kernels small.
PADDING = 16


def _onednn(weight: Tensor) -> bool:
    """On AMD processors oneDNN runs float32 at over twice the rate of torch's default BLAS."""
    return weight.is_cpu and weight.dtype != torch.float64 and torch.backends.mkldnn.is_available()


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if weight.is_mkldnn or _onednn(weight):
        return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")
    return nn.functional.linear(x, weight, bias)


def product(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight.T` in the precision of `weight`, without a gradient.

    oneDNN keeps a kernel for every shape that it sees, so this is not for shapes that change all
    the time.
    """
    return _linear(x.to(weight.dtype).contiguous(), weight, None).to(x.dtype)


class Constant:
    """A `product` with one `weight` many times over, which takes and gives `dtype`.

    `weight` is (output, input), or (observation, output, input) for inputs (observation, ...).
    """

    def __init__(self, weight: Tensor, dtype: torch.dtype, bias: Tensor | None = None) -> None:
        self.dtype, self._bias = dtype, None if bias is None else bias.to(dtype)
        weights = weight.reshape(-1, *weight.shape[-2:]).to(dtype).contiguous()
        self._weights: Tensor | list[Tensor] = weights
        if _onednn(weights):
            # oneDNN would otherwise rearrange them at every call.
            pack = torch.ops.mkldnn._reorder_linear_weight
            self._weights = [pack(own, USUAL_BATCH) for own in weights]

    def subset(self, index: Tensor) -> "Constant":
        other, own = copy.copy(self), self._weights
        if len(own) > 1:
            other._weights = own[index] if isinstance(own, Tensor) else [own[i] for i in index]
        return other

    def __call__(self, x: Tensor) -> Tensor:
        x, weights = x.to(self.dtype).contiguous(), self._weights
        if len(weights) == 1:
            return _linear(x, weights[0], self._bias)
        if isinstance(weights, Tensor):
            return x @ weights.mT
        return torch.stack([_linear(*pair, None) for pair in zip(x, weights, strict=True)])


def square_root(covariance: Tensor) -> Tensor:
    """R with R R' = `covariance`, which may be singular."""
    factor, failed = torch.linalg.cholesky_ex(covariance)
    if not failed:
        return factor
    values, vectors = torch.linalg.eigh(covariance)
    return vectors * values.clamp_min(0).sqrt()
