"""Targets and conditionals for small images, from matrices over the pixels."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import groupby

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal, thinned
from latentinv.inference.fixed_size.algebra import Algebra, Group, LatentPosterior, Member, ShortRun
from latentinv.inference.fixed_size.conditional import Conditional
from latentinv.inference.fixed_size.dense.features import Features, Rows, target_for
from latentinv.inference.fixed_size.dense.local_residual import local_conditional, localise
from latentinv.inference.fixed_size.dense.system import DenseSystem, Factors, factors_of
from latentinv.inference.fixed_size.dense.target import QuadraticTarget
from latentinv.inference.fixed_size.model import Model
from latentinv.inference.plan import Plan
from latentinv.inference.results import Locality
from latentinv.linalg.decompositions import Remembered, thin_svd
from latentinv.priors.prior import Prior
from latentinv.problem.matrices import Measurements, WhitenedMatrix
from latentinv.problem.problem import Problem
from latentinv.samplers import Draws
from latentinv.system.threads import each

# The decoder's slope is fitted to so many of the pilot's draws, which is many for each latent.
LOCALISING_DRAWS = 256


class DenseGroup(Group):
    """Groups of one inversion share their `features`, and the `factors` of equal matrices."""

    def __init__(
        self,
        model: Model,
        whitened: WhitenedMatrix,
        features: Features | None = None,
        factors: Remembered[Factors] | None = None,
    ) -> None:
        super().__init__(model)
        self.whitened, self._features, self._factors = whitened, features, factors
        self.data, self.leftover = whitened.data, whitened.leftover
        self.measured = len(whitened.matrix) + whitened.spare

    @cached_property
    def system(self) -> DenseSystem:
        factors = self._factors(self.whitened.relative) if self._factors else None
        return DenseSystem(self.whitened, self.model.explicit_residual, factors)

    @cached_property
    def rows(self) -> Rows:
        features = self._features or Features(self.model.decode, self.model.probes)
        return Rows(features, self.system.marginal_matrix)

    def target(self, data: Tensor) -> QuadraticTarget:
        return target_for([self.rows], [data @ self.system.inverse_root.T])

    def simulate(self, images: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        noise = normal(self.data, generator, len(images), self.measured)
        seen, spare = noise.tensor_split([len(self.whitened.matrix)], 1)
        return self.whitened.forward(images.double()) + seen, spare.square().sum(1)


class DenseAlgebra(Algebra[DenseGroup]):
    def __init__(self, model: Model, plan: Plan, seed: int) -> None:
        super().__init__(model, plan, seed)
        self._svd = Remembered(thin_svd)
        self._factors = Remembered(partial(factors_of, model.explicit_residual))

    @cached_property
    def _decoded_features(self) -> Features:
        return Features(self.model.decode, self.model.probes)

    @cached_property
    def _field_features(self) -> Features:
        return Features(self.model.field, self.model.probes)

    def group(self, problem: Problem) -> DenseGroup:
        model, every = self.model, torch.arange(len(problem.y))
        whitened = Measurements.of(*problem.linear_parts).whitened(
            every, model.prior.units, model.device, self._svd
        )
        return DenseGroup(model, whitened, self._decoded_features, self._factors)

    def pilot(self, members: list[Member[DenseGroup]]) -> LatentPosterior:
        conditionals: list[Conditional] = [group.conditional(row) for group, row in members]
        return LatentPosterior(_together(members), conditionals)

    def final(
        self,
        members: list[Member[DenseGroup]],
        pilot: Draws,
        short_run: ShortRun,
        generator: torch.Generator,
    ) -> LatentPosterior:
        model, features = self.model, self._field_features

        def one(
            number: int, _: torch.Generator
        ) -> tuple[Locality, bool, Conditional, Rows, Tensor]:
            (group, row), z = members[number], thinned(pilot.z[number], LOCALISING_DRAWS)
            y = group.data[row]
            locality, settled = localise(model, group.system, y, z)
            conditional, likelihood_rows = local_conditional(model, group.whitened, y, locality)
            matrix, data = likelihood_rows()
            rows = Rows(features, matrix, locality.active[0])
            return locality, settled, conditional, rows, data[None]

        found = each(one, range(len(members)), generator)
        localities, settled, conditionals, rows, data = zip(*found, strict=True)
        return LatentPosterior(
            target_for(rows, data),
            list(conditionals),
            start=pilot.z,
            locality=Locality.concatenated(localities),
            settled=torch.tensor(settled),
        )


def _together(members: Sequence[Member[DenseGroup]]) -> QuadraticTarget:
    """One target for all."""
    rows, data = [], []
    for group, alike in groupby(members, lambda member: member.group):
        rows.append(group.rows)
        data.append(group.data[[row for _, row in alike]] @ group.system.inverse_root.T)
    return target_for(rows, data)


def latent_posteriors(prior: Prior, singles: Sequence[Measurements]) -> QuadraticTarget:
    """The posteriors of z for single observations, under the global residual or none."""
    model = Model(prior, torch.device("cpu"))
    features, first = Features(model.decode, model.probes), torch.arange(1)
    problems = (own.whitened(first, prior.units, model.device) for own in singles)
    return _together([Member(DenseGroup(model, own, features), 0) for own in problems])
