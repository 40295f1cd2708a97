"""The gradient samplers: one kernel and one warm-up, in four settings."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from latentinv.diagnostics.convergence import GROUPS
from latentinv.errors import require_positive
from latentinv.samplers.annealing import powers, survivors
from latentinv.samplers.base import Record, Sampler
from latentinv.samplers.cooling import Moving, cool, corrected
from latentinv.samplers.descent import local_covariance, root
from latentinv.samplers.kinetic import trajectory
from latentinv.samplers.modes import Mixture, find_modes, jump
from latentinv.samplers.target import Batch, Point, Target
from latentinv.tensors import uniform

MOST_STEPS = 24
MOST_RETUNES = 6
# The variance that rough gradients may add to the energy error of a trajectory.
ROUGHNESS = 0.4


@dataclass(frozen=True)
class KineticState(Batch):
    """The chains, the preconditioner's root, the step size (observation, 1) and the modes.

    `rough` (observation,) says, alike for all, whether rough gradients steer.
    """

    point: Point
    scale: Tensor
    step: Tensor
    modes: Mixture
    rough: Tensor


@dataclass(frozen=True, kw_only=True)
class Langevin(Sampler[KineticState]):
    """Adjusted kinetic Langevin, preconditioned for each observation, with jumps between modes.

    `step_size` is the leapfrog step in preconditioned coordinates, where the posterior has about
    unit width. With over 96 latents, warm-up makes `cooling` steps at each temperature.
    """

    cooling: int = 8

    steered: ClassVar[bool] = True
    friction: ClassVar[float] = 0.3
    length: ClassVar[float] = 2.0
    acceptance: ClassVar[float] = 0.72
    moves: ClassVar[int] = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(cooling=self.cooling)

    def warm_up(
        self, target: Target, generator: torch.Generator, start: Tensor | None
    ) -> KineticState:
        z = target.prior_draws(self.chains, generator) if start is None else start[:, :, -1]
        if target.wide:
            return self._cooled(target, z, start is None, generator)
        point = Point.at(target, z)
        step = z.new_full((len(z), 1), 0.5)
        for stage, power in enumerate(self._ladder(point.log_likelihood, start is None)):
            if start is None:
                point = point.take(survivors(point.potential(power), target.dim, generator))
            if stage % 4 == 0:
                curvature = _curvature(target, point.z[:, :: self.chains // GROUPS])
            covariance = local_covariance(power[..., None] * curvature)
            scale = root(covariance)
            point, chance = trajectory(
                target, point, scale, _jitter(step, z, generator), 5, 0.3, generator, power
            )
            step = _adapt(step, chance, 0.65, rate=1.0)
        seen = point.z if start is None else torch.cat([point.z, start.flatten(1, 2)], 1)
        modes = find_modes(target.guide, seen[..., : target.guide.dim], covariance)
        state = self._state(target, point.z, scale, step, modes, generator)
        state, z = self._tune(target, state, 8, generator)
        # Chains that are still on their way down would put that way among the kept draws.
        for _ in range(MOST_RETUNES):
            before = state.point.potential()
            state = self.retune(target, state, z, generator)
            if not (before - state.point.potential() > 2 * target.dim + 20).any():
                break
            z = state.point.z[:, :, None]
        return state

    def _ladder(self, log_likelihood: Tensor, fresh: bool) -> Tensor:
        """The likelihood's powers (stage, observation, 1), for chains that are `fresh` or not."""
        if not fresh:
            return torch.ones(4, len(log_likelihood), 1, device=log_likelihood.device)
        ladder = powers(log_likelihood, ratio=1.4, most=80).T[..., None]
        return ladder if self.anneal else torch.ones_like(ladder)

    def _cooled(
        self, target: Target, z: Tensor, fresh: bool, generator: torch.Generator
    ) -> KineticState:
        """The warm-up of a wide target."""
        ladder = self._ladder(target.blended(float(not fresh)).log_likelihood(z), fresh)
        chains, curvature = cool(target, z, ladder, self.cooling, fresh, generator)
        return self._polished(target, chains, root(local_covariance(curvature)), generator)

    def _polished(
        self, target: Target, chains: Moving, scale: Tensor, generator: torch.Generator
    ) -> KineticState:
        # A short run would not repay the correction.
        if self.max_draws >= 32:
            chains, scale = corrected(target, chains, scale, generator)
        mean = chains.z[..., : target.guide.dim].mean(1, keepdim=True)
        modes = Mixture(mean.new_ones(len(mean), 1), mean, scale[:, None])
        step = 0.7 * chains.step.median(1).values
        state = self._state(target, chains.z, scale, step, modes, generator)
        return self._stepped(self._tune(target, state, min(self.max_draws, 8), generator)[0])

    def _stepped(self, state: KineticState) -> KineticState:
        if self.step_size is None:
            return state
        return replace(state, step=torch.full_like(state.step, self.step_size))

    def retune(
        self, target: Target, state: KineticState, z: Tensor, generator: torch.Generator
    ) -> KineticState:
        if target.wide:
            chains = Moving.at(target, state.point.z, generator)
            return self._polished(target, chains, state.scale, generator)
        dim = target.guide.dim
        # A light mode that was found before stays known, even while no chain is in it.
        seen = torch.cat([state.point.z[..., :dim], state.modes.mean], 1)
        modes = find_modes(target.guide, seen, state.scale.double() @ state.scale.double().mT)
        # Curvature guards the stiff directions, and the draws show how far the soft ones reach.
        curvature = _curvature(target, state.point.z[:, :: self.chains // GROUPS])
        modes = modes.refit(z[..., :dim].flatten(1, 2), trust=2 * dim)
        scale = root((modes.within() + local_covariance(curvature)) / 2)
        state = self._state(target, state.point.z, scale, state.step, modes.levelled(), generator)
        state, z = self._tune(target, state, 8, generator)
        modes = modes.refit(z[..., :dim].flatten(1, 2), trust=8 * dim).levelled()
        return self._stepped(replace(state, modes=modes))

    def draw(
        self, target: Target, state: KineticState, generator: torch.Generator
    ) -> tuple[KineticState, Record]:
        point, chance = self._move(target, state, generator, self.adjusted)
        return replace(state, point=point), Record(point.z, point.potential(), chance)

    def _state(
        self,
        target: Target,
        z: Tensor,
        scale: Tensor,
        step: Tensor,
        modes: Mixture,
        generator: torch.Generator,
    ) -> KineticState:
        """Rough gradients serve if their error is small beside the posterior's own forces.

        Where they round corners they differ on purpose, and a trial of both decides.
        """
        use = torch.ones(len(z), dtype=torch.bool, device=z.device)
        exact = KineticState(Point.at(target, z), scale, step, modes, ~use)
        if not self.length:
            return exact
        rough = KineticState(Point.at(target, z, rough=True), scale, step, modes, use)
        if target.cornered:
            chances = [self._move(target, one, generator, True)[1].mean() for one in (rough, exact)]
            return rough if chances[0] > chances[1] - 0.1 else exact
        error = ((rough.point.gradient - exact.point.gradient) @ scale).square().sum(2)
        error = error.median(1).values if target.wide else error.mean(1)
        return rough if 0 < (error * step[:, 0] * self.length).max() < ROUGHNESS else exact

    def _move(
        self, target: Target, state: KineticState, generator: torch.Generator, adjusted: bool
    ) -> tuple[Point, Tensor]:
        point, rough = state.point, bool(state.rough[0])
        most = MOST_STEPS * 3 if target.cornered else MOST_STEPS // (2 if target.wide else 1)
        steps = min(max(math.ceil(self.length / float(state.step.mean())), 1), most)
        for _ in range(self.moves):
            step = _jitter(state.step, point.z, generator)
            point, chance = trajectory(
                target,
                point,
                state.scale,
                step,
                steps,
                self.friction,
                generator,
                None,
                adjusted,
                rough,
            )
        if state.modes.weight[:, 1:].any():
            point = jump(target, point, state.modes, generator, rough)
        return point, chance

    def _tune(
        self, target: Target, state: KineticState, draws: int, generator: torch.Generator
    ) -> tuple[KineticState, Tensor]:
        """Adapt the step size. Also returns the draws (observation, chain, draw, latent)."""
        visited = []
        for index in range(draws):
            point, chance = self._move(target, state, generator, adjusted=True)
            step = _adapt(state.step, chance, self.acceptance, rate=1.5 / math.sqrt(1 + index))
            state = replace(state, point=point, step=step)
            visited.append(point.z)
        return state, torch.stack(visited, 2)


def _curvature(target: Target, z: Tensor) -> Tensor:
    """The metric, averaged over some chains."""
    return target.guide.metric(z[..., : target.guide.dim]).mean(1)


def _jitter(step: Tensor, z: Tensor, generator: torch.Generator) -> Tensor:
    """A step for each chain. Short ones free chains in stiff corners, and none can resonate."""
    return step * (0.5 + uniform(z[..., 0], generator))


def _adapt(step: Tensor, chance: Tensor, goal: float, rate: float) -> Tensor:
    return (step * (rate * (chance.mean(1, keepdim=True) - goal)).exp()).clamp_max(1.5)


@dataclass(frozen=True, kw_only=True)
class HMC(Langevin):
    """Hamiltonian Monte Carlo: the Langevin kernel without friction."""

    friction: ClassVar[float] = 0.0


@dataclass(frozen=True, kw_only=True)
class MALA(Langevin):
    """Metropolis-adjusted Langevin: trajectories of one step. Every eighth is a draw."""

    length: ClassVar[float] = 0.0
    acceptance: ClassVar[float] = 0.6
    moves: ClassVar[int] = 8


@dataclass(frozen=True, kw_only=True)
class ULA(MALA):
    """Unadjusted Langevin: MALA without its test, and so biased however long it runs.

    A `step_size` h is the step h²/2 of the usual notation. The tuned one is such that MALA would
    accept nine proposals in ten.
    """

    adjusted: ClassVar[bool] = False
    acceptance: ClassVar[float] = 0.9
