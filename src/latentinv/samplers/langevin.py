"""The default sampler, and the warm-up that all gradient samplers share."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor
from torch.special import ndtri

from latentinv.arrays.batch import Batch
from latentinv.arrays.tensors import spread_index, uniform
from latentinv.errors import require_positive
from latentinv.samplers.annealing import powers, survivors
from latentinv.samplers.base import Record, Sampler, frozen_chains
from latentinv.samplers.cooling import MovingChains, baoab, cool
from latentinv.samplers.descent import local_covariance, root
from latentinv.samplers.kinetic import trajectory
from latentinv.samplers.matching import corrected, matched
from latentinv.samplers.mixture import Mixture
from latentinv.samplers.modes import find_modes, jump, stuck_chains
from latentinv.samplers.subsets import cached_subset
from latentinv.samplers.target import Position, Target

# This bounds the cost of a draw. Many latents get half as many, and a density with corners, whose
# steps are short, three times as many.
MOST_STEPS = 24
# The numbers of steps in a trajectory. Observations that share one move as one tensor.
COUNTS = (2, 3, 4, 6, 8, 12, 16, 24, 36, 54, 72)
# More starts find more modes, and only annealing is repeated for each. The surplus then stops.
STARTS_PER_CHAIN = 2
# Warm-up waits for at most so many short rounds for the chains to stop descending.
MOST_RETUNES = 12
# So many draws of each chain refit the modes' Gaussians. Each costs a gradient.
MATCHED_DRAWS = 16
# A jump between modes needs no gradient, so each draw can afford several tries.
JUMPS = 3
# The variance that approximate gradients may add to the energy error of a trajectory.
MOST_GRADIENT_ERROR = 0.3


@dataclass(frozen=True)
class KineticState(Batch):
    """The chains, the Gaussians that they move in, and the step size (observation, 1).

    `gradient_error` (observation, 1) is the variance that approximate gradients would add to the
    energy error of a trajectory, for each unit of the step.
    """

    position: Position
    modes: Mixture
    step: Tensor
    gradient_error: Tensor

    @property
    def approximate(self) -> bool:
        """Whether approximate gradients steer."""
        added = self.gradient_error * self.step
        return bool((added.mean() < MOST_GRADIENT_ERROR) & (added.max() < 4 * MOST_GRADIENT_ERROR))


@dataclass(frozen=True, kw_only=True)
class Langevin(Sampler[KineticState]):
    """Adjusted kinetic Langevin, preconditioned for each observation, with jumps between modes.

    The kernel is MALT (Riou-Durand and Vogrinc, arXiv 2202.13230).

    `step_size` is the longest step in preconditioned coordinates, where the posterior has about
    unit width. With over 96 latents, warm-up makes `cooling` steps at each temperature, and with
    fewer, three eighths of that.
    """

    cooling: int = 8

    steered: ClassVar[bool] = True
    friction: ClassVar[float] = 0.3
    acceptance: ClassVar[float] = 0.82
    longest: ClassVar[float] = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(cooling=self.cooling)

    def warm_up(
        self, target: Target, generator: torch.Generator, start: Tensor | None
    ) -> KineticState:
        starts = STARTS_PER_CHAIN if start is None and not target.wide else 1
        z = (
            target.prior_draws(starts * self.chains, generator)
            if start is None
            else start[:, :, -1]
        )
        chains, covariance = self._annealed(target, z, start is None, 1, generator)
        if target.wide:
            return self._tuned_with_one_gaussian(target, chains, root(covariance), generator)
        power = chains.z.new_ones(target.observations, 1)
        visits, scale = [chains], root(covariance)
        for _ in range(3):
            visits.append(baoab(target, visits[-1], scale, power, 2, generator))
        known = chains.z[:, :0] if start is None else start.flatten(1, 2)
        position, modes = self._with_modes(target, visits[-1].z, known, covariance, generator)
        z = torch.cat([visit.z for visit in visits], 1)
        force = torch.cat([visit.gradient for visit in visits], 1) - z
        modes = matched(modes, z, force, trust=target.guide.dim / 2)
        going_on = torch.arange(0, starts * self.chains, starts, device=z.device)
        position = position.take(going_on.expand(target.observations, -1))
        return self._tuned_with_modes(target, position, modes, 0.5 * power, generator)

    def _annealed(
        self, target: Target, z: Tensor, fresh: bool, slowdown: int, generator: torch.Generator
    ) -> tuple[MovingChains, Tensor]:
        """Chains near the posterior, and a first guess at its covariance.

        They start at `z`, which are `fresh` draws from the prior, or else near the posterior.
        """
        ladder = z.new_ones(4, len(z), 1)
        if fresh:
            ladder = powers(target.blended(0.0).log_likelihood(z), ratio=1.4, most=80).T[..., None]
        ladder = ladder if self.anneal else torch.ones_like(ladder)
        steps = slowdown * (self.cooling if target.wide else math.ceil(self.cooling * 3 / 8))
        chains, curvature = cool(target, z, ladder, steps, fresh, generator)
        return chains, local_covariance(curvature)

    def _with_modes(
        self,
        target: Target,
        z: Tensor,
        known: Tensor,
        covariance: Tensor,
        generator: torch.Generator,
    ) -> tuple[Position, Mixture]:
        """The modes of the chains `z` and of further `known` points, with the chains inside them.

        Each chain that is stuck in a negligible mode restarts from another chain of its group. If a
        whole group is stuck, it anneals again, more slowly. It may not copy another group, since
        the verdict needs groups that found their modes independently.
        """
        dim = target.guide.dim
        for slowdown in 4, 12, 0:
            seen = torch.cat([z[..., :dim], known[..., :dim]], 1)
            position, modes = Position.at(target, z), find_modes(target.guide, seen, covariance)
            position = position.take(survivors(stuck_chains(position, modes).float(), 0, generator))
            lost = stuck_chains(position, modes)
            if not (slowdown and self.anneal and lost.any()):
                break
            own, index = cached_subset(target, lost.any(1).nonzero()[:, 0].tolist())
            anew = own.prior_draws(z.shape[1], generator)
            again = self._annealed(own, anew, True, slowdown, generator)[0].z
            z = position.z.index_copy(
                0, index, again.where(lost[index, :, None], position.z[index])
            )
        return position, modes

    def retune(
        self, target: Target, state: KineticState, z: Tensor, generator: torch.Generator
    ) -> KineticState:
        state = _restarted(state, z, generator)
        if target.wide:
            chains = MovingChains.at(target, state.position.z, state.approximate, generator)
            return self._tuned_with_one_gaussian(target, chains, state.modes.scale[:, 0], generator)
        dim = target.guide.dim
        # A light mode that was found before stays known, even while no chain is in it.
        known, covariance = state.modes.mean, state.modes.within()
        position, modes = self._with_modes(target, state.position.z, known, covariance, generator)
        z = z[:, :, spread_index(z.shape[2], MATCHED_DRAWS)].flatten(1, 2)
        force = target.gradient(z, state.approximate) - z
        for _ in range(3):
            modes = matched(modes, z, force, trust=dim / 2)
        return self._tuned_with_modes(
            target, position, modes, state.step, generator, trust=z.shape[1]
        )

    def draw(
        self, target: Target, state: KineticState, generator: torch.Generator
    ) -> tuple[KineticState, Record]:
        position, chance, _ = self._move(target, state, generator, tuning=False)
        return replace(state, position=position), Record(position.z, position.potential(), chance)

    def _tuned_with_modes(
        self,
        target: Target,
        position: Position,
        modes: Mixture,
        step: Tensor,
        generator: torch.Generator,
        trust: float = 0,
    ) -> KineticState:
        """Tune the step, and fit the modes to the draws that this makes."""
        state = self._state(target, position, modes, step, generator)
        positions, forces = [], []
        for draws in 3, 4:
            state, z = self._tune(target, state, draws, generator)
            positions.append(z)
            forces.append(target.gradient(z, state.approximate) - z)
            both = torch.cat(positions, 1), torch.cat(forces, 1)
            state = replace(state, modes=matched(state.modes, *both, trust + target.guide.dim))
        # Chains that are still on their way down would put that way among the kept draws.
        for _ in range(MOST_RETUNES):
            before, state = state.position.potential(), self._tune(target, state, 3, generator)[0]
            if not (before - state.position.potential() > target.dim + 20).any():
                break
        return self._final_tuning(state)

    def _tuned_with_one_gaussian(
        self, target: Target, chains: MovingChains, scale: Tensor, generator: torch.Generator
    ) -> KineticState:
        """The warm-up of a target with many latents, which has one Gaussian for all its modes."""
        # A short run would not repay the correction.
        if self.max_draws >= 32:
            chains, scale = corrected(target, chains, scale, generator)
        modes = Mixture.single(chains.z[..., : target.guide.dim], scale)
        step = 0.7 * chains.step.median(1).values
        state = self._state(target, Position.at(target, chains.z), modes, step, generator)
        state, z = self._tune(target, state, min(self.max_draws, 8), generator)
        visited = z.unflatten(1, (-1, self.chains)).transpose(1, 2)
        return self._final_tuning(_restarted(state, visited, generator))

    def _final_tuning(self, state: KineticState) -> KineticState:
        """Fix the step and the choice of gradient, so that neither changes as others finish."""
        gradient_error = torch.full_like(state.step, 0 if state.approximate else torch.inf)
        step = state.step if self.step_size is None else torch.full_like(state.step, self.step_size)
        return replace(state, step=step, gradient_error=gradient_error)

    def _state(
        self,
        target: Target,
        position: Position,
        modes: Mixture,
        step: Tensor,
        generator: torch.Generator,
    ) -> KineticState:
        """Approximate gradients serve if their error is small beside the posterior's own forces.

        Where they round corners they differ on purpose, and a trial of both decides.
        """
        if target.cornered:
            approximate, exact = (
                KineticState(position, modes, step, step * n) for n in (0, torch.inf)
            )
            chances = [
                self._advance(target, s, generator, True)[1].mean() for s in (approximate, exact)
            ]
            return approximate if chances[0] > chances[1] - 0.1 else exact
        heaviest = modes.scale[torch.arange(len(step)), modes.weight.argmax(1)]
        error = target.gradient_error(position.z[:, :: max(self.chains // 8, 1)], heaviest)
        return KineticState(position, modes, step, 2 * error[:, None])

    def _advance(
        self, target: Target, state: KineticState, generator: torch.Generator, adjusted: bool
    ) -> tuple[Position, Tensor, Tensor]:
        """The new position, the chances of acceptance, and the step that was used."""
        # About a quarter turn makes a Gaussian's draws independent. A short step is a sign of long
        # tails, which need a longer trajectory.
        length = 1.75 + 2 * (0.8 - state.step).clamp_min(0)
        most = MOST_STEPS * 3 if target.cornered else MOST_STEPS // (2 if target.wide else 1)
        counts = torch.tensor([count for count in COUNTS if count <= most], device=length.device)
        steps = counts[torch.bucketize(0.9 * length / state.step, counts[:-1])]
        step = state.step.minimum(length / steps)
        # Now and then a short step frees a chain in a stiff corner.
        jitter = 1.09 - 0.8 * uniform(state.position.z[..., 0], generator) ** 8
        approximate, each = state.approximate, steps[:, 0].tolist()
        position, chance = trajectory(
            target,
            state.position,
            state.modes,
            step * jitter,
            each,
            self.friction,
            generator,
            approximate,
        )
        return position, chance, step

    def _move(
        self, target: Target, state: KineticState, generator: torch.Generator, tuning: bool
    ) -> tuple[Position, Tensor, Tensor]:
        position, chance, step = self._advance(target, state, generator, tuning or self.adjusted)
        wanted = (state.modes.weight > 0).sum(1).gt(1) | (tuning and not target.wide)
        tries = 1 if tuning else JUMPS
        return jump(target, position, state.modes, wanted, tries, generator), chance, step

    def _tune(
        self, target: Target, state: KineticState, draws: int, generator: torch.Generator
    ) -> tuple[KineticState, Tensor]:
        """Adapt the step size. Also returns the draws (observation, point, latent)."""
        visited, usual = [], _energy_variance(torch.tensor(self.acceptance))
        for index in range(draws):
            goal = usual + (state.gradient_error * state.step if state.approximate else 0)
            position, chance, step = self._move(target, state, generator, tuning=True)
            excess = (_energy_variance(chance.mean(1, keepdim=True)) / goal) ** 0.25
            step = state.step.lerp(step / excess.clamp_min(0.6), 1 / (1 + index / 2))
            state = replace(state, position=position, step=step.clamp(1e-6, self.longest))
            visited.append(position.z)
        return state, torch.cat(visited, 1)


def _restarted(state: KineticState, z: Tensor, generator: torch.Generator) -> KineticState:
    """Restart each chain that never moved in `z` from another chain of its group.

    Such a chain is caught where the posterior is far stiffer than elsewhere. This is warm-up, so
    the kept draws stay exact.
    """
    sources = survivors(frozen_chains(z).float(), 0, generator)
    return replace(state, position=state.position.take(sources))


def _energy_variance(acceptance: Tensor) -> Tensor:
    """That of a Gaussian energy error with this acceptance. It grows as the step's fourth power."""
    return (2 * ndtri(acceptance.clamp(1e-3, 0.98) / 2)).square()


@dataclass(frozen=True, kw_only=True)
class HMC(Langevin):
    """Hamiltonian Monte Carlo: the Langevin kernel without friction."""

    friction: ClassVar[float] = 0.0
