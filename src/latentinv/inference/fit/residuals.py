"""Whether what the best fit leaves of a measurement is neither too much nor too little."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from latentinv.arrays.tensors import stream
from latentinv.inference.fit.p_values import (
    FIRST_REFERENCES,
    FitTests,
    sequential_tail,
    with_margin,
)
from latentinv.inference.fixed_size.algebra import Group, Member
from latentinv.samplers.base import Draws, best_draws
from latentinv.samplers.descent import descend, local_covariance
from latentinv.samplers.target import Point
from latentinv.system.memory import in_chunks

# The descents start near their modes, so they need few steps.
DESCENT_STEPS = 30


class Observed(NamedTuple):
    """A `Group`'s `data` and `leftover`, with `starts` (observation, latent) near the modes."""

    data: Tensor
    leftover: Tensor
    starts: Tensor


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
        self.group, self._seed = group, seed
        self._count = min(count, len(group.model.reference.images))
        self._known = Residuals(*group.leftover.new_zeros(2, 0, dtype=torch.float64))
        self._preconditioner: Tensor | None = None

    def tests(self, rows: Tensor, draws: Draws) -> FitTests:
        """How often a reference image fits as badly as those at `rows`, or has as little noise."""
        group, usual, most = self.group, self._reference, self._count
        measured = Observed(group.data[rows], group.leftover[rows], best_draws(draws))
        # A descent takes hardly longer with the first references beside the observations.
        found = self._fitted(min(FIRST_REFERENCES, most), measured)
        p_fit = sequential_tail(found.misfit.log(), lambda n: usual(n).misfit.log(), most)
        quietness = -with_margin(found.noise).log()
        p_noise = sequential_tail(quietness, lambda n: -usual(n).noise.log(), most)
        return FitTests.of(p_fit=p_fit.cpu(), p_noise=p_noise.cpu())

    def _reference(self, count: int) -> Residuals:
        """Those of the first `count` reference images. Each is simulated and fitted only once."""
        if len(self._known.misfit) < count:
            self._fitted(count)
        return Residuals(*(own[:count] for own in self._known))

    def _fitted(self, count: int, *measured: Observed) -> Residuals:
        """Those of the `measured`. The first `count` references are known afterwards."""
        model, known = self.group.model, len(self._known.misfit)
        images, z = (
            own[known:count].to(model.device)
            for own in (model.reference.images, model.reference.latents)
        )
        generator = stream(self._seed, "fit", known, device=model.device)
        simulated = [Observed(*self.group.simulate(images, generator), z)] if len(z) else []
        found = self._at_best_fit(*map(torch.cat, zip(*simulated, *measured, strict=True)))
        pairs = zip(self._known, found, strict=True)
        self._known = Residuals(*(torch.cat([old, new[: len(z)]]) for old, new in pairs))
        return Residuals(*(own[len(z) :] for own in found))

    def _at_best_fit(self, data: Tensor, leftover: Tensor, starts: Tensor) -> Residuals:
        model, system, target = self.group.model, self.group.system, self.group.target(data)
        if self._preconditioner is None:
            # A curvature costs a decoded image for each latent, so the mean of a few serves all.
            few = starts[None, : max(min(8, 256 // target.dim), 1)]
            curvature = target.subset(torch.arange(1, device=few.device)).metric(few)
            self._preconditioner = local_covariance(curvature.mean(1))
        start = Point.at(target, starts[:, None])
        z = descend(target, start, self._preconditioner, DESCENT_STEPS).z[:, 0]
        misfit = system.misfit(data, in_chunks(model.decode, z, model.pixels))
        # The reference calibrates any statistic, so an approximate precision serves.
        weights = system.precision(misfit)
        fit, noise = ((weights * own).sum(1, dtype=torch.float64) for own in (misfit, weights))
        return Residuals(fit + z.square().sum(1) + leftover, noise + leftover)


def fit_tests(checks: list[FitCheck], members: list[Member[Any]], draws: Draws) -> FitTests:
    """Those of a block's `members`, which are in the order of their groups' `checks`."""
    found = []
    for check in checks:
        if places := [n for n, member in enumerate(members) if member.group is check.group]:
            rows = torch.tensor([members[place].row for place in places])
            found.append(check.tests(rows, draws.subset(torch.tensor(places))))
    return FitTests.concatenated(found)
