"""A camera's noise: photon counts with a gain, an offset and read noise."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.special import log_ndtr

from latentinv.arrays.tensors import normal
from latentinv.errors import InputError, require_positive
from latentinv.noise.base import Noise, each_in_turn
from latentinv.noise.correlation import Correlation
from latentinv.noise.gaussian import GaussianNoise

# The read noise counts as at least this share of a photon, so that no value is impossible.
LEAST_READ_NOISE = 0.05
# With less read noise than this share of a photon, the lowest value means no photons, not clipping.
CLIPPED_READ_NOISE = 0.3
# A value that is far beyond the clipping level still keeps this share of its precision.
LEAST_PRECISION = 1e-3


class CameraNoise(Noise):
    """y = `gain` · Poisson(clean / `gain`) + `offset` + N(0, `read_std`²), in the file's counts.

    If the image itself includes an offset, its `black_level` is the clean value at which no photon
    arrives. Values at or beyond `floor` and `ceiling` are clipped, and say only that much.

    `correlation` is that between neighbouring pixels: a number, the list for steps of one and two
    pixels, or such a list for each of down and across.
    """

    def __init__(
        self,
        gain: float,
        offset: float = 0.0,
        read_std: float = 0.0,
        *,
        black_level: float = 0.0,
        floor: float | None = None,
        ceiling: float | None = None,
        correlation: float | Sequence[float] | Sequence[Sequence[float]] = 0.0,
    ) -> None:
        require_positive(gain=gain)
        if not (math.isfinite(offset + black_level) and 0 <= read_std < math.inf):
            raise InputError("offset and black_level must be numbers, and read_std at least zero")
        if floor is not None and ceiling is not None and floor >= ceiling:
            raise InputError(f"floor is {floor:g}, and must lie below the ceiling, {ceiling:g}")
        self.gain, self.offset, self.read_std = gain, offset, read_std
        self.black_level, self.floor, self.ceiling = black_level, floor, ceiling
        self.correlation = Correlation.of(correlation)

    def __repr__(self) -> str:
        return f"CameraNoise({', '.join(f'{k}={v}' for k, v in self.settings().items())})"

    def settings(self) -> dict[str, object]:
        """The arguments that make this noise again."""
        return vars(self) | {"correlation": [list(own) for own in self.correlation]}

    @property
    def dark_variance(self) -> float:
        """That of a pixel at the black level."""
        return max(self.read_std, LEAST_READ_NOISE * self.gain) ** 2

    def photons(self, clean: Tensor) -> Tensor:
        """Their mean number."""
        return (clean - self.black_level).clamp_min(0) / self.gain

    def variance(self, clean: Tensor) -> Tensor:
        """That of y before any clipping."""
        return self.gain**2 * self.photons(clean) + self.dark_variance

    def clipped(self, y: Tensor) -> Tensor:
        """1 where a value is only a lower bound, -1 where it is an upper bound, and 0 elsewhere."""
        side = torch.zeros_like(y)
        if self.floor is not None and self.read_std > CLIPPED_READ_NOISE * self.gain:
            side = side.masked_fill(y <= self.floor, -1)
        return side if self.ceiling is None else side.masked_fill(y >= self.ceiling, 1)

    def log_kernel(self, y: Tensor, clean: Tensor) -> Tensor:
        """Minus half the deviance of the saddlepoint approximation (Daniels, 1954).

        That is exact for pure counts and for pure read noise, and within a few percent between.
        It takes any real value. Correlated noise counts as white, at its strongest frequency.
        """
        values, level = y.double() - self.offset, clean.double()
        rate, read = self.photons(level).clamp_min(1e-12), self.dark_variance / self.gain**2
        count = (values - level.clamp_max(self.black_level)) / self.gain
        s = _saddlepoint(count.detach(), rate.detach(), read)
        # The exponent is least at the saddlepoint, so that point's own gradient plays no part.
        kernel = rate * (s.expm1() - s) - s * (count - rate) + read * s.square() / 2
        if (side := self.clipped(y)).any():
            tail = log_ndtr(side * (level - values) / self.variance(level).sqrt())
            kernel = tail.where(side != 0, kernel)
        return (kernel.flatten(1).sum(1) / self.correlation.peak).to(clean)

    def log_likelihood(self, y: Tensor, clean: Tensor) -> Tensor:
        widths = 2 * math.pi * self.correlation.peak * self.variance(y - self.offset)
        constant = widths.log().where(self.clipped(y) == 0, 0).flatten(1).sum(1) / 2
        return self.log_kernel(y, clean) - constant.to(clean)

    def sample(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        def noise(image: Tensor) -> Tensor:
            rate = self.photons(image.double())
            shot = self.gain * (torch.poisson(rate, generator) - rate)
            return self.correlation.applied(shot + self.read_std * normal(rate, generator))

        y = (clean + each_in_turn(noise, clean) + self.offset).to(clean)
        return y if self.floor is None is self.ceiling else y.clamp(self.floor, self.ceiling)

    def stand_in(self, y: Tensor, clean: Tensor) -> tuple[Tensor, GaussianNoise]:
        values = y - self.offset
        # As for `PoissonNoise`, a value raises its variance only if `clean` is clearly too dark.
        variance = self.variance(clean.maximum(values - 3 * self.variance(values).sqrt()))
        if (side := self.clipped(y)).any():
            # The Gaussian with the slope and the curvature of log Φ(a), which is Laplace's method.
            a = (side * (clean - values) / variance.sqrt()).double().clamp(-30, 30)
            slope = (-a.square() / 2 - log_ndtr(a)).exp() / math.sqrt(2 * math.pi)
            precision = (slope * (slope + a)).clamp(LEAST_PRECISION, 1)
            bound = clean + side * variance.sqrt() * (slope / precision).to(clean)
            values = bound.where(side != 0, values)
            variance = (variance / precision.to(clean)).where(side != 0, variance)
        return values, GaussianNoise((self.correlation.peak * variance).sqrt())


def _saddlepoint(count: Tensor, rate: Tensor, read: float) -> Tensor:
    """The s with `rate` exp(s) + `read` s = `count`.

    With v = s + log(rate / read), that is exp(v) + v = target. Newton's method starts above the
    root, and reaches it to ten digits within five steps.
    """
    shift = (rate / read).log()
    target = count / read + shift
    v = target.clamp_min(1).log().where(target > 1, target)
    for _ in range(5):
        v = v - (v.exp() + v - target) / (v.exp() + 1)
    return v - shift
