"""Targets and conditionals for small images, from matrices over the pixels."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal, thinned
from latentinv.inference.fixed_size.algebra import Algebra, Group, LatentPosterior, Member, ShortRun
from latentinv.inference.fixed_size.conditional import Conditional
from latentinv.inference.fixed_size.dense.features import Features
from latentinv.inference.fixed_size.dense.local_residual import local_conditional, localise
from latentinv.inference.fixed_size.dense.system import DenseSystem
from latentinv.inference.fixed_size.dense.target import QuadraticTarget
from latentinv.inference.fixed_size.model import Model
from latentinv.inference.results import Locality
from latentinv.priors.prior import Prior
from latentinv.problem.matrices import Measurements, WhitenedMatrix
from latentinv.problem.problem import Problem
from latentinv.samplers import Draws
from latentinv.system.threads import each

# The decoder's slope is fitted to so many of the pilot's draws, which is many for each latent.
LOCALISING_DRAWS = 512
# So many show which pixels the measurement puts inside the value range.
SEEING_DRAWS = 32


class DenseGroup(Group):
    def __init__(self, model: Model, whitened: WhitenedMatrix, features: Features | None = None):
        super().__init__(model)
        self.whitened, self._features = whitened, features
        self.data, self.leftover = whitened.data, whitened.leftover
        self.measured = len(whitened.matrix) + whitened.spare

    @cached_property
    def system(self) -> DenseSystem:
        return DenseSystem(self.whitened, self.model.covariance)

    @cached_property
    def features(self) -> Features:
        return self._features or Features(self.model.decode, self.model.probes)

    @cached_property
    def _reduced(self) -> tuple[Tensor, Tensor, Tensor]:
        rows, inverse_root = self.system.marginal_matrix, self.system.inverse_root
        return self.features.informative(rows.T @ rows, inverse_root.T @ rows)

    @property
    def rows(self) -> Tensor:
        """W of the `QuadraticTarget`."""
        return self._reduced[0]

    def reduced(self, data: Tensor) -> Tensor:
        """b of the `QuadraticTarget`, for `data` (..., row)."""
        return data @ self._reduced[1] - self._reduced[2]

    def target(self, data: Tensor) -> QuadraticTarget:
        return self.features.target([self.rows], list(self.reduced(data)))

    def simulate(self, images: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        noise = normal(self.data, generator, len(images), self.measured)
        seen, spare = noise.tensor_split([len(self.whitened.matrix)], 1)
        return self.whitened.forward(images.double()) + seen, spare.square().sum(1)


class DenseAlgebra(Algebra[DenseGroup]):
    @cached_property
    def _decoded_features(self) -> Features:
        return Features(self.model.decode, self.model.probes)

    @cached_property
    def _field_features(self) -> Features:
        return Features(self.model.field, self.model.probes)

    def group(self, problem: Problem) -> DenseGroup:
        model, every = self.model, torch.arange(len(problem.y))
        whitened = Measurements.of(*problem.linear_parts).whitened(
            every, model.prior.units, model.device
        )
        return DenseGroup(model, whitened, self._decoded_features)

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
        ) -> tuple[Locality, bool, Conditional, Tensor, Tensor]:
            (group, row), chains = members[number], pilot.z[number]
            seen = group.conditional(row).mean(thinned(chains, SEEING_DRAWS)).mean(0)
            assert group.system.variance is not None
            given = group.whitened, group.data[row]
            z = thinned(chains, LOCALISING_DRAWS)
            locality, settled = localise(model, *given, z, seen, group.system.variance.sqrt())
            conditional, information = local_conditional(model, *given, locality)
            rows, data, origin = features.informative(*information(), locality.active[0])
            return locality, settled, conditional, rows, data - origin

        found = each(one, range(len(members)), generator)
        localities, settled, conditionals, rows, data = zip(*found, strict=True)
        return LatentPosterior(
            features.target(rows, data),
            list(conditionals),
            start=pilot.z,
            locality=Locality.concatenated(localities),
            settled=torch.tensor(settled),
        )


def _together(members: Sequence[Member[DenseGroup]]) -> QuadraticTarget:
    """One target for all. Members of a single group share its matrix."""
    groups = [group for group, _ in members]
    shared = all(group is groups[0] for group in groups)
    rows = [group.rows for group in groups[: 1 if shared else None]]
    return groups[0].features.target(rows, [own.reduced(own.data[row]) for own, row in members])


def latent_posteriors(prior: Prior, singles: Sequence[Measurements]) -> QuadraticTarget:
    """The posteriors of z for single observations, under the global residual or none."""
    model = Model(prior, torch.device("cpu"))
    features, first = Features(model.decode, model.probes), torch.arange(1)
    problems = (own.whitened(first, prior.units, model.device) for own in singles)
    return _together([Member(DenseGroup(model, own, features), 0) for own in problems])
