"""From the chains of one observation to its images, without keeping every draw."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.special import ndtri

from latentinv.arrays.tensors import Shape
from latentinv.diagnostics.accuracy import Moments
from latentinv.diagnostics.convergence import effective_size, rhat
from latentinv.inference.clipping import clipped_moments
from latentinv.inference.denoising.langevin import Estimate, LatentLangevin
from latentinv.inference.results import Chains, Verdict
from latentinv.inference.summary import LEVELS
from latentinv.priors.denoising.prior import DenoisingPrior

# So many pixels of the latent are followed, for the traces and their diagnostics.
TRACED, TRACED_DRAWS = 16, 32
GOLDEN = (math.sqrt(5) - 1) / 2
# The residual's variance after the update comes from at least so many draws of each chain.
RESIDUAL_DRAWS = 32


@dataclass(frozen=True)
class Found:
    """One observation's flat images in the internal unit, and what its chains say of themselves.

    `surprise` is the mean of (z - x)² / τ² under the decoder.
    """

    mean: Tensor
    variance: Tensor
    mode: Tensor
    draws: Tensor
    surprise: float
    chains: Chains
    verdict: Verdict


def traced_pixels(shape: Sequence[int]) -> Tensor:
    """Flat indices, spread evenly over the image."""
    return (torch.arange(TRACED) * GOLDEN % 1 * math.prod(shape)).long()


class Tally:
    """Running sums over the `made` steps of the chains. Images are in the internal unit.

    The posterior's variance is that of E[x | z, y] over the steps, plus the mean variance around
    it. Only the first part has to be explored, which is why few steps suffice.
    """

    def __init__(self, shape: Shape, draws: int) -> None:
        self.made, self._count = 0, draws
        self._pixels = traced_pixels(shape)
        self._stride, self._residuals = 1, 0
        self._kept: list[Tensor] = []
        self.traces: list[Tensor] = []
        """Some pixels (chain, pixel) of each step's latent."""
        self._totals: list[Tensor] = []
        self._residual_totals: list[Tensor] = []
        self._surprise = 0.0

    def add(
        self, z: Tensor, found: Estimate, dynamics: LatentLangevin, generator: torch.Generator
    ) -> None:
        """Count one step, whose latents `z` (chain, *shape) gave what was `found`."""
        if not self.made:
            # Sums around a first guess keep their precision in float32.
            self._origin = found.image.mean(0)
            self._sums, self._squares = torch.zeros_like(z), torch.zeros_like(z)
            self._residual_squares = torch.zeros_like(self._origin)
        offsets, variance = found.image - self._origin, found.residual.scales.square().sum(1)
        self._sums += offsets
        self._squares.addcmul_(offsets, offsets)
        self._totals.append(offsets.flatten(1).sum(1))
        self._surprise += float(((z - found.mean).square() + variance).mean()) / dynamics.tau**2
        self.traces.append(z.flatten(1)[:, self._pixels])
        keeping = self.made % self._stride == 0
        if keeping or self.made < RESIDUAL_DRAWS:
            deviation = dynamics.deviation(found.residual, generator)
            # Where nothing updates the residual, its variance is known.
            self._residual_squares += (variance if dynamics.exact else deviation.square()).mean(0)
            self._residual_totals.append(deviation.flatten(1).sum(1))
            self._residuals += 1
            self._kept += [(offsets + deviation).half()] if keeping else []
        if len(self._kept) * len(z) >= 2 * self._count:
            self._kept, self._stride = self._kept[::2], 2 * self._stride
        self.made += 1

    @property
    def chain_variances(self) -> Tensor:
        """Those of E[x | z, y] within each chain, (chain, pixel)."""
        means = self._sums / self.made
        return (self._squares / self.made - means.square()).clamp_min(0).flatten(1)

    def moments(self) -> Moments:
        offsets = self._sums.flatten(1) / self.made
        explored = self.chain_variances.mean(0) + offsets.var(0)
        variance = explored + self._residual_squares.flatten() / self._residuals
        total = torch.cat(self._totals).var() + torch.cat(self._residual_totals).square().mean()
        return Moments(self._origin.flatten() + offsets, variance, total)

    @property
    def surprise(self) -> float:
        """The mean of (z - x)² / τ² under the decoder, which is one if z is like those it knows."""
        return self._surprise / self.made

    def draws(self) -> Tensor:
        """(draw, pixel), evenly over chains and steps. A short run repeats some."""
        kept = [draw for step in self._kept for draw in step]
        draws = self._origin.new_empty(self._count, *self._origin.shape)
        for number in range(self._count):
            torch.add(self._origin, kept[number * len(kept) // self._count], out=draws[number])
        return draws.flatten(1)


def gaussian_bounds(mean: Tensor, variance: Tensor) -> Tensor:
    """The central intervals (level, 2, pixel). They are steadier than those of a few draws."""
    half = ndtri((1 + mean.new_tensor(LEVELS)) / 2)[:, None] * mean.new_tensor([-1, 1])
    return mean + half[..., None] * variance.sqrt()


def clipped(found: Found, prior: DenoisingPrior) -> tuple[Found, Tensor]:
    """What was `found`, with each pixel's Gaussian clipped to the value range, and its bounds."""
    mean, variance = found.mean, found.variance
    bounds = gaussian_bounds(mean, variance)
    if prior.value_range:
        ends = prior.units.inverse(torch.tensor(prior.value_range, dtype=torch.float64)).tolist()
        mean, variance = clipped_moments(mean, variance, *ends)
    return replace(found, mean=mean, variance=variance), bounds


def chains_of(traces: Tensor, made: int) -> Chains:
    """A batch of one, from `traces` (chain, draw, pixel) of the latent over `made` steps."""
    z = traces[None, :, torch.arange(TRACED_DRAWS) * traces.shape[1] // TRACED_DRAWS]
    unknown, worst = torch.full_like(z[..., 0], math.nan), torch.full((1,), math.nan).double()
    ess = worst
    if made:
        worst, ess = rhat(traces[None]).amax(1), effective_size(traces[None]).amin(1)
    return Chains(z, unknown, unknown, worst, ess, torch.tensor([made]))
