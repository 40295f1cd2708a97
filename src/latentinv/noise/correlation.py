"""Correlation between neighbouring pixels, as demosaicing, resampling or a slow amplifier give."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from latentinv.errors import InputError

# No frequency has less than this share of the mean power along an axis, since rounding is white.
LEAST_POWER = 0.03


class Correlation(NamedTuple):
    """That of pixels one, two or more steps apart, `down` and `across`. On a diagonal the two
    multiply."""

    down: tuple[float, ...] = ()
    across: tuple[float, ...] = ()

    @classmethod
    def of(cls, given: Any) -> "Correlation":
        """From a number, a list for both axes, or a list for each."""
        each = given if isinstance(given, list | tuple) and np.ndim(given[:1]) > 1 else [given] * 2
        axes = [np.trim_zeros(np.atleast_1d(own).astype(float), "b").tolist() for own in each]
        if len(axes) != 2 or not all(abs(value) < 1 for own in axes for value in own):
            raise InputError(f"correlation must be between -1 and 1, for two axes; got {given}")
        return cls(*map(tuple, axes))

    @property
    def white(self) -> bool:
        return not (self.down or self.across)

    @property
    def peak(self) -> float:
        """The power of the strongest frequency, where white noise has 1."""
        return 1.0 if self.white else float(self.power(256, 256).max())

    def power(self, height: int, width: int) -> Tensor:
        """The spectrum, whose mean is about 1, as `rfft2` orders it."""
        down = _power(self.down if height > 1 else (), torch.fft.fftfreq(height))
        return down[:, None] * _power(self.across, torch.fft.rfftfreq(width))

    def applied(self, noise: Tensor) -> Tensor:
        """Independent `noise` (..., height, width), filtered to have this correlation."""
        if self.white:
            return noise
        size = noise.shape[-2:]
        return torch.fft.irfft2(torch.fft.rfft2(noise) * self.power(*size).sqrt().to(noise), size)


def _power(lags: tuple[float, ...], frequencies: Tensor) -> Tensor:
    waves = (2 * c * (2 * math.pi * step * frequencies).cos() for step, c in enumerate(lags, 1))
    return sum(waves, torch.ones_like(frequencies)).clamp_min(LEAST_POWER)
