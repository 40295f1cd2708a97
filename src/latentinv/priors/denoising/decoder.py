"""The denoiser as inference calls it: in tiles, from several views, with its variance scaled."""

import copy
import math
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from latentinv.priors.denoising.bands import BANDS, unmixed
from latentinv.priors.denoising.network import Decoded
from latentinv.system.devices import fast_bfloat16

if TYPE_CHECKING:
    from latentinv.priors.denoising.prior import DenoisingPrior

VIEWS = 8
# A tile has at most so many pixels, beside its margins, and small images go together up to
# `BATCH_PIXELS`. More would not fit the processor's cache.
TILE_PIXELS = 2**18
BATCH_PIXELS = 2**16
# In periods of the network's grid. What lies further away moves a pixel by under 1% of its error.
MARGIN = 5
# The noise hides fine grain, and the network takes a flat region to have as little as its examples.
# So this share of each pixel's variance is the average over all pixels.
HEDGE = 0.08
# A side view of fewer planes would not fill one period of the network's grid.
FEWEST_PLANES = 8


class TiledDecoder:
    """p(x | z) for latents (batch, channel, height, width) of any size, or for volumes.

    Both are in the internal unit.
    """

    def __init__(self, prior: "DenoisingPrior", device: torch.device) -> None:
        dtype = torch.bfloat16 if fast_bfloat16(device) else torch.float32
        network = copy.deepcopy(prior.denoiser).to(device, dtype)
        self.network = network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.prior, self.mixing = prior, prior.statistics.mixing.to(device)
        ends = torch.tensor(prior.value_range or (-math.inf, math.inf), dtype=torch.float64)
        self.low, self.high = prior.units.inverse(ends).tolist()
        # A GPU needs far more work at once to be kept busy.
        self._room = 16 if device.type == "cuda" else 1

    @torch.no_grad()
    def __call__(self, z: Tensor, tau: float, view: int) -> Decoded:
        """Decode at the noise level `tau`.

        Each `view` moves the image against the network's grid, and mirrors or turns it if training
        did. The network errs differently in each, so an average over views is sharper.
        """
        if z.ndim == 5:
            return self._by_planes(z, tau, view)
        count = max(self._room * BATCH_PIXELS // z[0, 0].numel(), 1)
        whole = _empty_for(z)
        for start in range(0, len(z), count):
            some = slice(start, start + count)
            mean, variance, bands = self._viewed(z[some], tau, view)
            variance, bands = self._calibrated(variance, tau), unmixed(bands)
            whole.mean[some], whole.variance[some] = mean.clamp(self.low, self.high), variance
            whole.bands[some] = bands.mul_((variance / bands.sum(1))[:, None])
        return whole

    def _viewed(self, z: Tensor, tau: float, view: int) -> Decoded:
        flip = self.prior.flips and view % VIEWS >= 4
        turns = view % 4 if self.prior.rotations else 0
        seen = (z.flip(-1) if flip else z).rot90(turns, (-2, -1))
        offset = 3 * view % self.network.period[0], (5 * view + view // 8) % self.network.period[1]
        turned = (part.rot90(-turns, (-2, -1)) for part in self._tiled(seen, tau, offset))
        return Decoded(*(part.flip(-1) if flip else part for part in turned))

    def _by_planes(self, z: Tensor, tau: float, view: int) -> Decoded:
        """Decode volumes, with the views taking the three orientations of planes in turn.

        One orientation alone would leave the planes independent, and so lose 5 dB in deconvolving
        filaments. Lee et al. (arXiv 2303.08440) alternate between two for the same reason.
        """
        axes = plane_axes(z.shape)
        planes = z.movedim(axis := axes[view % len(axes)], 1)
        found = self(planes.flatten(0, 1), tau, view)
        return Decoded(*(part.unflatten(0, planes.shape[:2]).movedim(1, axis) for part in found))

    def _calibrated(self, variance: Tensor, tau: float) -> Tensor:
        statistics = self.prior.statistics
        widening, error = (
            math.exp(np.interp(math.log(tau), statistics.levels().log(), own.log()))
            for own in (statistics.widening, statistics.error)
        )
        return variance * ((1 - HEDGE) * widening) + HEDGE * error

    def _tiled(self, z: Tensor, tau: float, offset: tuple[int, int]) -> Decoded:
        """Tiles lie on the grid of the whole image and overlap, so they leave no seam."""
        level, period = z.new_full((1, 1, 1, 1), tau), self.network.period
        pixels = self._room * TILE_PIXELS
        if z[0, 0].numel() <= pixels:
            return self.network(z, level, offset)
        side = pixels if self.network.signal else math.isqrt(pixels)
        whole = _empty_for(z)
        spans = (_spans(z.shape[2 + axis], side, MARGIN * period[axis]) for axis in (0, 1))
        for (rows, wide_rows), (columns, wide_columns) in product(*spans):
            top, left = wide_rows.start, wide_columns.start
            own = (offset[0] + top) % period[0], (offset[1] + left) % period[1]
            parts = self.network(z[..., wide_rows, wide_columns], level, own)
            for target, part in zip(whole, parts, strict=True):
                inner = part[..., rows.start - top : rows.stop - top, :]
                target[..., rows, columns] = inner[..., columns.start - left : columns.stop - left]
        return whole


def _empty_for(z: Tensor) -> Decoded:
    bands = z.new_empty(len(z), BANDS, *z.shape[1:])
    return Decoded(z.new_empty(z.shape), z.new_empty(z.shape), bands)


def plane_axes(shape: Sequence[int]) -> tuple[int, ...]:
    """The axes, counted from the end, across which volumes of this `shape` are cut into planes."""
    return (-3, -2, -1) if shape[-3] >= FEWEST_PLANES else (-3,)


def _spans(length: int, most: int, margin: int) -> Iterator[tuple[slice, slice]]:
    """Equal parts of an axis of at `most` so many pixels, each with and without its margins."""
    count = math.ceil(length / most)
    for start, stop in pairwise(length * number // count for number in range(count + 1)):
        yield slice(start, stop), slice(max(start - margin, 0), min(stop + margin, length))
