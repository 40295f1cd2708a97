"""The posterior over the latent, once the residual is integrated out."""

from collections.abc import Callable

import torch
from torch import Tensor

from latentinv.dense import product
from latentinv.samplers.target import Target, probes

NEGLIGIBLE = 0.05


class WhitenedTarget(Target):
    """The log likelihood -|b - W f(z)|² / 2.

    `rows` is W, (observation, row, pixel), with one entry if the observations share it, and
    `data` is b, (observation, row). `decode` is f, from (..., latent) to (..., pixel).
    """

    def __init__(
        self, decode: Callable[[Tensor], Tensor], dim: int, rows: Tensor, data: Tensor
    ) -> None:
        super().__init__(len(data), dim, data.device)
        self.decode = decode
        self.rows, self.data = rows.float().contiguous(), data.float()
        self.columns = self.rows.mT.contiguous() if len(rows) == 1 else self.rows.mT

    def subset(self, index: Tensor) -> "WhitenedTarget":
        rows = self.rows if len(self.rows) == 1 else self.rows[index]
        return WhitenedTarget(self.decode, self.dim, rows, self.data[index])

    def _misfit(self, decoded: Tensor) -> Tensor:
        return self.data[:, None] - _apply(self.rows, decoded)

    @torch.no_grad()
    def log_likelihood(self, z: Tensor) -> Tensor:
        return self._misfit(self.decode(z)).square().sum(-1) / -2

    def value_and_gradient(self, z: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            z = z.detach().requires_grad_()
            decoded = self.decode(z)
        misfit = self._misfit(decoded.detach())
        (gradient,) = torch.autograd.grad(decoded, z, _apply(self.columns, misfit))
        return misfit.square().sum(-1) / -2, gradient

    @torch.no_grad()
    def metric(self, z: Tensor) -> Tensor:
        """The Gauss-Newton matrix. Finite differences ask nothing of a user's decoder."""
        points, step = probes(z)
        decoded = self.decode(points)
        slopes = (decoded[:, :, 1:] - decoded[:, :, :1]) / step
        jacobian = _apply(self.rows, slopes.flatten(1, 2)).unflatten(1, slopes.shape[1:3]).double()
        return jacobian @ jacobian.mT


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
    return product(vectors, matrices[0]) if len(matrices) == 1 else vectors @ matrices.mT
