"""Targets and conditionals for large images, from products with the operator and the residual."""

import math
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from latentinv.arrays.tensors import stream, thinned
from latentinv.inference.fixed_size.algebra import Algebra, Group, LatentPosterior, Member, ShortRun
from latentinv.inference.fixed_size.conditional import GaussianConditional
from latentinv.inference.fixed_size.evidence import likelihood_errors
from latentinv.inference.fixed_size.matrix_free.local_residual import matched_residual
from latentinv.inference.fixed_size.matrix_free.systems import (
    STIFF,
    Factored,
    Iterative,
    MatrixFreeSystem,
)
from latentinv.inference.fixed_size.matrix_free.target import MatrixFreeTarget
from latentinv.inference.fixed_size.model import Model
from latentinv.inference.results import Verdict
from latentinv.linalg.covariance import Covariance
from latentinv.problem.problem import Problem
from latentinv.problem.whitening import WeightedOperator
from latentinv.samplers import Draws
from latentinv.system.memory import require_memory

# The local residual is averaged over so many of the pilot's draws.
LOCALISING_DRAWS = 32
# An iterative S⁻¹ is made exact at so many draws, after each of at most so many short runs.
EXACT_DRAWS, SHORT_RUNS = 64, 3
# The limit for the spread of the log likelihood's error, as a share of the potential's spread. The
# error of the posterior mean that it causes is of the same order, in standard deviations.
DRIFT = 0.1


class MatrixFreeGroup(Group):
    def __init__(self, model: Model, problem: Problem, factored: bool, seed: int) -> None:
        super().__init__(model)
        self.operator = WeightedOperator(*problem.linear_parts, model.prior.units, model.device)
        self.data, self.measured = self.operator.data(problem.y), int(self.operator.seen.sum())
        self.leftover = self.data.new_zeros(len(self.data))
        # A noise model of the user's may give a correlated stand-in, which the plan cannot know.
        factored = factored or self.operator.whitening.root is not None
        self._form, self._seed = Factored if factored else Iterative, seed

    @cached_property
    def system(self) -> MatrixFreeSystem:
        generator = stream(self._seed, "marginal", device=self.model.device)
        return self._form(self.operator, self.model.residual, generator)

    def target(self, data: Tensor) -> MatrixFreeTarget:
        return MatrixFreeTarget(self.model.decode, self.model.prior.latent_dim, self.system, data)

    def simulate(self, images: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        noise = self.operator.noise(len(images), generator, self.system.like)
        return -self.system.misfit(-noise, images), noise.new_zeros(len(images))


class MatrixFreeAlgebra(Algebra[MatrixFreeGroup]):
    """Each block is one observation."""

    def group(self, problem: Problem) -> MatrixFreeGroup:
        return MatrixFreeGroup(self.model, problem, self.plan.algebra == "factored", self.seed)

    def pilot(self, members: list[Member[MatrixFreeGroup]]) -> LatentPosterior:
        ((group, row),) = members
        return LatentPosterior(group.target(group.data[row, None]), [group.conditional(row)])

    @property
    def needs_second_pass(self) -> bool:
        """The pilot also shows where an iterative likelihood has to be exact."""
        approximate = self.plan.algebra == "iterative" and self.model.residual is not None
        return super().needs_second_pass or approximate

    def final(
        self,
        members: list[Member[MatrixFreeGroup]],
        pilot: Draws,
        short_run: ShortRun,
        generator: torch.Generator,
    ) -> LatentPosterior:
        ((group, row),), model = members, self.model
        residual: Covariance | None = model.residual
        data, offset, saturation = group.data[row], group.data.new_zeros(model.pixels).float(), None
        if model.local is not None:
            offset, residual = matched_residual(model, thinned(pilot.z[0], LOCALISING_DRAWS))
            saturation = model.local.saturation if model.local.bounded else None
        system = self._final_system(group.operator, residual, generator)
        shifted = data - group.operator.forward(offset[None].double())
        target = MatrixFreeTarget(model.decode, model.prior.latent_dim, system, shifted)
        conditional = GaussianConditional(system, data, model.decode, offset, saturation)
        posterior = LatentPosterior(target, [conditional], start=pilot.z)
        if isinstance(system, Iterative):
            return self._made_exact(posterior, target, system, pilot, short_run)
        return posterior

    def _final_system(
        self, operator: WeightedOperator, residual: Covariance | None, generator: torch.Generator
    ) -> MatrixFreeSystem:
        if self.plan.algebra == "iterative" and operator.whitening.root is None:
            system = Iterative(operator, residual, generator)
            if not (self.plan.factor_if_stiff and system.stiffness > STIFF):
                return system
            subject = "forming S, which algebra=iterative would avoid at a cost in time,"
            require_memory(
                2 * system.like.element_size() * operator.rows**2, operator.device, subject
            )
        return Factored(operator, residual, generator)

    def _made_exact(
        self,
        posterior: LatentPosterior,
        target: MatrixFreeTarget,
        system: Iterative,
        draws: Draws,
        short_run: ShortRun,
    ) -> LatentPosterior:
        """Make S⁻¹ exact at the mean misfit, along the decoder's slopes and at some `draws`.

        Short runs then add their draws, until they find the likelihood's error small.
        """
        for attempt in range(1 + SHORT_RUNS):
            measured = target.measured(thinned(draws.z[0], EXACT_DRAWS))
            system.make_exact_along(target.data - measured.mean(0), tolerance=1e-3)
            if not attempt:
                system.make_exact_along(target.slopes(draws.z[0].mean((0, 1))))
            system.make_exact_along(measured[1:] - measured.mean(0))
            if attempt < SHORT_RUNS:
                draws = short_run(target, draws.z)
                # The longer final run strays further, so this leaves it a margin.
                if likelihood_errors(posterior, draws).std() <= 0.7 * self._most_drift:
                    break
        return replace(posterior, start=draws.z)

    @property
    def _most_drift(self) -> float:
        return max(DRIFT * math.sqrt(self.model.prior.latent_dim / 2), 0.3)

    def checked(self, verdict: Verdict, posterior: LatentPosterior, draws: Draws) -> Verdict:
        if not isinstance(posterior.target, MatrixFreeTarget):
            return verdict
        system, drift = posterior.target.system, draws.z.new_zeros(1)
        if not system.exact:
            drift = likelihood_errors(posterior, draws).std(1).float()
        return replace(verdict, drift=drift, solved=(drift <= self._most_drift) & system.solved)
