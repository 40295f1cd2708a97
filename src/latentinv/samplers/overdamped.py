"""MALA and ULA: single Euler steps of the Langevin diffusion, after the shared warm-up.

Both are from Roberts and Tweedie (1996).
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal, uniform
from latentinv.samplers.descent import root
from latentinv.samplers.langevin import KineticState, Langevin
from latentinv.samplers.mixture import Mixture
from latentinv.samplers.target import Point, Position, Target, metropolis, mixed

# A single step moves little, so only every so many is a draw.
MOVES = 8


def euler(
    target: Target,
    start: Point,
    scale: Tensor,
    step: Tensor,
    adjusted: bool,
    generator: torch.Generator,
) -> tuple[Point, Tensor]:
    """One `step` (observation, chain), and its probability of acceptance.

    `scale` (observation, latent, latent) is a root of the preconditioner.
    """

    def drift(point: Point) -> Tensor:
        return mixed(point.gradient - point.z, scale) * step[..., None] / 2

    there = normal(start.z, generator)
    move = there + drift(start)
    end = Point.at(target, start.z + mixed(step[..., None] * move, scale.mT))
    back = move + drift(end)
    error = end.potential() - start.potential() + ((back - there) * (back + there)).sum(-1) / 2
    accept, probability = metropolis(-error, generator)
    return end.where(accept if adjusted else error < torch.inf, start), probability


@dataclass(frozen=True, kw_only=True)
class MALA(Langevin):
    """Metropolis-adjusted Langevin. Every eighth step is a draw."""

    acceptance: ClassVar[float] = 0.6
    longest: ClassVar[float] = 1.5

    def _state(
        self,
        target: Target,
        position: Position,
        modes: Mixture,
        step: Tensor,
        generator: torch.Generator,
    ) -> KineticState:
        """Every step is tested or kept, so approximate gradients never serve."""
        return KineticState(position, modes, step, step * torch.inf)

    def _advance(
        self, target: Target, state: KineticState, generator: torch.Generator, adjusted: bool
    ) -> tuple[Position, Tensor, Tensor]:
        point, scale = Point.at(target, state.position.z), root(state.modes.within())
        for _ in range(MOVES):
            step = state.step * (0.5 + uniform(point.z[..., 0], generator))
            point, chance = euler(target, point, scale, step, adjusted, generator)
        return Position(point.z, point.log_likelihood), chance, state.step


@dataclass(frozen=True, kw_only=True)
class ULA(MALA):
    """Unadjusted Langevin: MALA without its test, and so biased however long it runs.

    A `step_size` h is the step h²/2 of the usual notation. The tuned one is such that MALA would
    accept nine proposals in ten.
    """

    adjusted: ClassVar[bool] = False
    acceptance: ClassVar[float] = 0.9
