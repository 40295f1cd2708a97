"""A batch of posteriors, and the chains that move in them."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from latentinv.arrays.batch import Batch
from latentinv.arrays.tensors import normal, uniform
from latentinv.system.cuda_graphs import Replay

# The step of finite differences, which balances the rounding of float32 against curvature.
PROBE = 2**-7
# With more latents than this, a target is `wide`.
WIDE = 96

replays: "WeakKeyDictionary[Target, defaultdict[tuple[bool, torch.Size], Replay]]"
replays = WeakKeyDictionary()


class Target(ABC):
    """Posteriors over a latent with prior N(0, I). `z` is (observation, chain, latent)."""

    cornered = False
    """Whether the density has corners, which force short steps unless a gradient rounds them."""

    def __init__(self, observations: int, dim: int, device: torch.device | str = "cpu") -> None:
        self.observations, self.dim, self.device = observations, dim, torch.device(device)

    @abstractmethod
    def log_likelihood(self, z: Tensor) -> Tensor:
        """(observation, chain), up to a constant for each observation."""

    @abstractmethod
    def subset(self, index: Tensor) -> "Target":
        """The posteriors of the observations at `index`."""

    @property
    def guide(self) -> "Target":
        """The posterior, or an approximation to it, over the leading coordinates.

        It supplies the metric and the modes, and its coordinates are the ones that must converge.
        Any further ones have to be close to standard normal in the posterior.
        """
        return self

    @property
    def wide(self) -> bool:
        """Whether there are so many latents that each metric is dear, and that no Gaussian fits a
        mode closely enough to jump to it."""
        return self.guide.dim > WIDE

    def blended(self, power: float) -> "Target":
        """The likelihood to raise to `power` while annealing a wide target: at 1, this one."""
        return self

    def value_and_gradient(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The log likelihood, and its gradient in the shape of `z`."""
        return with_gradient(self.log_likelihood, z)

    def approximate_gradient(self, z: Tensor) -> Tensor:
        """A fixed, cheaper stand-in for the gradient.

        Where it proves close, it steers trajectories. The Metropolis test removes its error.
        """
        return self.value_and_gradient(z)[1]

    def gradient(self, z: Tensor, approximate: bool) -> Tensor:
        """For use within one run of a sampler, during which the target does not change."""

        def plain(z: Tensor) -> Tensor:
            return self.approximate_gradient(z) if approximate else self.value_and_gradient(z)[1]

        if not z.is_cuda:
            return plain(z)
        return replays.setdefault(self, defaultdict(Replay))[approximate, z.shape](plain, z)

    def gradient_error(self, z: Tensor, scale: Tensor) -> Tensor:
        """The approximate gradient's median squared error (observation,), whitened by `scale`."""
        error = mixed(self.approximate_gradient(z) - self.value_and_gradient(z)[1], scale)
        return error.square().sum(2).nanmedian(1).values

    def metric(self, z: Tensor) -> Tensor:
        """The likelihood's curvature, positive semidefinite: (observation, chain, latent, latent).

        By default it is a finite-difference Hessian without its negative part.
        """
        return curvature_of(self.value_and_gradient, z)

    def prior_draws(self, chains: int, generator: torch.Generator) -> Tensor:
        """(observation, chain, latent)."""
        like = torch.empty(0, dtype=torch.float32, device=self.device)
        return normal(like, generator, self.observations, chains, self.dim)


def probes(z: Tensor) -> Tensor:
    """Each point, then its neighbour along every axis: (observation, chain, 1 + latent, latent)."""
    offsets = torch.cat([z.new_zeros(1, z.shape[-1]), torch.eye(z.shape[-1]).to(z)])
    return z[:, :, None] + PROBE * offsets


def with_gradient(function: Callable[[Tensor], Tensor], z: Tensor) -> tuple[Tensor, Tensor]:
    """A function's value (observation, chain) and its gradient, by autograd."""
    with torch.enable_grad():
        z = z.detach().requires_grad_()
        value = function(z)
        return value.detach(), torch.autograd.grad(value.sum(), z)[0]


def curvature_of(evaluate: Callable[[Tensor], tuple[Tensor, Tensor]], z: Tensor) -> Tensor:
    """The positive part of minus the Hessian, by differences of the gradient from `evaluate`."""
    points = probes(z)
    gradients = evaluate(points.flatten(1, 2))[1].view_as(points)
    hessian = ((gradients[:, :, :1] - gradients[:, :, 1:]) / PROBE).nan_to_num(0, 0, 0)
    values, vectors = torch.linalg.eigh((hessian + hessian.mT).double() / 2)
    return vectors * values.clamp_min(0)[..., None, :] @ vectors.mT


def potential(z: Tensor, log_likelihood: Tensor, power: Tensor | float = 1.0) -> Tensor:
    """Minus the log posterior with the likelihood raised to `power`; infinite where undefined."""
    value = z.square().sum(-1) / 2 - power * log_likelihood
    return value.nan_to_num(torch.inf, torch.inf, torch.inf)


def metropolis(log_ratio: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Which proposals to accept, and with what probability. A NaN is never accepted."""
    probability = log_ratio.clamp_max(0).exp().nan_to_num(0)
    probability = probability.float()
    return uniform(probability, generator) < probability, probability


def mixed(vectors: Tensor, matrix: Tensor) -> Tensor:
    """`vectors @ matrix` on the leading coordinates, with any further ones left as they are."""
    size = matrix.shape[-1]
    if size == vectors.shape[-1]:
        return vectors @ matrix
    return torch.cat([vectors[..., :size] @ matrix, vectors[..., size:]], -1)


def take(values: Tensor, index: Tensor) -> Tensor:
    """Pick along the second axis, with an `index` (observation, pick) for each observation."""
    return values[torch.arange(len(values), device=values.device)[:, None], index]


@dataclass(frozen=True)
class Position(Batch):
    """Where the chains are, with the log likelihood there."""

    z: Tensor
    log_likelihood: Tensor

    @classmethod
    def at(cls, target: Target, z: Tensor) -> Self:
        return cls(z, target.log_likelihood(z))

    def potential(self) -> Tensor:
        return potential(self.z, self.log_likelihood)

    def take(self, index: Tensor) -> Self:
        return type(self)(*(take(part, index) for part in vars(self).values()))

    def where(self, keep: Tensor, other: Self) -> Self:
        """This position for the chains marked in `keep`, and `other` for the rest."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*(a.where(keep[..., None] if a.ndim > 2 else keep, b) for a, b in pairs))


@dataclass(frozen=True)
class Point(Position):
    """A position, with the log likelihood's gradient too."""

    gradient: Tensor

    @classmethod
    def at(cls, target: Target, z: Tensor) -> Self:
        return cls(z, *target.value_and_gradient(z))
