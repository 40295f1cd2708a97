"""The posterior over the latent, once the residual is integrated out."""

import copy

import torch
from torch import Tensor

from latentinv.decoding import Decoder
from latentinv.linalg.products import LARGE, Constant
from latentinv.samplers.target import PROBE, Target, probes


class WhitenedTarget(Target):
    """The log likelihood -|b - W f(z)|² / 2.

    `rows` is W, (observation, row, feature), with one entry if the observations share it. `data`
    is b, (observation, row), and `decode` is f. Products are taken from features `origin`
    (observation, 1, feature) that nearly fit, which keeps them small and their rounding with them.
    """

    def __init__(
        self, decode: Decoder, dim: int, rows: Tensor, data: Tensor, origin: Tensor
    ) -> None:
        super().__init__(len(data), dim, data.device)
        origin = origin.bfloat16().to(rows)
        gap = data[:, None] - origin @ rows.mT
        self.decode, self._origin, self._gap = decode, origin.float(), gap.float()
        force, rows = gap @ rows, rows.float()
        self._exact = [Constant(part, torch.float32) for part in (rows, rows.mT)]
        coarse = decode.approximate is not None and rows[0].numel() >= LARGE // 2
        dtype = torch.bfloat16 if coarse else torch.float32
        # With many rows, one product with W'W is less work than two with W.
        square = 2 * rows.shape[1] > rows.shape[2]
        parts = [rows.mT @ rows] if square else [rows, rows.mT]
        self._approximate = [Constant(part, dtype) for part in parts]
        self._aim = (force if square else gap).to(dtype)

    def subset(self, index: Tensor) -> "WhitenedTarget":
        other = copy.copy(self)
        other.observations = len(index)
        other._origin, other._gap = self._origin[index], self._gap[index]
        other._aim = self._aim[index]
        other._exact = [part.subset(index) for part in self._exact]
        other._approximate = [part.subset(index) for part in self._approximate]
        return other

    def _misfit(self, decoded: Tensor) -> Tensor:
        return self._gap - self._exact[0](decoded - self._origin)

    @torch.no_grad()
    def log_likelihood(self, z: Tensor) -> Tensor:
        return self._misfit(self.decode(z)).square_().sum(-1) / -2

    def value_and_gradient(self, z: Tensor) -> tuple[Tensor, Tensor]:
        decoded, backward = self.decode.vjp(z)
        misfit = self._misfit(decoded)
        force, value = self._exact[1](misfit), misfit.square_().sum(-1) / -2
        # A decoder outside autograd still needs slopes for its modes, whatever the sampler.
        return value, backward(force) if backward else (self._slopes(z) @ force[..., None])[..., 0]

    def approximate_gradient(self, z: Tensor) -> Tensor:
        decoded, backward = (self.decode.approximate or self.decode).vjp(z)
        if backward is None:
            return self.value_and_gradient(z)[1]
        first, *second = self._approximate
        force = self._aim - first(decoded - self._origin.to(decoded.dtype))
        return backward(second[0](force) if second else force)

    @torch.no_grad()
    def _slopes(self, z: Tensor) -> Tensor:
        """The decoder's Jacobian by finite differences: (observation, chain, latent, feature)."""
        decoded = self.decode(probes(z))
        return (decoded[:, :, 1:] - decoded[:, :, :1]).div_(PROBE)

    def metric(self, z: Tensor) -> Tensor:
        """The Gauss-Newton matrix."""
        slopes = self._slopes(z)
        jacobian = self._exact[0](slopes.flatten(1, 2)).unflatten(1, slopes.shape[1:3]).double()
        return jacobian @ jacobian.mT
