"""The distribution p(x | z, y) of one observation's image, given the latent.

Latents are standard, and images are flat and in the prior's internal unit.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from latentinv.arrays.tensors import stream, thinned
from latentinv.diagnostics.accuracy import Moments, sample_moments
from latentinv.inference.clipping import clipped_with_mean
from latentinv.inference.fixed_size.linear_gaussian import LinearGaussian
from latentinv.priors.saturation import Saturation
from latentinv.system.memory import in_chunks

# Where the conditional variance has no closed form, the verdict takes it from so many draws. They
# give each pixel's standard deviation to 13%, which raises an RMS of errors by 3%.
JUDGING_DRAWS = 32
# So many images are drawn at a time, which bounds the memory of a solve.
DRAWN_TOGETHER = 128


class Conditional(ABC):
    exact_moments = False
    """Whether the variance in `moments` comes from a closed form, and not from a few draws."""
    within_range = False
    """Whether the value range is part of this distribution. If not, it is applied afterwards."""
    costly = False
    """Whether each latent takes far more work than decoding it."""

    @abstractmethod
    def mean(self, z: Tensor) -> Tensor:
        """E[x | z, y] for latents (draw, latent), as (draw, pixel)."""

    @abstractmethod
    def moments(self, z: Tensor) -> Moments:
        """Those of x, with z averaged over its draws (group, draw, latent)."""

    @abstractmethod
    def draws(self, z: Tensor, repeats: int, generator: torch.Generator) -> Tensor:
        """Images (draw, pixel): `repeats` for each of `z` (draw, latent), if they would differ."""

    def centred(self, draws: Tensor, mean: Tensor) -> Tensor:
        """The `draws`, moved to the `mean` of `moments`, which is more exact than their own."""
        if self.within_range:
            return draws
        return draws.add_(mean - draws.mean(0, dtype=torch.float64))


def averaged(means: Tensor, variance: Tensor, total_variance: Tensor) -> Moments:
    """The law of total variance, for conditional `means` (group, draw, pixel).

    `variance` (pixel,) and `total_variance` are the conditional ones, averaged over the draws.
    """
    explored = sample_moments(means)
    return Moments(
        explored.means, explored.variance + variance, explored.total_variance + total_variance
    )


class Deterministic(Conditional):
    """x = `image`(z): there is no residual, or the residual is among the coordinates of z."""

    def __init__(
        self, image: Callable[[Tensor], Tensor], pixels: int, within_range: bool = False
    ) -> None:
        self.image, self.pixels, self.within_range = image, pixels, within_range

    def mean(self, z: Tensor) -> Tensor:
        return in_chunks(self.image, z, self.pixels)

    def moments(self, z: Tensor) -> Moments:
        return sample_moments(self.mean(z.flatten(0, 1)).unflatten(0, z.shape[:2]))

    def draws(self, z: Tensor, repeats: int, generator: torch.Generator) -> Tensor:
        return self.mean(z)


class GaussianConditional(Conditional):
    """x = `decode`(z) + `offset` + r, with the data `y` (row,) and a Gaussian r.

    With a `saturation`, r has the moments of a residual that is clipped already.
    """

    def __init__(
        self,
        system: LinearGaussian[Any],
        y: Tensor,
        decode: Callable[[Tensor], Tensor],
        offset: Tensor | float = 0.0,
        saturation: Saturation | None = None,
    ) -> None:
        self.system, self.y, self.decode, self.offset = system, y, decode, offset
        self.saturation, self.exact_moments = saturation, system.variance is not None

    def _decoded(self, z: Tensor) -> Tensor:
        return in_chunks(self.decode, z, self.system.operator.pixels) + self.offset

    def log_likelihood(self, z: Tensor) -> Tensor:
        """log p(y | z) without its constant, for latents (draw, latent)."""
        return self.system.log_likelihood(self.y, self._decoded(z))

    def mean(self, z: Tensor) -> Tensor:
        mean = self.system.mean(self.y, self._decoded(z))
        return mean if self.saturation is None else mean.clamp(*self.saturation.level)

    def moments(self, z: Tensor) -> Moments:
        system, y = self.system, self.y
        if system.variance is not None and system.total_variance is not None:
            means = system.mean(y, self._decoded(z.flatten(0, 1))).unflatten(0, z.shape[:2])
            return averaged(means, system.variance, system.total_variance)
        # The mean is linear in the decoded image, so each group needs only one solve.
        means = system.mean(y, torch.stack([self._decoded(own).mean(0) for own in z]))
        generator = stream(0, "verdict", device=z.device)
        some = system.draws(y, self._decoded(thinned(z, JUDGING_DRAWS)), generator)
        return sample_moments(some[None])._replace(means=means)

    def draws(self, z: Tensor, repeats: int, generator: torch.Generator) -> Tensor:
        system, decoded = self.system, self._decoded(z)
        if system.residual is None:
            return decoded.to(system.like)
        if self.exact_moments:
            return system.draws(self.y, decoded.repeat(repeats, 1), generator)
        parts = decoded.split(DRAWN_TOGETHER) * repeats
        return torch.cat([system.draws(self.y, part, generator).float() for part in parts])

    def centred(self, draws: Tensor, mean: Tensor) -> Tensor:
        draws = super().centred(draws, mean)
        return draws if self.saturation is None else clipped_with_mean(draws, self.saturation)
