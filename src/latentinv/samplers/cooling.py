"""Unadjusted kinetic Langevin steps, which carry the chains of a wide target through warm-up.

With hundreds of latents the curvature differs from chain to chain, so steps are short. Momentum
that lasts then crosses the posterior many times faster than short trajectories do. Nothing made
here is kept as a draw.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from latentinv.diagnostics.convergence import GROUPS
from latentinv.samplers.annealing import survivors
from latentinv.samplers.descent import root
from latentinv.samplers.target import Target, mixed, potential, take
from latentinv.tensors import normal

FRICTION = 0.8
REFRESH = 4
VISITS = 40
LONGEST = 0.5
# For the sum over all directions of (step² curvature)². One direction alone is stable up to 16.
STRAIN = 24.0


@dataclass(frozen=True)
class Moving:
    """`z`, `velocity` and `gradient` are (observation, chain, latent); each chain has a `step`."""

    z: Tensor
    velocity: Tensor
    gradient: Tensor
    step: Tensor

    @classmethod
    def at(cls, target: Target, z: Tensor, generator: torch.Generator) -> "Moving":
        step = torch.full_like(z[..., :1], LONGEST / 8)
        return cls(z, normal(z, generator), target.rough_gradient(z).nan_to_num(0, 0, 0), step)

    def take(self, index: Tensor) -> "Moving":
        return Moving(*(take(part, index) for part in vars(self).values()))


def cool(
    target: Target, z: Tensor, ladder: Tensor, steps: int, fresh: bool, generator: torch.Generator
) -> tuple[Moving, Tensor]:
    """Make `steps` at each power of `ladder` (stage, observation, 1).

    Returns the chains and the likelihood's curvature. That is a running mean to which the chains
    add in turn, since each turn is dear.
    """
    chains, dim, turns = (
        Moving.at(target.blended(float(ladder[0].mean())), z, generator),
        target.guide.dim,
        0,
    )
    curvature = z.new_zeros(len(z), dim, dim, dtype=torch.float64)

    def refreshed(own: Target, least_share: float) -> Tensor:
        nonlocal turns
        chain = turns * (z.shape[1] // GROUPS + 1) % z.shape[1]
        turns += 1
        found = own.guide.metric(chains.z[:, chain, None, :dim])[:, 0].nan_to_num(0, 0, 0)
        return curvature.lerp(found, max(1 / turns, least_share))

    for stage, power in enumerate(ladder):
        own = target.blended(float(power.mean()))
        if stage % REFRESH == 0:
            if fresh:
                height = potential(chains.z, own.log_likelihood(chains.z), power)
                chains = chains.take(survivors(height, target.dim, generator))
            curvature = refreshed(own, 0.5)
            values, axes = torch.linalg.eigh(curvature)
        scale = axes * (1 + power * values.clamp_min(0)).rsqrt()[:, None] @ axes.mT
        chains = glide(own, chains, scale.float(), power, steps, generator)
    for least_share in (0.5,) if fresh else (0.0, 0.0, 0.0):
        curvature = refreshed(target, least_share)
    return chains, curvature


def corrected(
    target: Target, chains: Moving, scale: Tensor, generator: torch.Generator
) -> tuple[Moving, Tensor]:
    """Correct the preconditioner's root `scale` in the few directions where it is far off.

    The chains' spread shows ridges, and their forces show walls, that the curvature at a few
    points misses. The geometric mean of the two accounts is exact for a Gaussian.
    """
    dim, power = scale.shape[-1], scale.new_ones(1, 1)
    for _ in range(2):
        places, forces = [], []
        for index in range(VISITS):
            chains = glide(target, chains, scale, power, 2, generator)
            forces.append((chains.gradient - chains.z)[..., :dim] @ scale)
            places += [chains.z[..., :dim]] if index % 4 == 3 else []
        z, force = torch.cat(places, 1), torch.cat(forces, 1)
        spread = _spiked(torch.linalg.solve(scale, (z - z.mean(1, keepdim=True)).mT).mT)
        # An unadjusted step can land deep in a wall.
        stiffness = _spiked(force * (3 * dim**0.5 / force.norm(dim=2, keepdim=True)).clamp_max(1))
        half = _square_root(stiffness)
        outer = scale.double() @ half.inverse()
        scale = root(outer @ _square_root(half @ spread @ half) @ outer.mT)
    return chains, scale


def _spiked(white: Tensor) -> Tensor:
    """The identity, plus what `white` (observation, point, latent) has beyond chance."""
    _, count, dim = white.shape
    values, axes = torch.linalg.eigh((white.mT @ white).double() / count)
    excess = values - (1 + (1.5 * dim / count) ** 0.5) ** 2
    return axes * (1 + excess.clamp_min(0))[:, None] @ axes.mT


def _square_root(matrix: Tensor) -> Tensor:
    values, axes = torch.linalg.eigh(matrix)
    return axes * values.sqrt()[:, None] @ axes.mT


def glide(
    target: Target,
    chains: Moving,
    scale: Tensor,
    power: Tensor,
    steps: int,
    generator: torch.Generator,
) -> Moving:
    """BAOAB steps with the preconditioner's root `scale`, at the likelihood's `power`."""
    z, velocity, gradient, step = vars(chains).values()
    force, fastest = mixed(power[..., None] * gradient - z, scale), 1.3 * z.shape[-1] ** 0.5
    for _ in range(steps):
        velocity = velocity + step * force
        velocity = velocity * (fastest / velocity.norm(dim=-1, keepdim=True)).clamp_max(1)
        memory = (-FRICTION * step).exp()
        after = memory * velocity + (1 - memory.square()).sqrt() * normal(z, generator)
        move, velocity = (velocity + after) * (step / 2), after
        trial = z + mixed(move, scale.mT)
        found = target.rough_gradient(trial)
        fine = found.isfinite().all(-1, keepdim=True)
        z, gradient = trial.where(fine, z), found.where(fine, gradient)
        velocity = velocity.where(fine, -velocity)
        before, force = force, mixed(power[..., None] * gradient - z, scale)
        bend = (force - before).square().sum(-1, True) / move.square().mean(-1, True)
        step = (STRAIN / bend).pow(0.25).clamp(step / 2, step * 1.1).clamp_max(LONGEST)
    return Moving(z, velocity, gradient, step)
