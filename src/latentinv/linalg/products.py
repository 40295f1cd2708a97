"""Products with constant matrices, which are most of a sampler's work.

On the CPU they go through oneDNN, which on AMD processors runs float32 at over twice the rate of
torch's default BLAS. torch offers that only through two private operators, so these are tried
once, and `torch.nn.functional.linear` takes over if they are missing or give a wrong answer.
"""

import copy
from functools import cache

import torch
from torch import Tensor, nn

LARGE = 2**16
"""The entries from which a matrix is worth multiplying in bfloat16. A small one has little time to
save, and would still add rounding errors and the conversion of its input and output."""
PADDING = 16
"""oneDNN compiles and keeps a kernel for each shape that it sees. Callers pad sizes that vary to a
multiple of this, which keeps the kernels few."""
# oneDNN chooses a packed matrix's layout for one batch size, though the layout serves any. This
# one lies between a single observation's chains and those of a whole block of observations.
TYPICAL_BATCH = 256


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    # The last three arguments ask for no activation after the product.
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


def _packed(weight: Tensor) -> Tensor:
    """`weight` in oneDNN's blocked layout, into which each product would otherwise copy it."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, TYPICAL_BATCH)


@cache
def _onednn_works(dtype: torch.dtype) -> bool:
    """Whether both private operators exist, accept `dtype` and get a small product right."""
    # Such small integers, and their products, are exact in every floating-point type.
    x = torch.arange(6, dtype=dtype, device="cpu").view(2, 3)
    weight = torch.arange(12, dtype=dtype, device="cpu").view(4, 3)
    bias = torch.arange(4, dtype=dtype, device="cpu")
    expected = (x[:, None] * weight).sum(-1) + bias
    try:
        results = [_onednn_linear(x, own, bias) for own in (weight, _packed(weight))]
        return all(torch.equal(result, expected) for result in results)
    except (AttributeError, TypeError, RuntimeError):
        return False


def _uses_onednn(weight: Tensor) -> bool:
    # oneDNN has no float64 on the CPU.
    return weight.is_cpu and weight.dtype != torch.float64 and _onednn_works(weight.dtype)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if weight.is_mkldnn or _uses_onednn(weight):
        return _onednn_linear(x, weight, bias)
    return nn.functional.linear(x, weight, bias)


def product(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight.T`, computed in the type of `weight` and returned in that of `x`.

    `x` is (..., input) and `weight` (output, input). Autograd cannot be relied on to follow it,
    and it is not for shapes that change all the time (see `PADDING`).
    """
    return _linear(x.to(weight.dtype).contiguous(), weight, None).to(x.dtype)


class Constant:
    """The map `x @ weight.T + bias` in `dtype`, with the matrix prepared once for many products.

    `weight` is (output, input) for inputs (..., input). It may also be (observation, output,
    input), with no bias: a matrix for each observation of inputs (observation, chain, input).
    """

    def __init__(self, weight: Tensor, dtype: torch.dtype, bias: Tensor | None = None) -> None:
        self.dtype, self._bias = dtype, None if bias is None else bias.to(dtype)
        matrices = weight.reshape(-1, *weight.shape[-2:]).to(dtype).contiguous()
        # Packed matrices cannot be stacked, so they are a list.
        self._matrices: Tensor | list[Tensor] = (
            [_packed(matrix) for matrix in matrices] if _uses_onednn(matrices) else matrices
        )

    def subset(self, index: Tensor) -> "Constant":
        """The map for the observations at `index`."""
        other, matrices = copy.copy(self), self._matrices
        if len(matrices) > 1:
            stacked = isinstance(matrices, Tensor)
            other._matrices = matrices[index] if stacked else [matrices[i] for i in index]
        return other

    def __call__(self, x: Tensor) -> Tensor:
        x, matrices = x.to(self.dtype).contiguous(), self._matrices
        if len(matrices) == 1:
            return _linear(x, matrices[0], self._bias)
        if isinstance(matrices, Tensor):
            return x @ matrices.mT
        return torch.stack([_linear(*pair, None) for pair in zip(x, matrices, strict=True)])


def square_root(covariance: Tensor) -> Tensor:
    """A matrix R with R R' = `covariance`: its Cholesky factor, unless it is singular."""
    factor, failed = torch.linalg.cholesky_ex(covariance)
    if not failed:
        return factor
    values, vectors = torch.linalg.eigh(covariance)
    return vectors * values.clamp_min(0).sqrt()
