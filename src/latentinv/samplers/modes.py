"""Separated modes: finding them, and jumping between them."""

import torch
from torch import Tensor

from latentinv.samplers.descent import descend, local_covariance, root
from latentinv.samplers.mixture import Mixture
from latentinv.samplers.subsets import cached_subset
from latentinv.samplers.target import Point, Position, Target, metropolis, potential, take

# Each mode costs a Gauss-Newton matrix, and a Gaussian in every jump.
MOST_MODES = 8
# The search for modes descends from at most so many points, which is one for each default start.
MOST_DESCENTS = 32


def distant_points(z: Tensor, covariance: Tensor) -> Tensor:
    """Points of `z` (observation, point, latent) that lie far apart, so no rare mode is missed."""
    if z.shape[1] <= MOST_DESCENTS:
        return z
    white = torch.linalg.solve_triangular(root(covariance).mT, z, upper=True, left=False)
    picked, gap = [], torch.full_like(z[..., 0], torch.inf)
    for _ in range(MOST_DESCENTS):
        picked.append(gap.argmax(1, keepdim=True))
        gap = gap.minimum((white - take(white, picked[-1])).square().sum(-1))
    return take(z, torch.cat(picked, 1))


def find_modes(target: Target, z: Tensor, covariance: Tensor) -> Mixture:
    """A Laplace fit at each separate mode that holds any of `z` (observation, point, latent).

    Points descend the potential, and two share a mode if no barrier lies on the line between them.
    Modes have equal weights, but for those whose mass is out of the question. A wide target
    gets one Gaussian for all.
    """
    if target.wide:
        return Mixture.single(z, root(covariance))
    point = descend(target, Point.at(target, distant_points(z, covariance)), covariance, steps=10)
    point = point.take(point.potential().argsort(1))
    height = point.potential()
    unassigned = height < height[:, :1] + 2 * target.dim + 20
    unassigned[:, 0] = True
    peaks: list[Tensor] = []
    real = []
    while unassigned.any() and len(peaks) < MOST_MODES:
        first = unassigned.int().argmax(1, keepdim=True)
        peaks.append(first)
        real.append(unassigned.any(1))
        joined = torch.ones_like(unassigned)
        for fraction in 0.25, 0.5, 0.75:
            between = point.z.lerp(take(point.z, first), fraction)
            joined &= potential(between, target.log_likelihood(between)) < height + 1
        unassigned &= ~joined.scatter(1, first, True)
    tops = point.take(torch.cat(peaks, 1))
    scale = root(local_covariance(target.metric(tops.z)))
    mass = scale.diagonal(dim1=2, dim2=3).log().sum(-1) - tops.potential()
    kept = torch.stack(real, 1) & ~(mass < mass.amax(1, keepdim=True) - 15 - target.dim / 4)
    order = (~kept).int().argsort(stable=True)[:, : int(kept.sum(1).max())]
    parts = kept / kept.sum(1, keepdim=True), tops.z, scale
    return Mixture(*(take(own, order) for own in parts))


def stuck_chains(position: Position, modes: Mixture) -> Tensor:
    """The chains that are high up and far from every mode, so that no jump would bring them in."""
    dim, height = modes.mean.shape[-1], position.potential()
    density = modes.log_density(position.z[..., :dim])
    far = density < density.amax(1, keepdim=True) - 5 * dim - 50
    return far & (height > height.amin(1, keepdim=True) + 15)


def jump(
    target: Target,
    position: Position,
    modes: Mixture,
    wanted: Tensor,
    tries: int,
    generator: torch.Generator,
) -> Position:
    """Independence Metropolis steps (Tierney, 1994) for the `wanted` observations.

    They give each mode its true weight, and free chains that are caught on a wall.
    """
    if not (numbers := wanted.nonzero()[:, 0].tolist()):
        return position
    own, index = cached_subset(target, numbers)
    modes, start = modes.subset(index), position.subset(index)
    chains, size = start.z.shape[1], modes.mean.shape[-1]
    fresh = modes.sample(tries * chains, generator)
    trials = Position.at(own, torch.cat([fresh, start.z[..., size:].repeat(1, tries, 1)], -1))
    pairs = zip(vars(start).values(), vars(trials).values(), strict=True)
    every = Position(*(torch.cat(pair, 1) for pair in pairs))
    excess = every.potential() + modes.log_density(every.z[..., :size])
    first = at = torch.arange(chains, device=index.device).expand(len(index), -1)
    for number in range(1, tries + 1):
        trial = first + number * chains
        at = trial.where(metropolis(take(excess, at) - take(excess, trial), generator)[0], at)
    pairs = zip(vars(position).values(), vars(every.take(at)).values(), strict=True)
    return Position(*(old.index_copy(0, index, new) for old, new in pairs))
