"""Photon counts."""

import torch
from torch import Tensor

from latentinv.errors import InputError, require_positive
from latentinv.noise.base import Noise, each_in_turn
from latentinv.noise.gaussian import GaussianNoise

# Past this, float64 no longer tells whole counts apart.
MOST_COUNTS = 1e15


class PoissonNoise(Noise):
    """y ~ Poisson(`peak` · max(clean, 0) + `background`). The measurement is the counts."""

    def __init__(self, peak: float, background: float = 1.0) -> None:
        require_positive(peak=peak, background=background)
        if max(peak, background) > MOST_COUNTS:
            raise InputError(f"peak and background may be at most {MOST_COUNTS:g} counts")
        self.peak, self.background = peak, background

    def rate(self, clean: Tensor) -> Tensor:
        return clean.clamp_min(0) * self.peak + self.background

    def check(self, y: Tensor) -> None:
        if (wrong := (y < 0) | ((y - y.round()).abs() > 1e-3)).any():
            raise InputError(
                f"Poisson measurements are whole counts, and y holds {float(y[wrong][0]):g}; "
                "give the counts themselves, with the scale in peak"
            )

    def log_kernel(self, y: Tensor, clean: Tensor) -> Tensor:
        # Relative to the best rate, the terms stay small however many the counts are.
        rate = self.rate(clean)
        return (y * (rate / y.clamp_min(1)).log() + (y - rate)).flatten(1).sum(1)

    def log_likelihood(self, y: Tensor, clean: Tensor) -> Tensor:
        counts = y.double().flatten(1)
        constant = counts.xlogy(counts) - counts - (counts + 1).lgamma()
        return self.log_kernel(y, clean) + constant.sum(1).to(clean)

    def sample(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        return each_in_turn(lambda rate: torch.poisson(rate, generator), self.rate(clean))

    def stand_in(self, y: Tensor, clean: Tensor) -> tuple[Tensor, GaussianNoise]:
        # A variance that followed the counts would favour the low ones, and bias the image dark. So
        # they count only where they show `clean` to be too dark by over three standard deviations.
        variance = self.rate(clean).maximum(y - 3 * y.sqrt())
        return (y - self.background) / self.peak, GaussianNoise(variance.sqrt() / self.peak)
