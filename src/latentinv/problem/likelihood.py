"""The exact likelihood of any forward map and noise, and the posterior of z alone under it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from latentinv.errors import InputError
from latentinv.noise import GaussianNoise, Noise
from latentinv.operators import ForwardMap
from latentinv.priors.vae import Affine
from latentinv.problem.whitening import Whitening
from latentinv.samplers.target import PROBE, Target, curvature_of, probes, with_gradient
from latentinv.system.memory import in_chunks


def gaussian_stand_in(noise: Noise, y: Tensor, clean: Tensor) -> tuple[Tensor, GaussianNoise]:
    """`noise.stand_in`, checked, since users write it."""
    match noise.stand_in(y, clean):
        case (Tensor() as data, GaussianNoise() as gaussian) if data.shape == y.shape:
            return data, gaussian
    raise InputError(
        f"{type(noise).__name__}.stand_in must return data in the shape of y, and a GaussianNoise"
    )


@dataclass(frozen=True)
class Likelihood:
    """That of `y` (observation, *output_shape), whose observations share their noise.

    Images are (observation, ..., pixel), in the unit that `units` turns into the user's.
    """

    y: Tensor
    operator: ForwardMap
    noise: Noise
    units: Affine
    padding: Tensor = field(default_factory=lambda: torch.tensor(False))
    """The entries of a measurement that only make lengths equal."""

    def subset(self, index: Tensor) -> "Likelihood":
        return replace(self, y=self.y[index])

    def clean(self, x: Tensor) -> Tensor:
        """The noise-free measurements (observation, ..., *output_shape)."""
        return self.operator(self.units(x).unflatten(-1, self.operator.shape))

    def __call__(self, x: Tensor, smooth: bool = False) -> Tensor:
        """The log likelihood (observation, chain), up to a constant for each observation."""
        clean = self.clean(x)
        y = self.y[:, None].expand_as(clean)
        kernel = self.noise.smooth_kernel if smooth else self.noise.log_kernel
        return kernel(y.flatten(0, 1), clean.flatten(0, 1)).view(x.shape[:2])

    def constant(self, x: Tensor) -> Tensor:
        """What the log likelihood lacks, (observation,), found at one image for each."""
        y, clean = self.y.double(), self.clean(x).double()
        constant = self.noise.log_likelihood(y, clean) - self.noise.log_kernel(y, clean)
        if not self.padding.any():
            return constant
        spare = self.y.new_zeros(1, int(self.padding.sum()))
        return constant - self.noise.log_likelihood(spare, spare)

    def whiten(self, changes: Tensor, clean: Tensor) -> Tensor:
        """Changes of a measurement near `clean`, in units of the noise, with the values last."""
        flat = changes.reshape(len(changes), -1, self.y[0].numel())
        gaussian, rows = gaussian_stand_in(self.noise, self.y, clean)[1], torch.arange(len(flat))
        each = (Whitening(self.y, gaussian.of(self.y, row), flat.device) for row in rows.split(1))
        white = torch.stack([whiten(own) for whiten, own in zip(each, flat, strict=True)])
        return white.reshape(*changes.shape[: changes.ndim - self.y.ndim + 1], -1)


class LatentTarget(Target):
    """x = decode(z), with the likelihood raised to `power` (observation, 1).

    `log_weight` maps z to the log of its prior density over the standard normal's.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        decode: Callable[[Tensor], Tensor],
        dim: int,
        power: Tensor | None = None,
        log_weight: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__(len(likelihood.y), dim, likelihood.y.device)
        self.likelihood, self.decode, self.log_weight = likelihood, decode, log_weight
        self.power = likelihood.y.new_ones(self.observations, 1) if power is None else power

    def subset(self, index: Tensor) -> "LatentTarget":
        likelihood = self.likelihood.subset(index)
        return LatentTarget(likelihood, self.decode, self.dim, self.power[index], self.log_weight)

    def weighted(self, log_weight: Callable[[Tensor], Tensor]) -> "LatentTarget":
        return LatentTarget(self.likelihood, self.decode, self.dim, self.power, log_weight)

    def _of_images(self, function: Callable[[Tensor], Tensor], z: Tensor) -> Tensor:
        """A `function` of the images of `z` (observation, point, latent), in chunks that fit."""
        values = len(z) * max(math.prod(self.likelihood.operator.shape) // 4, 1)
        return in_chunks(
            lambda part: function(self.decode(part.transpose(0, 1))).transpose(0, 1),
            z.transpose(0, 1),
            values,
        ).transpose(0, 1)

    def log_likelihood(self, z: Tensor) -> Tensor:
        value = self.power * self._of_images(self.likelihood, z)
        return value if self.log_weight is None else value + self.log_weight(z)

    @torch.no_grad()
    def metric(self, z: Tensor) -> Tensor:
        """The Gauss-Newton matrix, plus the curvature of the prior's weight."""
        clean = self._of_images(self.likelihood.clean, probes(z).flatten(1, 2))
        clean = clean.unflatten(1, (z.shape[1], -1)).nan_to_num(0, 0, 0)
        slopes = (clean[:, :, 1:] - clean[:, :, :1]) / PROBE
        jacobian = self.likelihood.whiten(slopes, clean[:, 0, 0]).double()
        curvature = self.power[..., None, None] * (jacobian @ jacobian.mT)
        if self.log_weight is None:
            return curvature
        return curvature + curvature_of(partial(with_gradient, self.log_weight), z)
