"""The variance-stabilising transform of a camera's noise, and its unbiased inverse.

The transform is the generalised Anscombe transform (Murtagh, Starck and Bijaoui, 1995). A denoiser
then estimates the mean of the transformed values, so the inverse is that of this mean, as Mäkitalo
and Foi (2013) proposed. It stays unbiased down to no photons at all, and under clipping.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.special import ndtri

from latentinv.noise.camera import CameraNoise

TABLE_LENGTH = 1024
# The mean is summed over so many photon counts, which span 8 standard deviations each way, and
# over so many quantiles of the read noise.
COUNTS, QUANTILES = 65, 16
# No clean value is further from its measurement than so many standard deviations.
REACH = 6


def plausible_range(y: Tensor, noise: CameraNoise) -> tuple[float, float]:
    """The least and the greatest clean value that could lie behind the measurements `y`."""
    values = y[~y.isnan()].double() - noise.offset
    reach = REACH * noise.variance(values).sqrt()
    return float((values - reach).min()), float((values + reach).max())


class Stabiliser:
    """Maps a camera's values to ones whose noise has the same `std` at every brightness.

    The clean values `low` and `high` stay where they are, so the image keeps its contrast. The
    inverse is tabulated for the clean values between the two `ends`.
    """

    def __init__(
        self, noise: CameraNoise, low: float, high: float, ends: tuple[float, float]
    ) -> None:
        self.noise = noise
        fixed = self._anscombe(torch.tensor([low, high], dtype=torch.float64))
        self.std = (high - low) / float(fixed[1] - fixed[0])
        self._shift = low - self.std * float(fixed[0])
        # Squares crowd the table's entries at the dark end, where the transform bends.
        shares = torch.linspace(0, 1, TABLE_LENGTH, dtype=torch.float64).square()
        clean = ends[0] + (ends[1] - ends[0]) * shares
        mean = self.expected(clean).cummax(0).values
        self._first, self._last = float(mean[0]), float(mean[-1])
        even = np.linspace(self._first, self._last, 4 * TABLE_LENGTH)
        self._inverse = torch.from_numpy(np.interp(even, mean.numpy(), clean.numpy()))

    def __call__(self, y: Tensor) -> Tensor:
        return (self.std * self._anscombe(y.double() - self.noise.offset) + self._shift).to(y)

    def expected(self, clean: Tensor) -> Tensor:
        """The mean of the transformed measurement, for each of the `clean` values (value,)."""
        noise, rate = self.noise, self.noise.photons(clean)[:, None]
        steps = torch.arange(COUNTS).to(clean) - COUNTS // 2
        counts = rate.round() + steps * (rate.sqrt() / 4).clamp_min(1).round()
        chances = counts.xlogy(rate) - (counts + 1).lgamma()
        chances = chances.masked_fill(counts < 0, -math.inf).softmax(1)
        read = ndtri((torch.arange(QUANTILES).to(clean) + 0.5) / QUANTILES)
        read = read * noise.read_std / read.std(correction=0)
        y = (clean[:, None] + noise.gain * (counts - rate) + noise.offset)[..., None] + read
        y = y if noise.floor is None is noise.ceiling else y.clamp(noise.floor, noise.ceiling)
        return (self(y).mean(2) * chances).sum(1)

    def restored(self, stabilised: Tensor) -> Tensor:
        """The clean values that have these means after the transform."""
        table, last = self._inverse.to(stabilised), len(self._inverse) - 1
        place = ((stabilised - self._first) * (last / (self._last - self._first))).clamp_(0, last)
        below = place.clamp_max(last - 1).long()
        return table[below].lerp_(table[below + 1], place - below)

    def _anscombe(self, values: Tensor) -> Tensor:
        """Its noise has unit variance. Below the black level it goes on as a straight line."""
        noise = self.noise
        dark, above = 3 / 8 * noise.gain**2 + noise.read_std**2, values - noise.black_level
        root = (dark + noise.gain * above.clamp_min(0)).sqrt()
        # This is 2 (root - √dark) / gain, in a form that holds as the gain goes to zero.
        return 2 * above / (root + math.sqrt(dark))
