"""Running sums over the steps of the chains, so that not every draw has to be kept.

Images are (chain, *shape) in the prior's internal unit, with one chain for each group.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from latentinv.diagnostics.accuracy import Moments
from latentinv.inference.denoising.langevin import Estimate, LatentLangevin

# So many pixels of the latent are followed, for the traces and their diagnostics.
TRACED = 16
GOLDEN = (math.sqrt(5) - 1) / 2
# The residual's variance after the update comes from at least so many steps. Each gives every chain
# two draws of it, which cost far less than the step does. That leaves 6% of error in a pixel's std.
RESIDUAL_STEPS, RESIDUAL_DRAWS = 16, 2


def traced_pixels(shape: Sequence[int]) -> Tensor:
    """Flat indices, spread evenly over the image."""
    return (torch.arange(TRACED) * GOLDEN % 1 * math.prod(shape)).long()


class Spread(NamedTuple):
    """The variance of x around E[x | z, y], for the `pixels` (pixel,) and for their `total`."""

    pixels: Tensor
    total: Tensor


class Tally:
    """Sums of E[x | z, y] over the `made` steps, at the noise level `tau`.

    The posterior's variance is that of E[x | z, y] over the steps, plus the mean variance around
    it. Only the first part has to be explored, which is why few steps suffice.
    """

    def __init__(self, tau: float) -> None:
        self.made, self._tau, self._surprise = 0, tau, 0.0
        self._traces: list[Tensor] = []
        self._totals: list[Tensor] = []

    def add(self, z: Tensor, found: Estimate) -> None:
        """Count one step, whose latents `z` gave what was `found`."""
        if not self.made:
            # Sums around a first guess keep their precision in float32.
            self._origin = found.image.mean(0)
            self._sums, self._squares = torch.zeros_like(z), torch.zeros_like(z)
        offsets = found.image - self._origin
        self._sums += offsets
        self._squares.addcmul_(offsets, offsets)
        self._totals.append(offsets.flatten(1).sum(1))
        self._surprise += surprise(z, found.mean, found.residual.variance, self._tau)
        self._traces.append(z.flatten(1)[:, traced_pixels(z.shape[1:])])
        self.made += 1

    @property
    def chain_variances(self) -> Tensor:
        """Those of E[x | z, y] within each chain, (chain, pixel)."""
        means = self._sums / self.made
        return (self._squares / self.made - means.square()).clamp_min(0).flatten(1)

    def moments(self, residual: Spread) -> Moments:
        offsets = self._sums.flatten(1) / self.made
        variance = self.chain_variances.mean(0) + offsets.var(0) + residual.pixels
        total = torch.cat(self._totals).var() + residual.total
        return Moments(self._origin.flatten() + offsets, variance, total)

    @property
    def surprise(self) -> float:
        """Its mean over the steps."""
        return self._surprise / self.made

    @property
    def traces(self) -> Tensor:
        """Some pixels of the latent, (chain, step, pixel)."""
        return torch.stack(self._traces, 1)


def surprise(z: Tensor, mean: Tensor, variance: Tensor, tau: float) -> float:
    """The mean of (z - x)² / τ² under the decoder, which is one if z is like those it knows."""
    return float((z - mean).square().mean() + variance.mean()) / tau**2


class ImageDraws:
    """`count` draws of x from evenly spaced steps of a run whose length is not known in advance."""

    def __init__(self, dynamics: LatentLangevin, count: int, generator: torch.Generator) -> None:
        self._dynamics, self._count, self._generator = dynamics, count, generator
        self._steps, self._stride = 0, 1
        self._kept: list[list[Tensor]] = []
        self._totals: list[Tensor] = []

    def add(self, found: Estimate) -> None:
        """Draw around what one step has `found`, if that step's draws are needed."""
        if not self._steps:
            # Offsets from a first guess are precise enough in float16, which halves their memory.
            self._origin = found.image.mean(0)
            self._squares = torch.zeros_like(self._origin)
        keeping = self._steps % self._stride == 0
        self._kept += [[]] if keeping else []
        for _ in range(RESIDUAL_DRAWS if keeping or self._steps < RESIDUAL_STEPS else 0):
            deviation = self._dynamics.deviation(found.residual, self._generator)
            # Where nothing updates the residual, its variance is known.
            squares = found.residual.variance if self._dynamics.exact else deviation.square()
            self._squares += squares.mean(0)
            self._totals.append(deviation.flatten(1).sum(1))
            if keeping:
                self._kept[-1] += deviation.add_(found.image).sub_(self._origin).half()
        if sum(map(len, self._kept)) >= 2 * self._count:
            self._kept, self._stride = self._kept[::2], 2 * self._stride
        self._steps += 1

    @property
    def spread(self) -> Spread:
        pixels = self._squares.flatten() / len(self._totals)
        return Spread(pixels, torch.cat(self._totals).square().mean())

    def stacked(self) -> Tensor:
        """(draw, pixel), evenly over chains and steps. A short run repeats some."""
        kept = [draw for step in self._kept for draw in step]
        draws = self._origin.new_empty(self._count, *self._origin.shape)
        for number in range(self._count):
            torch.add(self._origin, kept[number * len(kept) // self._count], out=draws[number])
        return draws.flatten(1)
