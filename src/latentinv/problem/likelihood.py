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
    name = f"{type(noise).__name__}.stand_in"
    try:
        found = noise.stand_in(y, clean)
    except InputError as error:
        low, high = map(float, clean.aminmax())
        raise InputError(
            f"{name} fails for clean values from {low:.3g} to {high:.3g} ({error}); it has to "
            "serve all, so give its standard deviation a floor"
        ) from None
    match found:
        case (Tensor() as data, GaussianNoise() as gaussian) if data.shape == y.shape:
            return data, gaussian
    raise InputError(f"{name} must return data in the shape of y, and a GaussianNoise")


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
    """The entries that were not measured, or only make lengths equal. There, `y` and the clean
    values both repeat the first measured value, which any noise model can evaluate."""

    def subset(self, index: Tensor) -> "Likelihood":
        return replace(self, y=self.y[index])

    def clean(self, x: Tensor) -> Tensor:
        """The noise-free measurements (observation, ..., *output_shape)."""
        return self.padded(self.operator(self.units(x).unflatten(-1, self.operator.shape)))

    def padded(self, clean: Tensor) -> Tensor:
        """Clean values (observation, ..., *output_shape) that equal `y` at the padding."""
        if not self.padding.any():
            return clean
        y = self.y.view(len(self.y), *[1] * (clean.ndim - self.y.ndim), *self.y.shape[1:])
        return y.to(clean).where(self.padding.to(clean.device), clean)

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
        if isinstance(self.noise, GaussianNoise):
            measured = y.masked_fill(self.padding.to(y.device), torch.nan)
            return torch.full_like(
                constant, Whitening(measured, self.noise, y.device).log_normaliser(True)
            )
        spare = y[:, self.padding.to(y.device)]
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
