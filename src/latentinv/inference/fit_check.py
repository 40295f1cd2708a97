"""Whether a measurement is like those that the prior, operator and noise produce.

The statistic is twice the posterior's lowest potential: the squared whitened misfit under the
global residual, plus |z|², at the best z. Held-out examples, measured with the same operator and
noise, show how large it gets when nothing is wrong.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import torch
from torch import Tensor

from latentinv.inference.model import Model
from latentinv.samplers.base import Draws, best_draws
from latentinv.samplers.descent import descend, local_covariance
from latentinv.samplers.target import Point, Target
from latentinv.tensors import stream

MISFIT_LEVEL = 0.01
FEWEST_EXAMPLES = 10


class FitCheck(ABC):
    """The check for measurements of `size` values, against at most so many `examples`."""

    def __init__(self, model: Model, size: int, seed: int, examples: int | None) -> None:
        self.model, self.size, self.seed = model, size, seed
        self._examples = [part[:examples] for part in model.prior.unit_examples() or ()]
        self.has_examples = bool(self._examples) and len(self._examples[0]) >= FEWEST_EXAMPLES

    @abstractmethod
    def target(self, y: Tensor) -> Target:
        """The posteriors for data `y` (observation, row), under the global residual or none."""

    @abstractmethod
    def _misfit(self, y: Tensor, z: Tensor) -> Tensor:
        """The squared whitened misfit (observation,) at latents (observation, latent)."""

    @abstractmethod
    def _simulate(self, images: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Noisy data of `images` (image, pixel), and the squared noise that the data leave out."""

    def p_value(self, y: Tensor, draws: Draws, leftover: Tensor | float) -> Tensor:
        """How often a measurement of a real image fits as badly, (observation,)."""
        statistic = self._statistic(y, best_draws(draws)) + leftover
        if not self.has_examples:
            return model_p_value(statistic, self.size)
        return empirical_p_value(statistic, self._reference)

    def _statistic(self, y: Tensor, starts: Tensor) -> Tensor:
        z = best_fits(self.target(y), starts)
        return self._misfit(y, z) + z.square().sum(1)

    @cached_property
    def _reference(self) -> Tensor:
        """The sorted statistic of the prior's examples."""
        images, z = (part.to(self.model.device) for part in self._examples)
        y, leftover = self._simulate(images, stream(self.seed, "fit", device=z.device))
        return (self._statistic(y, z) + leftover).sort().values


def best_fits(target: Target, starts: Tensor) -> Tensor:
    """The modes (observation, latent) below `starts`, which are already near them."""
    few = torch.arange(min(len(starts), 16, max(768 // target.dim, 1)), device=starts.device)
    curvature = target.subset(few).metric(starts[few, None]).mean(0)
    return descend(target, Point.at(target, starts[:, None]), local_covariance(curvature), 30).z[
        :, 0
    ]


def empirical_p_value(statistic: Tensor, sorted_reference: Tensor) -> Tensor:
    """The share of the reference above `statistic`, with a power-law tail past its top ten."""
    count = len(sorted_reference)
    top = min(10, count // 2)
    above = count - torch.searchsorted(sorted_reference, statistic)
    edge = sorted_reference[-top - 1]
    tail = (statistic / edge).log() / (sorted_reference[-top:] / edge).log().mean()
    return torch.where(statistic > edge, (top + 1) * (-tail).exp(), above + 1) / (count + 1)


def model_p_value(statistic: Tensor, measurements: int) -> Tensor:
    """With no examples to go by: the statistic is chi-squared if the decoder is locally linear."""
    return torch.special.gammaincc(torch.full_like(statistic, measurements / 2), statistic / 2)
