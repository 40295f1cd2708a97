"""Separated modes: finding them, fitting a Gaussian to each, and jumping between them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from latentinv.samplers.descent import descend, local_covariance, root
from latentinv.samplers.target import Batch, Point, Target, metropolis, potential, take
from latentinv.tensors import normal

MOST_MODES = 8
MOST_SCOUTS = 32


@dataclass(frozen=True)
class Mixture(Batch):
    """Gaussians (observation, mode, ...). Modes that only pad the batch have weight zero."""

    weight: Tensor
    mean: Tensor
    scale: Tensor

    def log_joint(self, z: Tensor) -> Tensor:
        """log p(mode, z) as (observation, mode, point), for `z` (observation, point, latent)."""
        offsets = z[:, None] - self.mean[:, :, None]
        white = torch.linalg.solve_triangular(self.scale.mT, offsets, upper=True, left=False)
        volume = (self.scale.diagonal(dim1=2, dim2=3) * math.sqrt(2 * math.pi)).log().sum(-1)
        return (self.weight.log() - volume)[..., None] - white.square().sum(-1) / 2

    def log_density(self, z: Tensor) -> Tensor:
        return self.log_joint(z).logsumexp(1)

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        """(observation, count, latent)."""
        mode = torch.multinomial(self.weight, count, replacement=True, generator=generator)
        white = normal(self.mean, generator, len(mode), 1, count, self.mean.shape[-1])
        every = self.mean[:, :, None] + white @ self.scale.mT
        return every.take_along_dim(mode[:, None, :, None], 1)[:, 0]

    def refit(self, z: Tensor, trust: float) -> "Mixture":
        """Fit each mode to its share of `z` (observation, point, latent).

        The present Gaussian counts as `trust` points, which steadies a mode that has few.
        """
        share = self.log_joint(z).softmax(1).nan_to_num(0).double()
        count = share.sum(-1, keepdim=True)
        mean = (share @ z.double() + self.mean) / (count + 1)
        offsets = z[:, None] - mean[:, :, None]
        present = self.scale.double() @ self.scale.double().mT
        scatter = (offsets * share[..., None]).mT @ offsets + trust * present
        weight = (count[..., 0] + 1) * (self.weight > 0)
        scale = root(scatter / (count + trust)[..., None])
        return Mixture((weight / weight.sum(1, keepdim=True)).float(), mean.float(), scale)

    def levelled(self) -> "Mixture":
        """The same modes with equal weights."""
        real = (self.weight > 0).to(self.weight)
        return Mixture(real / real.sum(1, keepdim=True), self.mean, self.scale)

    def within(self) -> Tensor:
        """The covariance inside a mode, averaged over modes: (observation, latent, latent)."""
        scale = self.scale.double()
        return (self.weight[..., None, None] * (scale @ scale.mT)).sum(1)


def scouts(z: Tensor, covariance: Tensor) -> Tensor:
    """Points of `z` (observation, point, latent) that lie far apart, so no rare mode is missed."""
    if z.shape[1] <= MOST_SCOUTS:
        return z
    white = torch.linalg.solve_triangular(root(covariance).mT, z, upper=True, left=False)
    picked, gap = [], torch.full_like(z[..., 0], torch.inf)
    for _ in range(MOST_SCOUTS):
        picked.append(gap.argmax(1, keepdim=True))
        gap = gap.minimum((white - take(white, picked[-1])).square().sum(-1))
    return take(z, torch.cat(picked, 1))


def find_modes(target: Target, z: Tensor, covariance: Tensor) -> Mixture:
    """A Laplace fit at each separate mode that holds any of `z` (observation, point, latent).

    Scouts slide downhill, and two share a mode if no barrier stands on the line between them.
    Modes have equal weights, but for those whose mass is out of the question. A wide target
    gets one Gaussian for all.
    """
    if target.wide:
        return Mixture(z.new_ones(len(z), 1), z.mean(1, keepdim=True), root(covariance)[:, None])
    point = descend(target, Point.at(target, scouts(z, covariance)), covariance, steps=16)
    point = point.take(point.potential().argsort(1))
    height = point.potential()
    free = height < height[:, :1] + 2 * target.dim + 20
    free[:, 0] = True
    peaks: list[Tensor] = []
    real = []
    while free.any() and len(peaks) < MOST_MODES:
        first = free.int().argmax(1, keepdim=True)
        peaks.append(first)
        real.append(free.any(1))
        joined = torch.ones_like(free)
        for fraction in 0.25, 0.5, 0.75:
            between = point.z.lerp(take(point.z, first), fraction)
            joined &= potential(between, target.log_likelihood(between)) < height + 1
        free &= ~joined.scatter(1, first, True)
    tops = point.take(torch.cat(peaks, 1))
    scale = root(local_covariance(target.metric(tops.z)))
    mass = scale.diagonal(dim1=2, dim2=3).log().sum(-1) - tops.potential()
    kept = torch.stack(real, 1) & ~(mass < mass.amax(1, keepdim=True) - 15 - target.dim / 4)
    return Mixture(kept.float(), tops.z, scale).levelled()


def jump(
    target: Target, point: Point, modes: Mixture, generator: torch.Generator, rough: bool
) -> Point:
    """An independence Metropolis step, which gives each mode its true weight."""
    fresh = modes.sample(point.z.shape[1], generator)
    size = fresh.shape[-1]
    trial = Point.at(target, torch.cat([fresh, point.z[..., size:]], -1), rough)
    here, there = modes.log_density(torch.cat([point.z[..., :size], fresh], 1)).chunk(2, 1)
    accept, _ = metropolis(point.potential() + here - trial.potential() - there, generator)
    return trial.where(accept, point)
