"""From the chains of one observation to its images, without keeping every draw."""

import math

import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from latentinv.arrays.tensors import Shape, spread_index
from latentinv.inference.denoising.langevin import Estimate, LatentLangevin
from latentinv.inference.kept import packed
from latentinv.inference.summary import LEVELS, SHOWN_DRAWS
from latentinv.priors.denoising.prior import DenoisingPrior

# The draws that are kept hold at most so many values, as far as these limits allow.
KEPT_VALUES = 2**25
FEWEST_KEPT, MOST_KEPT = 32, 128
# So many pixels of the latent are followed, for the traces and their diagnostics.
TRACED = 16
GOLDEN = (math.sqrt(5) - 1) / 2
# The residual's variance after the update comes from at least so many draws of each chain.
RESIDUAL_DRAWS = 32


def kept_count(shape: Shape) -> int:
    return min(max(KEPT_VALUES // math.prod(shape), FEWEST_KEPT), MOST_KEPT)


def traced_pixels(shape: Shape) -> Tensor:
    """Flat indices, spread evenly over the image."""
    return (torch.arange(TRACED) * GOLDEN % 1 * math.prod(shape)).long()


class Tally:
    """Running sums over the `made` steps of the chains. Images are in the internal unit.

    The posterior's variance is that of E[x | z, y] over the steps, plus the mean variance around
    it. Only the first part has to be explored, which is why few steps suffice.
    """

    def __init__(self, shape: Shape) -> None:
        self.made, self._count = 0, kept_count(shape)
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
    def chain_means(self) -> Tensor:
        """(chain, *shape), up to an image that they share."""
        return self._sums / self.made

    @property
    def chain_variances(self) -> Tensor:
        return (self._squares / self.made - self.chain_means.square()).clamp_min(0)

    @property
    def mean(self) -> Tensor:
        return self._origin + self.chain_means.mean(0)

    @property
    def std(self) -> Tensor:
        explored = self.chain_variances.mean(0) + self.chain_means.var(0)
        return (explored + self._residual_squares / self._residuals).sqrt()

    @property
    def total_std(self) -> float:
        """That of the image's total intensity."""
        explored, residual = torch.cat(self._totals), torch.cat(self._residual_totals)
        return float((explored.var() + residual.square().mean()).sqrt())

    @property
    def surprise(self) -> float:
        """The mean of (z - x)² / τ² under the decoder, which is one if z is like those it knows."""
        return self._surprise / self.made

    def draws(self) -> Tensor:
        """(draw, *shape), evenly over chains and steps. A short run repeats some."""
        kept = [draw for step in self._kept for draw in step]
        draws = self._origin.new_empty(self._count, *self._origin.shape)
        for number in range(self._count):
            torch.add(self._origin, kept[number * len(kept) // self._count], out=draws[number])
        return draws


def summarised(
    prior: DenoisingPrior, mean: Tensor, std: Tensor, mode: Tensor, draws: Tensor
) -> dict[str, Tensor]:
    """The images that a `Posterior` stores, in the user's unit. `draws` are overwritten.

    Each pixel is a Gaussian of this `mean` and `std`, clipped to the value range.
    """
    units, limits = prior.units, prior.value_range
    draws = draws.mul_(units.scale).add_(units.offset)
    mean, std, draws = units(mean), std * units.scale, draws.clamp_(*limits) if limits else draws
    half = ndtri((1 + mean.new_tensor(LEVELS)) / 2)[:, None] * mean.new_tensor([-1, 1])
    bounds = prior.clip(mean + half[..., None, None, None] * std)
    if limits:
        mean, std = _clipped_moments(mean, std, *limits)
    shown = draws[spread_index(len(draws), SHOWN_DRAWS)]
    images = {"mean": mean, "std": std, "map": prior.clip(units(mode)), "bounds": bounds}
    return images | {"draws": shown} | packed(draws)


def _clipped_moments(mean: Tensor, std: Tensor, low: float, high: float) -> tuple[Tensor, Tensor]:
    """The mean and standard deviation of a Gaussian after it is clipped to [`low`, `high`]."""
    mean, std = mean.double(), std.double().clamp_min(1e-12 * (high - low))
    a, b = (low - mean) / std, (high - mean) / std
    below, above = ndtr(a), ndtr(-b)
    at_a, at_b = ((-end.square() / 2).exp() / math.sqrt(2 * math.pi) for end in (a, b))
    first = a * below + b * above + at_a - at_b
    second = a.square() * below + b.square() * above + 1 - below - above + a * at_a - b * at_b
    spread = std * (second - first.square()).clamp_min(0).sqrt()
    return (mean + std * first).clamp(low, high).float(), spread.float()
