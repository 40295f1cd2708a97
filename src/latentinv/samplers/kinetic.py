"""Kinetic Langevin trajectories with a Metropolis test (MALT, arXiv 2202.13230)."""

import torch
from torch import Tensor

from latentinv.samplers.target import Point, Target, metropolis
from latentinv.tensors import normal


def trajectory(
    target: Target,
    start: Point,
    scale: Tensor,
    step: Tensor,
    steps: int,
    friction: float,
    generator: torch.Generator,
    power: Tensor | None = None,
    adjusted: bool = True,
) -> tuple[Point, Tensor]:
    """Take leapfrog steps, refreshing part of the velocity between them, and test the end.

    One step is MALA and no friction is HMC. `scale` (observation, latent, latent) is a root of
    the preconditioner, `step` is (observation, chain), and `power` (observation, 1) tempers the
    likelihood. Returns the new point and the probability of acceptance (observation, chain).
    """
    power = start.z.new_ones(1, 1) if power is None else power
    step = step[..., None]
    memory = (-friction * step).exp()
    refresh = (1 - memory.square()).sqrt()

    def kick(point: Point) -> Tensor:
        return (power[..., None] * point.gradient - point.z) @ scale * (step / 2)

    point, impulse = start, kick(start)
    velocity = normal(start.z, generator)
    work = torch.zeros_like(velocity)
    for index in range(steps):
        if index and friction:
            velocity = torch.addcmul(memory * velocity, refresh, normal(velocity, generator))
        # Only the leapfrog's change in kinetic energy counts: the refresh is exact.
        work.addcmul_(velocity, velocity, value=-1)
        velocity = velocity + impulse
        point = Point.at(target, torch.baddbmm(point.z, step * velocity, scale.mT))
        impulse = kick(point)
        velocity = velocity + impulse
        work.addcmul_(velocity, velocity)
    error = point.potential(power) - start.potential(power) + work.sum(-1) / 2
    accept, probability = metropolis(-error, generator)
    return point.where(accept if adjusted else error < torch.inf, start), probability
