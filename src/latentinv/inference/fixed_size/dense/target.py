"""π(z | y) for small images, in the form that costs the fewest products."""

import copy

import torch
from torch import Tensor

from latentinv.decoding import Decoder
from latentinv.linalg.products import LARGE, Constant
from latentinv.samplers.target import PROBE, Target, probes


class QuadraticTarget(Target):
    """The log likelihood t'h(z) - |b - W h(z)|² / 2.

    This is log N(y; A μ(z), S) with S^(-1/2) multiplied into the data b and the matrix W. h is the
    decoder, or its last hidden layer if a linear map follows; `Features` makes that reduction.

    `rows` is W, (observation, row, feature), with one entry if the observations share it. `data`
    is b, (observation, row), and `decode` is h. The `tilt` t (observation, 1, feature) stands for
    rows that are too faint to keep.

    Each product is taken from features h₀, the `origin` (observation, 1, feature), that nearly fit:
    b - W h = (b - W h₀) - W (h - h₀). Both terms are then small, and so is their rounding.
    """

    def __init__(
        self, decode: Decoder, dim: int, rows: Tensor, data: Tensor, tilt: Tensor, origin: Tensor
    ) -> None:
        super().__init__(len(data), dim, data.device)
        origin = origin.bfloat16().to(rows)
        misfit = data[:, None] - origin @ rows.mT
        self.decode, self._origin, self._misfit_at_origin = decode, origin.float(), misfit.float()
        self._tilt, force, rows = tilt.float(), misfit @ rows + tilt, rows.float()
        self._times, self._transpose_times = (
            Constant(own, torch.float32) for own in (rows, rows.mT)
        )
        coarse = decode.approximate is not None and rows[0].numel() >= LARGE // 2
        dtype = torch.bfloat16 if coarse else torch.float32
        # With many rows, one product with W'W is less work than two with W.
        square = 2 * rows.shape[1] > rows.shape[2]
        factors = [rows.mT @ rows] if square else [rows, rows.mT]
        self._approximate_factors = [Constant(factor, dtype) for factor in factors]
        self._approximate_at_origin = (force if square else misfit).to(dtype)

    def subset(self, index: Tensor) -> "QuadraticTarget":
        other = copy.copy(self)
        other.observations, other._origin = len(index), self._origin[index]
        other._misfit_at_origin, other._tilt = self._misfit_at_origin[index], self._tilt[index]
        other._approximate_at_origin = self._approximate_at_origin[index]
        other._times = self._times.subset(index)
        other._transpose_times = self._transpose_times.subset(index)
        other._approximate_factors = [own.subset(index) for own in self._approximate_factors]
        return other

    def _value_and_misfit(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The log likelihood, and b - W h."""
        moved = features - self._origin
        misfit = self._misfit_at_origin - self._times(moved)
        return (moved @ self._tilt.mT)[..., 0] - misfit.square().sum(-1) / 2, misfit

    @torch.no_grad()
    def log_likelihood(self, z: Tensor) -> Tensor:
        return self._value_and_misfit(self.decode(z))[0]

    def value_and_gradient(self, z: Tensor) -> tuple[Tensor, Tensor]:
        features, backward = self.decode.vjp(z)
        value, misfit = self._value_and_misfit(features)
        force = self._transpose_times(misfit).add_(self._tilt)
        # A decoder outside autograd still needs slopes for its modes, whatever the sampler.
        return value, backward(force) if backward else (self._slopes(z) @ force[..., None])[..., 0]

    def approximate_gradient(self, z: Tensor) -> Tensor:
        features, backward = (self.decode.approximate or self.decode).vjp(z)
        if backward is None:
            return self.value_and_gradient(z)[1]
        first, *second = self._approximate_factors
        force = self._approximate_at_origin - first(features - self._origin.to(features.dtype))
        return backward(second[0](force).add_(self._tilt) if second else force)

    @torch.no_grad()
    def _slopes(self, z: Tensor) -> Tensor:
        """The decoder's Jacobian by finite differences: (observation, chain, latent, feature)."""
        features = self.decode(probes(z))
        return (features[:, :, 1:] - features[:, :, :1]).div_(PROBE)

    def metric(self, z: Tensor) -> Tensor:
        """The Gauss-Newton matrix."""
        slopes = self._slopes(z)
        jacobian = self._times(slopes.flatten(1, 2)).unflatten(1, slopes.shape[1:3]).double()
        return jacobian @ jacobian.mT
