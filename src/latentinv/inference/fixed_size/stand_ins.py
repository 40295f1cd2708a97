"""Linear Gaussian stand-ins for any likelihood, each around an image that nearly fits."""

from typing import Any

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal, thinned
from latentinv.inference.fit.p_values import FitTests
from latentinv.inference.fit.residuals import FitCheck, fit_tests
from latentinv.inference.fixed_size.algebra import Algebra, Member
from latentinv.inference.fixed_size.dense.algebra import DenseGroup
from latentinv.inference.fixed_size.missed_modes import in_latent, in_residual
from latentinv.inference.fixed_size.model import Model
from latentinv.operators import LinearOperator
from latentinv.problem.likelihood import LatentTarget, Likelihood
from latentinv.problem.problem import MOST_LINEARISATION_ERROR, Problem
from latentinv.samplers import Draws, Langevin
from latentinv.samplers.base import best_draws

# The chains that look for the posterior need not converge, and large images afford few of them.
SCOUTS, FEW_SCOUTS = Langevin(max_draws=8), Langevin(chains=8, max_draws=4)
# The residual moves the image away from the decoded one, so the stand-in is made again there. A
# linear map needs that only once, for the noise's level.
GAUSS_NEWTON_STEPS = 2
# So many images show how much the residual blurs the likelihood, and where the posterior mean is.
PROBING_IMAGES = 32


class StandIns:
    """Those of a `problem`'s observations, around `images` (observation, pixel).

    Each observation is a group of its own, since each has its own operator and noise now.
    """

    def __init__(self, problem: Problem, algebra: Algebra[Any], images: Tensor) -> None:
        self.problem, self.algebra, model = problem, algebra, algebra.model
        self.likelihood = problem.likelihood(model.prior.units, model.device)
        self.centres = model.images(images)
        self.originals = [problem.subset(row) for row in torch.arange(len(images)).split(1)]
        self.linear = [
            own.linearised(x) for own, x in zip(self.originals, self.centres, strict=True)
        ]
        self.members = [Member(algebra.group(own), 0) for own in self.linear]

    @classmethod
    def scouted(
        cls, problem: Problem, algebra: Algebra[Any], generator: torch.Generator
    ) -> tuple["StandIns", Tensor]:
        """Those around the best image that short chains find under the exact likelihood.

        Also returns for each observation whether it has a mode that its stand-in misses.
        """
        model = algebra.model
        tempered = _tempered(model, problem.likelihood(model.prior.units, model.device), generator)
        scouts = (SCOUTS if algebra.plan.dense else FEW_SCOUTS).run(tempered, generator)
        decoded = model.decode(best_draws(scouts))
        found = cls(problem, algebra, decoded)
        linear = isinstance(problem.operator, LinearOperator)
        for _ in range(1 if linear else GAUSS_NEWTON_STEPS):
            found = found._around_conditional_mean(decoded)
        if linear:
            return found, torch.zeros(len(decoded), dtype=torch.bool)
        missed = in_latent(tempered, scouts.z[:, :, -1], found.linear, model)
        for number, (group, _) in enumerate(found.members):
            if isinstance(group, DenseGroup):
                own = tempered.likelihood.subset(torch.tensor([number]))
                missed[number] |= in_residual(own, decoded[number], group, generator)
        return found, missed

    def around_mean(self, draws: Draws) -> "StandIns":
        """New stand-ins around the posterior mean that these ones give, with the latent `draws`."""
        model = self.algebra.model
        decoded = [model.decode(thinned(z, PROBING_IMAGES)).mean(0) for z in draws.z]
        return self._around_conditional_mean(torch.stack(decoded))

    def _around_conditional_mean(self, decoded: Tensor) -> "StandIns":
        pairs = zip(self.members, decoded.split(1), strict=True)
        means = [group.system.mean(group.data, image) for (group, _), image in pairs]
        return StandIns(self.problem, self.algebra, torch.cat(means))

    def tests(self, draws: Draws) -> FitTests:
        """The fit check of each observation's stand-in."""
        count, seed = self.algebra.plan.reference_images, self.algebra.seed
        checks = [FitCheck(group, count, seed) for group, _ in self.members]
        return fit_tests(checks, self.members, draws)

    def hold_at(self, images: Tensor) -> Tensor:
        """Whether each stand-in still holds at `images` (observation, draw, *shape)."""
        each = zip(self.originals, self.centres, images, strict=True)
        errors = torch.tensor([own.linearisation_error(centre, x) for own, centre, x in each])
        return errors <= MOST_LINEARISATION_ERROR


def _tempered(model: Model, likelihood: Likelihood, generator: torch.Generator) -> LatentTarget:
    """The manifold model, with the likelihood weakened as much as the residual blurs it."""
    assert model.residual is not None
    x = model.decode(normal(likelihood.y, generator, PROBING_IMAGES, model.prior.latent_dim))
    moved = x + model.residual.sample(len(x), generator)
    clean, other = (likelihood.clean(part[None]).nan_to_num(0, 0, 0) for part in (x, moved))
    changes = (other - clean).expand(len(likelihood.y), *clean.shape[1:])
    white = likelihood.whiten(changes, clean.mean(1).expand_as(likelihood.y))
    power = 1 / (1 + white.square().mean(2).median(1, keepdim=True).values)
    return LatentTarget(likelihood, model.decode, model.prior.latent_dim, power)
