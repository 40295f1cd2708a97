"""Whether what the best fit leaves of a measurement is neither too much nor too little."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from latentinv.arrays.tensors import stream
from latentinv.inference.fit.p_values import FitTests, upper_tail, with_margin
from latentinv.inference.fixed_size.algebra import Group
from latentinv.samplers.base import Draws, best_draws
from latentinv.samplers.descent import descend, local_covariance
from latentinv.samplers.target import Point, Target
from latentinv.system.memory import in_chunks


class Residuals(NamedTuple):
    """Two sizes (observation,) of the residual e = y - A μ(z) at the best z. Its covariance is S.

    `misfit` is e' S⁻¹ e + |z|², which is twice the posterior's lowest potential. `noise` is
    |S⁻¹ e|², the score statistic for the noise's variance, which weighs the directions in which
    there is little but noise.
    """

    misfit: Tensor
    noise: Tensor


class FitCheck:
    """The tests for a `group`'s observations, against at most `count` reference images."""

    def __init__(self, group: Group, count: int, seed: int) -> None:
        self.group, self._count, self._seed = group, count, seed

    def tests(self, rows: Tensor, draws: Draws) -> FitTests:
        """How often a reference image fits as badly as those at `rows`, or has as little noise."""
        group, usual = self.group, self._reference
        found = self._at_best_fit(group.data[rows], group.leftover[rows], best_draws(draws))
        return FitTests.of(
            p_fit=upper_tail(found.misfit.log(), usual.misfit.log()).cpu(),
            p_noise=upper_tail(-with_margin(found.noise).log(), -usual.noise.log()).cpu(),
        )

    def _at_best_fit(self, data: Tensor, leftover: Tensor, starts: Tensor) -> Residuals:
        model, system = self.group.model, self.group.system
        z = _best_fits(self.group.target(data), starts)
        misfit = system.misfit(data, in_chunks(model.decode, z, model.pixels))
        # The reference calibrates any statistic, so an approximate precision serves.
        weights = system.precision(misfit)
        fit, noise = ((weights * own).sum(1, dtype=torch.float64) for own in (misfit, weights))
        return Residuals(fit + z.square().sum(1) + leftover, noise + leftover)

    @cached_property
    def _reference(self) -> Residuals:
        reference, device = self.group.model.reference, self.group.model.device
        images, z = (own[: self._count].to(device) for own in (reference.images, reference.latents))
        data, leftover = self.group.simulate(images, stream(self._seed, "fit", device=z.device))
        return self._at_best_fit(data, leftover, z)


def _best_fits(target: Target, starts: Tensor) -> Tensor:
    """The modes (observation, latent) below `starts`, which are already near them.

    A curvature costs a decoded image for each latent, so the mean of a few preconditions them all.
    """
    few = torch.arange(min(len(starts), 16, max(768 // target.dim, 1)), device=starts.device)
    curvature = target.subset(few).metric(starts[few, None]).mean(0)
    start = Point.at(target, starts[:, None])
    return descend(target, start, local_covariance(curvature), 30).z[:, 0]
