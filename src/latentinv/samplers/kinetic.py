"""Kinetic Langevin trajectories with a Metropolis test (MALT, arXiv 2202.13230).

The motion in a Gaussian that fits the posterior is a rotation, and is made exactly. Only the rest
of the force is integrated, so steps can be as long as the fit is good.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal, uniform
from latentinv.samplers.mixture import Mixture
from latentinv.samplers.subsets import cached_subset
from latentinv.samplers.target import Position, Target, metropolis, mixed


class _Frames:
    """Each chain's Gaussian: that of a mode near it, picked at random.

    `start` has the chains in those Gaussians' standard coordinates.
    """

    def __init__(self, modes: Mixture, z: Tensor, generator: torch.Generator) -> None:
        self.modes, dim = modes, modes.mean.shape[-1]
        self.label: Tensor | None = None
        white = modes.whitened(z[..., :dim])
        if modes.weight.shape[1] > 1:
            odds = self._odds(white)
            lots = odds - uniform(odds, generator).clamp_min(1e-30).log().neg().log()
            self.label = lots.argmax(1, keepdim=True)
            self._before = odds.gather(1, self.label)
            positions = torch.arange(odds.numel(), device=z.device).view_as(odds)
            self._places = positions.gather(1, self.label).flatten()
        self.start = torch.cat([self._own(white), z[..., dim:]], -1)
        centre = self._own(modes.mean[:, :, None].expand_as(white))
        self.centre = torch.nn.functional.pad(centre, (0, z.shape[-1] - dim))

    def _odds(self, white: Tensor) -> Tensor:
        """Softer than the modes' shares, so that chains can cross where two of them meet."""
        joint = self.modes.log_joint_of(white)
        return (joint / max(white.shape[-1] / 2, 1) ** 0.5).log_softmax(1)

    def _own(self, every: Tensor) -> Tensor:
        """Each chain's part of (observation, mode, chain, latent)."""
        if self.label is None:
            return every[:, 0]
        return every.flatten(0, 2).index_select(0, self._places).view_as(every[:, 0])

    def times(self, vectors: Tensor, matrices: Tensor) -> Tensor:
        if self.label is None:
            return mixed(vectors, matrices[:, 0])
        return self._own(mixed(vectors[:, None].expand(-1, matrices.shape[1], -1, -1), matrices))

    def change_of_odds(self, z: Tensor) -> Tensor | float:
        """The log of how much likelier the same picks would be from `z`."""
        if self.label is None:
            return 0.0
        white = self.modes.whitened(z[..., : self.modes.mean.shape[-1]])
        return (self._odds(white).gather(1, self.label) - self._before)[:, 0]


class _Rotation:
    def __init__(self, angle: Tensor) -> None:
        self.cos, self.sin = angle.cos(), angle.sin()

    def __call__(self, w: Tensor, velocity: Tensor) -> tuple[Tensor, Tensor]:
        return (
            (w * self.cos).addcmul_(velocity, self.sin),
            (velocity * self.cos).addcmul_(w, self.sin, value=-1),
        )


def trajectory(
    target: Target,
    start: Position,
    modes: Mixture,
    step: Tensor,
    steps: Sequence[int],
    friction: float,
    generator: torch.Generator,
    approximate: bool = False,
) -> tuple[Position, Tensor]:
    """Take each observation's `steps` of rotation, kick and rotation, and test the end.

    Part of the velocity is refreshed between steps, and with no friction this is HMC. `step` is
    (observation, chain). Returns the new position, and the probability of acceptance as far as the
    step decides it.
    """
    frames, scale = _Frames(modes, start.z, generator), modes.scale
    w, velocity = frames.start, normal(start.z, generator)
    # Twice the change of energy. Rotations and refreshes keep the Gaussian, and add nothing.
    work = w.square()
    for first, last in pairwise([0, *sorted(set(steps))]):
        # Observations that have arrived go on with steps of zero, and need no gradients.
        own, index, h = target, None, step[..., None]
        if first:
            own, index = cached_subset(
                target, [number for number, n in enumerate(steps) if n > first]
            )
            h = torch.zeros_like(h).index_copy_(0, index, h[index])
        turn, memory = _Rotation(h / 2), (-friction * h).exp()
        refresh = (1 - memory.square()).sqrt()
        for number in range(first, last):
            if number and friction:
                velocity.mul_(memory).addcmul_(refresh, normal(velocity, generator))
            w, velocity = turn(w, velocity)
            z = frames.times(w, scale.mT).add_(frames.centre)
            if index is None:
                force = own.gradient(z, approximate) - z
            else:
                force = z.neg().index_add_(0, index, own.gradient(z[index], approximate))
            kick = frames.times(force, scale).add_(w).mul_(h)
            work.addcmul_(kick, kick.add(velocity, alpha=2))
            w, velocity = turn(w, velocity.add_(kick))
    end = Position.at(target, frames.times(w, scale.mT).add_(frames.centre))
    error = end.potential() - start.potential() + work.addcmul_(w, w, value=-1).sum(-1) / 2
    accept, _ = metropolis(frames.change_of_odds(end.z) - error, generator)
    return end.where(accept, start), error.neg().clamp_max(0).exp().nan_to_num(0).float()
