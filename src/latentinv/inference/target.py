"""The posterior over the latent, once the residual is integrated out."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from latentinv.dense import LARGE, Decoder, product
from latentinv.samplers.target import Target, probes

NEGLIGIBLE = 0.05


class _Misfit:
    """b - W f(z), with products in `dtype`."""

    def __init__(self, decode: Decoder, rows: Tensor, data: Tensor, dtype: torch.dtype) -> None:
        # Measuring f from an image that already fits the strong rows keeps the products small,
        # and their rounding with them. The rows are orthogonal.
        self.origin = (data / (rows.square().sum(-1) + 10))[:, None] @ rows
        self.data = (data[:, None] - self.origin @ rows.mT).float()
        self.origin, self.decode = self.origin.float(), decode
        self.rows = rows.to(dtype).contiguous()
        self.columns = self.rows.mT.contiguous() if len(rows) == 1 else self.rows.mT

    def at(self, decoded: Tensor) -> Tensor:
        return self.data - _apply(self.rows, decoded - self.origin)

    def with_gradient(self, z: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            z = z.detach().requires_grad_()
            decoded = self.decode(z)
        misfit = self.at(decoded.detach())
        pull = _apply(self.columns, misfit)
        if not decoded.requires_grad:
            # A decoder outside autograd still needs slopes for its modes, whatever the sampler.
            return misfit, (self.slopes(z.detach()) @ pull[..., None])[..., 0]
        return misfit, torch.autograd.grad(decoded, z, pull)[0]

    @torch.no_grad()
    def slopes(self, z: Tensor) -> Tensor:
        """The decoder's Jacobian by finite differences: (observation, chain, latent, pixel)."""
        points, step = probes(z)
        decoded = self.decode(points)
        return (decoded[:, :, 1:] - decoded[:, :, :1]) / step


class WhitenedTarget(Target):
    """The log likelihood -|b - W f(z)|² / 2, with W and b from `informative_rows`.

    `rows` is W, (observation, row, pixel), with one entry if the observations share it, and
    `data` is b, (observation, row). `decode` is f.
    """

    def __init__(self, decode: Decoder, dim: int, rows: Tensor, data: Tensor) -> None:
        super().__init__(len(data), dim, data.device)
        self.decode, self.rows, self.data = decode, rows, data.to(rows)
        self.exact = _Misfit(decode, rows, self.data, torch.float32)

    @classmethod
    def padded(
        cls, decode: Decoder, dim: int, rows: list[Tensor], data: list[Tensor]
    ) -> "WhitenedTarget":
        """The batch of observations that each have their own W and b."""
        return cls(decode, dim, *(pad_sequence(part, batch_first=True) for part in (rows, data)))

    def subset(self, index: Tensor) -> "WhitenedTarget":
        rows = self.rows if len(self.rows) == 1 else self.rows[index]
        return WhitenedTarget(self.decode, self.dim, rows, self.data[index])

    @torch.no_grad()
    def log_likelihood(self, z: Tensor) -> Tensor:
        return self.exact.at(self.decode(z)).square().sum(-1) / -2

    def value_and_gradient(self, z: Tensor) -> tuple[Tensor, Tensor]:
        misfit, gradient = self.exact.with_gradient(z)
        return misfit.square().sum(-1) / -2, gradient

    def rough_gradient(self, z: Tensor) -> Tensor:
        return self._rough.with_gradient(z)[1]

    @torch.no_grad()
    def metric(self, z: Tensor) -> Tensor:
        """The Gauss-Newton matrix."""
        slopes = self.exact.slopes(z)
        jacobian = _apply(self.exact.rows, slopes.flatten(1, 2)).unflatten(1, slopes.shape[1:3])
        return jacobian.double() @ jacobian.double().mT

    @cached_property
    def _rough(self) -> _Misfit:
        if self.decode.rough is None or self.rows[0].numel() < LARGE // 2:
            return self.exact
        return _Misfit(self.decode.rough, self.rows, self.data, torch.bfloat16)


def informative_rows(curvature: Tensor, slope: Tensor, reach: float) -> tuple[Tensor, Tensor]:
    """W and b for the log likelihood slope'f - f' curvature f / 2, without the rows that idle.

    `slope` is (..., pixel). A row is dropped if moving f by `reach`, the size of the whole prior,
    would change its whitened misfit by less than `NEGLIGIBLE`.
    """
    values, vectors = torch.linalg.eigh(curvature)
    kept = (values * reach**2 > NEGLIGIBLE**2) & (values > 1e-14 * values[-1])
    if not kept.any():
        return torch.zeros_like(curvature[:1]), torch.zeros_like(slope[..., :1])
    scale, axes = values[kept].sqrt(), vectors[:, kept]
    return (axes * scale).T, slope @ axes / scale


def _apply(matrices: Tensor, vectors: Tensor) -> Tensor:
    if len(matrices) == 1:
        return product(vectors, matrices[0])
    return (vectors.to(matrices) @ matrices.mT).to(vectors)
