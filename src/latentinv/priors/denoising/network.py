"""The network that gives the mean and the variance of p(x | z) at every noise level τ.

Images are (batch, channel, height, width) in the prior's internal unit, and τ is (batch, 1, 1, 1).
A τ that all the images share has a batch of one.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from latentinv.errors import InputError
from latentinv.priors.denoising.bands import BANDS

# The range of τ that the network is trained on, and the middle of that range.
LEAST_NOISE, USUAL_NOISE, MOST_NOISE = 0.004, 0.06, 0.8
# The usual size of an image's fine detail. It only scales the network's inputs and outputs.
DETAIL = 0.05
EMBEDDING = 16
# Even a pixel that is always the same keeps this share of the usual variance.
VARIANCE_FLOOR = 1e-3


class Decoded(NamedTuple):
    """The `mean` and `variance` of each pixel of x given z.

    `bands` (batch, band, channel, height, width) is the variance in each band of frequencies. It is
    smoother than `variance`, and only tells how that is shared out.
    """

    mean: Tensor
    variance: Tensor
    bands: Tensor


class _Block(nn.Module):
    """A residual block whose features are scaled by a function of τ (FiLM, arXiv 1709.07871)."""

    def __init__(self, width: int, kernel: tuple[int, int]) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, kernel, padding="same")
        self.second = nn.Conv2d(width, width, kernel, padding="same", bias=False)
        self.gain = nn.Linear(EMBEDDING, width)
        # A block starts close to the identity.
        self.second.weight.data *= 0.3

    def forward(self, x: Tensor, level: Tensor) -> Tensor:
        gain, first = 1 + self.gain(level), self.first
        if len(gain) == 1:
            # The weights are far fewer than the features, so a shared gain scales those instead.
            weight, bias = first.weight * gain.view(-1, 1, 1, 1), gain[0] * first.bias
            features = nn.functional.conv2d(x, weight, bias, padding="same")
        else:
            features = first(x) * gain[..., None, None]
        return self.second(features.relu_()).add_(x)


class Denoiser(nn.Module):
    """A U-Net on cells of 2 x 2 pixels, or of two values if the images are a `signal` of one row.

    `widths` are the numbers of features on each grid, finest first, and each grid has so many
    residual `blocks` on the way down and again on the way up.
    """

    def __init__(
        self, channels: int, signal: bool, widths: Sequence[int] = (48, 64, 96), blocks: int = 2
    ) -> None:
        super().__init__()
        if min(widths, default=0) < 1 or blocks < 1:
            raise InputError(f"widths and blocks must be positive, got {list(widths)} and {blocks}")
        self.channels, self.signal = channels, signal
        self.options = {"widths": list(widths), "blocks": blocks}
        self.cell, kernel = ((1, 2), (1, 5)) if signal else ((2, 2), (3, 3))
        self.period = tuple(side ** len(widths) for side in self.cell)
        """The network treats images alike if they are moved by multiples of these pixels."""
        area = math.prod(self.cell)

        def stages(sizes: Sequence[int]) -> nn.ModuleList:
            return nn.ModuleList(_Stage(width, kernel, blocks) for width in sizes)

        self.level = nn.Sequential(nn.Linear(1, EMBEDDING), nn.SiLU())
        self.entry = nn.Conv2d(area * (2 * channels + 1), widths[0], kernel, padding="same")
        self.descent, self.ascent = stages(widths), stages(widths[:-1])
        self.coarser, self.finer = nn.ModuleList(), nn.ModuleList()
        for fine, coarse in pairwise(widths):
            self.coarser.append(nn.Conv2d(fine, coarse, self.cell, self.cell, bias=False))
            self.finer.append(nn.ConvTranspose2d(coarse, fine, self.cell, self.cell, bias=False))
        self.exit = nn.Conv2d(widths[0], (2 * area + BANDS) * channels, kernel, padding="same")
        self.exit.weight.data *= 0.1

    def forward(self, z: Tensor, tau: Tensor, offset: tuple[int, int] = (0, 0)) -> Decoded:
        """Decode `z` of any size. The image starts `offset` pixels into the network's grid.

        Inputs and outputs are scaled to a size of about one at every τ (Karras et al., arXiv
        2206.00364), with the local mean as the centre in place of zero.
        """
        (height, width), (top, left) = z.shape[-2:], offset
        local = _local_mean(z)
        spread = (tau.square() + DETAIL**2).sqrt()
        usual_error = tau * DETAIL / spread
        # The third input tells the image from the margin that fills up the grid.
        inputs = torch.cat([(z - local) / spread, 2 * local - 1, torch.ones_like(z[:, :1])], 1)
        bottom, right = -(top + height) % self.period[0], -(left + width) % self.period[1]
        inputs = nn.functional.pad(inputs, (left, right, top, bottom))
        outputs = self._unet(self._to_cells(inputs), (tau.flatten(1) / USUAL_NOISE).log() / 2)

        pixelwise, bands = outputs.float().tensor_split([-BANDS * self.channels], 1)
        window = ..., slice(top, top + height), slice(left, left + width)
        change, log_variance = self._to_pixels(pixelwise)[window].chunk(2, 1)
        bands = nn.functional.interpolate(_relative(bands), scale_factor=self.cell)[window]
        return Decoded(
            mean=z - (tau / spread).square() * (z - local) + usual_error * change,
            variance=usual_error.square() * _relative(log_variance),
            bands=(usual_error.square() / BANDS * bands).unflatten(1, (BANDS, self.channels)),
        )

    def _unet(self, x: Tensor, log_tau: Tensor) -> Tensor:
        x, level = x.to(self.entry.weight.dtype), self.level(log_tau.to(self.entry.weight.dtype))
        skipped = [self.descent[0](self.entry(x), level)]
        for coarser, stage in zip(self.coarser, self.descent[1:], strict=True):
            skipped.append(stage(coarser(skipped[-1]), level))
        x = skipped.pop()
        for finer, stage in zip(self.finer[::-1], self.ascent[::-1], strict=True):
            x = stage(finer(x).add_(skipped.pop()), level)
        return self.exit(x)

    def _to_cells(self, x: Tensor) -> Tensor:
        """Each cell's pixels become channels, which lie last in memory for fast convolutions."""
        x = x.unflatten(3, (-1, self.cell[1])).unflatten(2, (-1, self.cell[0]))
        return x.permute(0, 2, 4, 1, 3, 5).flatten(3).permute(0, 3, 1, 2)

    def _to_pixels(self, x: Tensor) -> Tensor:
        x = x.unflatten(1, (-1, *self.cell)).permute(0, 1, 4, 2, 5, 3)
        return x.flatten(4).flatten(2, 3)


class _Stage(nn.Module):
    def __init__(self, width: int, kernel: tuple[int, int], blocks: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(_Block(width, kernel) for _ in range(blocks))

    def forward(self, x: Tensor, level: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x, level)
        return x


def _local_mean(z: Tensor) -> Tensor:
    """The mean of the pixels within two steps along each axis, as far as the image reaches."""

    def summed(values: Tensor) -> Tensor:
        padded = nn.functional.pad(values, (2, 2, 2, 2))
        for axis in -1, -2:
            first, *others = (padded.narrow(axis, step, values.shape[axis]) for step in range(5))
            padded = sum(others, first)
        return padded

    return summed(z) / summed(torch.ones_like(z[:1, :1]))


def _relative(log_variance: Tensor) -> Tensor:
    return log_variance.clamp_max(8).exp() + VARIANCE_FLOOR
