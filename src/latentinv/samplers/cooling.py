"""Unadjusted kinetic Langevin steps, which carry the chains from the prior to the posterior.

Each chain has its own step and keeps its momentum, so it crosses a tempered posterior in far fewer
gradients than trajectories with a test would need. Nothing made here is kept as a draw.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal
from latentinv.diagnostics.convergence import GROUPS
from latentinv.samplers.annealing import survivors
from latentinv.samplers.target import Target, mixed, potential, take
from latentinv.system.progress import report

# In preconditioned coordinates, where the posterior has about unit width, this friction damps a
# chain's excess energy within a period, and this step is safely stable.
FRICTION, LONGEST = 0.8, 0.5
# The curvature is dear, so it is renewed only at every so many temperatures.
REFRESH = 4
# The limit for the sum over all directions of (step² curvature)². One direction alone is
# stable up to 16.
MOST_STIFFNESS = 24.0
# The share of the forces' variance that may be the error of approximate gradients.
MOST_GRADIENT_ERROR = 0.2


@dataclass(frozen=True)
class MovingChains:
    """`z`, `velocity` and `gradient` are (observation, chain, latent); each chain has a `step`."""

    z: Tensor
    velocity: Tensor
    gradient: Tensor
    step: Tensor
    approximate: bool

    @classmethod
    def at(
        cls, target: Target, z: Tensor, approximate: bool, generator: torch.Generator
    ) -> "MovingChains":
        step, gradient = torch.full_like(z[..., :1], LONGEST / 8), target.gradient(z, approximate)
        return cls(z, normal(z, generator), gradient.nan_to_num(0, 0, 0), step, approximate)

    def take(self, index: Tensor) -> "MovingChains":
        parts = self.z, self.velocity, self.gradient, self.step
        z, velocity, gradient, step = (take(part, index) for part in parts)
        return MovingChains(z, velocity, gradient, step, self.approximate)


def cool(
    target: Target, z: Tensor, ladder: Tensor, steps: int, fresh: bool, generator: torch.Generator
) -> tuple[MovingChains, Tensor]:
    """Make `steps` at each power of `ladder` (stage, observation, 1).

    Returns the chains and the likelihood's curvature. That is a running mean of the
    Gauss-Newton matrix at one chain after another, since each costs a decoded image a latent.
    """
    dim, turns = target.guide.dim, 0
    chains = MovingChains.at(target.blended(float(ladder[0].mean())), z, True, generator)
    curvature = z.new_zeros(len(z), dim, dim, dtype=torch.float64)

    def refreshed(own: Target, least_share: float) -> Tensor:
        nonlocal turns
        chain = turns * (z.shape[1] // GROUPS + 1) % z.shape[1]
        turns += 1
        found = own.guide.metric(chains.z[:, chain, None, :dim])[:, 0].nan_to_num(0, 0, 0)
        return curvature.lerp(found, max(1 / turns, least_share))

    def pruned(own: Target, power: Tensor) -> MovingChains:
        height = potential(chains.z, own.log_likelihood(chains.z), power)
        return chains.take(survivors(height, target.dim + 10, generator))

    for stage, power in enumerate(ladder):
        report(f"warm-up, temperature {stage + 1}/{len(ladder)}")
        own, due = target.blended(float(power.mean())), stage % REFRESH == 0
        if due:
            chains = pruned(own, power) if fresh else chains
            curvature = refreshed(own, 0.5)
            values, axes = torch.linalg.eigh(curvature)
        scale = (axes * (1 + power * values.clamp_min(0)).rsqrt()[:, None] @ axes.mT).float()
        if due and chains.approximate and not target.cornered:
            error = own.gradient_error(chains.z[:, :2], power[..., None] * scale)
            chains = replace(chains, approximate=bool(error.max() < MOST_GRADIENT_ERROR * dim))
        chains = baoab(own, chains, scale, power, steps, generator)
    if fresh and not target.wide:
        chains = pruned(target, ladder[-1])
    for least_share in (0.5,) if fresh else (0.0, 0.0, 0.0):
        curvature = refreshed(target, least_share)
    return chains, curvature


def baoab(
    target: Target,
    chains: MovingChains,
    scale: Tensor,
    power: Tensor,
    steps: int,
    generator: torch.Generator,
) -> MovingChains:
    """BAOAB steps (Leimkuhler and Matthews, 2013) at the likelihood's `power`.

    `scale` is a root of the preconditioner. Each chain adapts its step to the curvature it meets.
    """
    z, velocity, gradient, step, approximate = vars(chains).values()
    force, usual = mixed(power[..., None] * gradient - z, scale), z.shape[-1] ** 0.5
    most_speed = max(1.3 * usual, usual + 2)
    for _ in range(steps):
        velocity = velocity + step * force
        velocity = velocity * (most_speed / velocity.norm(dim=-1, keepdim=True)).clamp_max(1)
        memory = (-FRICTION * step).exp()
        after = memory * velocity + (1 - memory.square()).sqrt() * normal(z, generator)
        move, velocity = (velocity + after) * (step / 2), after
        trial = z + mixed(move, scale.mT)
        found = target.gradient(trial, approximate)
        fine = found.isfinite().all(-1, keepdim=True)
        z, gradient = trial.where(fine, z), found.where(fine, gradient)
        velocity = velocity.where(fine, -velocity)
        before, force = force, mixed(power[..., None] * gradient - z, scale)
        curvature = (force - before).square().sum(-1, True) / move.square().mean(-1, True)
        step = (MOST_STIFFNESS / curvature).pow(0.25).clamp(step / 2, step * 1.1).clamp_max(LONGEST)
    return MovingChains(z, velocity, gradient, step, approximate)
