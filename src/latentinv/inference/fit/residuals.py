"""Whether what the best fit leaves of a measurement is neither too much nor too little."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from latentinv.arrays.tensors import stream
from latentinv.inference.fit.p_values import upper_tail
from latentinv.inference.fixed_size.model import Model
from latentinv.samplers.base import Draws, best_draws
from latentinv.samplers.descent import descend, local_covariance
from latentinv.samplers.target import Point, Target

# Users round a noise level up, which is harmless. So only this much of its variance has to show.
NOISE_SHARE = 0.5


class Residuals(NamedTuple):
    """Two sizes (observation,) of the residual e = y - A f(z), whose covariance is S.

    `misfit` is e' S⁻¹ e. `noise` is |S⁻¹ e|², the score statistic for the noise's variance, which
    weighs the directions in which there is little but noise.
    """

    misfit: Tensor
    noise: Tensor


class FitCheck(ABC):
    """The tests for measurements of `size` values, against at most `count` reference images."""

    def __init__(self, model: Model, size: int, seed: int, count: int | None) -> None:
        self.model, self.size, self.seed, self._count = model, size, seed, count

    @abstractmethod
    def target(self, y: Tensor) -> Target:
        """The posteriors for data `y` (observation, row), under the global residual or none."""

    @abstractmethod
    def _residuals(self, y: Tensor, z: Tensor) -> Residuals:
        """Those of data `y` at latents (observation, latent)."""

    @abstractmethod
    def _simulate(self, images: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Noisy data of `images` (image, pixel), and the squared noise that the data leave out."""

    def p_values(self, y: Tensor, draws: Draws, leftover: Tensor | float) -> dict[str, Tensor]:
        """How often a reference image fits as badly, and shows as little noise: (observation,)."""
        found, usual = self._at_best_fit(y, best_draws(draws), leftover), self._reference
        return {
            "p_fit": upper_tail(found.misfit.log(), usual.misfit.log()),
            "p_noise": upper_tail(-_with_margin(found.noise).log(), -usual.noise.log()),
        }

    def _at_best_fit(self, y: Tensor, starts: Tensor, leftover: Tensor | float) -> Residuals:
        """With |z|² added to the misfit, which makes it twice the posterior's lowest potential."""
        z = best_fits(self.target(y), starts)
        misfit, noise = self._residuals(y, z)
        return Residuals(misfit + z.square().sum(1) + leftover, noise + leftover)

    @cached_property
    def _reference(self) -> Residuals:
        reference, device = self.model.reference, self.model.device
        images, z = (own[: self._count].to(device) for own in (reference.images, reference.latents))
        y, leftover = self._simulate(images, stream(self.seed, "fit", device=z.device))
        return self._at_best_fit(y, z, leftover)


def _with_margin(noise: Tensor) -> Tensor:
    """The added one keeps a few values, or none that shows the noise, from raising the alarm."""
    return noise / NOISE_SHARE + 1


def best_fits(target: Target, starts: Tensor) -> Tensor:
    """The modes (observation, latent) below `starts`, which are already near them."""
    few = torch.arange(min(len(starts), 16, max(768 // target.dim, 1)), device=starts.device)
    curvature = target.subset(few).metric(starts[few, None]).mean(0)
    start = Point.at(target, starts[:, None])
    return descend(target, start, local_covariance(curvature), 30).z[:, 0]


def chi_squared_p_values(
    misfit: Tensor, penalty: Tensor, measurements: int, parameters: int
) -> dict[str, Tensor]:
    """The same tests without reference images, for a model that is close to linear.

    `misfit` is the squared whitened residual at the mode, and `penalty` the prior's part there.
    """
    freedom = torch.full_like(misfit, measurements / 2)
    spare = (freedom - parameters / 2).clamp_min(0)
    return {
        "p_fit": torch.special.gammaincc(freedom, (misfit + penalty) / 2),
        "p_noise": torch.special.gammainc(spare, _with_margin(misfit) / 2),
    }
