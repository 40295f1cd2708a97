"""The exact likelihood of any forward map and noise, and the posterior of z alone under it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from latentinv.noise import Noise
from latentinv.operators import ForwardMap
from latentinv.priors.vae import Affine
from latentinv.samplers.target import PROBE, Target, curvature_of, probes, with_gradient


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
    matrix: Tensor | None = None
    """That of the operator, if it is linear."""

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
        return self.noise.log_likelihood(y, clean) - self.noise.log_kernel(y, clean)

    def whiten(self, changes: Tensor, clean: Tensor) -> Tensor:
        """Changes of a measurement near `clean`, in units of the noise, with the values last."""
        flat = changes.reshape(len(changes), -1, self.y[0].numel())
        gaussian = self.noise.stand_in(self.y, clean)[1]
        white = gaussian.whiten(flat.mT, gaussian.factor(self.y.shape)).mT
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

    def log_likelihood(self, z: Tensor) -> Tensor:
        value = self.power * self.likelihood(self.decode(z))
        return value if self.log_weight is None else value + self.log_weight(z)

    @torch.no_grad()
    def metric(self, z: Tensor) -> Tensor:
        """The Gauss-Newton matrix, plus the curvature of the prior's weight."""
        clean = self.likelihood.clean(self.decode(probes(z))).nan_to_num(0, 0, 0)
        slopes = (clean[:, :, 1:] - clean[:, :, :1]) / PROBE
        jacobian = self.likelihood.whiten(slopes, clean[:, 0, 0]).double()
        curvature = self.power[..., None, None] * (jacobian @ jacobian.mT)
        if self.log_weight is None:
            return curvature
        return curvature + curvature_of(partial(with_gradient, self.log_weight), z)
