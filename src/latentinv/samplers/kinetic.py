"""Kinetic Langevin trajectories with a Metropolis test (MALT, arXiv 2202.13230)."""

import torch
from torch import Tensor

from latentinv.samplers.target import Point, Target, metropolis, mixed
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
    rough: bool = False,
) -> tuple[Point, Tensor]:
    """Take leapfrog steps, refreshing part of the velocity between them, and test the end.

    One step is MALA and no friction is HMC. `scale` (observation, latent, latent) is a root of
    the preconditioner, `step` is (observation, chain), and `power` (observation, 1) tempers the
    likelihood. If `rough`, every gradient is the rough one, that of `start` included. Returns the
    new point and the probability of acceptance (observation, chain).
    """
    power = start.z.new_ones(1, 1) if power is None else power
    step = step[..., None]
    memory = (-friction * step).exp()
    refresh = (1 - memory.square()).sqrt()

    def kick(z: Tensor, gradient: Tensor) -> Tensor:
        return mixed(power[..., None] * gradient - z, scale) * (step / 2)

    z, impulse = start.z, kick(start.z, start.gradient)
    velocity = normal(start.z, generator)
    work = torch.zeros_like(velocity)
    for index in range(steps):
        if index and friction:
            velocity = torch.addcmul(memory * velocity, refresh, normal(velocity, generator))
        # Only the leapfrog's change in kinetic energy counts: the refresh is exact.
        work.addcmul_(velocity, velocity, value=-1)
        velocity = velocity + impulse
        z = z + mixed(step * velocity, scale.mT)
        if rough and index < steps - 1:
            impulse = kick(z, target.rough_gradient(z))
        else:
            point = Point.at(target, z, rough)
            impulse = kick(z, point.gradient)
        velocity = velocity + impulse
        work.addcmul_(velocity, velocity)
    error = point.potential(power) - start.potential(power) + work.sum(-1) / 2
    accept, probability = metropolis(-error, generator)
    return point.where(accept if adjusted else error < torch.inf, start), probability
