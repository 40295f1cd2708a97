"""Climbing from many starts to the posterior's modes."""

import torch
from torch import Tensor

from latentinv.samplers.target import Point, Target, take

# A descent has arrived when the Newton step that remains would gain less than so many nats.
ARRIVED = 1e-6


def local_covariance(curvature: Tensor) -> Tensor:
    """The inverse of a likelihood's curvature plus the prior's, in float64."""
    values, vectors = torch.linalg.eigh(curvature.double().nan_to_num(0, 0, 0))
    return vectors / (1 + values.clamp_min(0))[..., None, :] @ vectors.mT


def root(covariance: Tensor) -> Tensor:
    """A Cholesky factor in float32, of a covariance that rounding may have left singular."""
    diagonal = covariance.diagonal(dim1=-2, dim2=-1)
    return torch.linalg.cholesky(covariance + (1e-12 * diagonal + 1e-30).diag_embed()).float()


def descend(
    target: Target, point: Point, covariance: Tensor, steps: int, arrived: float = 0.0
) -> Point:
    """Preconditioned descent with momentum. A step that fails restarts that chain more slowly.

    It ends early once no Newton step would lower a potential by as much as `arrived`.
    """
    covariance = covariance.to(point.z)
    rate = torch.full_like(point.z[..., :1], 0.5)
    velocity = torch.zeros_like(point.z)
    for _ in range(steps):
        force = point.gradient - point.z
        newton = force @ covariance
        if arrived and (force * newton).sum(-1).max() / 2 < arrived:
            break
        velocity = 0.7 * velocity + rate * newton
        trial = Point.at(target, point.z + velocity)
        better = trial.potential() <= point.potential()
        point = trial.where(better, point)
        velocity = velocity.where(better[..., None], 0)
        rate = (rate * torch.where(better, 1.1, 0.6)[..., None]).clamp_max(2)
    return point


def best_mode(target: Target, z: Tensor, potential: Tensor) -> Tensor:
    """The highest mode (observation, latent) found from the best draw of every chain.

    `z` is (observation, chain, draw, latent) and `potential` (observation, chain, draw).
    """
    starts = take(z.flatten(0, 1), potential.flatten(0, 1).argmin(1, keepdim=True))
    point = Point.at(target, starts.view_as(z[:, :, 0]))
    for keep, steps in (4, 10), (1, 40), (1, 60):
        best = take(point.z, point.potential().argmin(1, keepdim=True))
        if keep > 1 or not target.wide:
            covariance = local_covariance(target.metric(best)[:, 0])
        point = descend(target, point, covariance, steps, ARRIVED)
        point = point.take(
            point.potential().topk(min(keep, point.z.shape[1]), largest=False).indices
        )
    return point.z[:, 0]
