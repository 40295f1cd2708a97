"""What every noise model has."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor


class Noise(ABC):
    """A distribution of measurements around clean ones. Both are (observation, *output_shape)."""

    @abstractmethod
    def log_likelihood(self, y: Tensor, clean: Tensor) -> Tensor:
        """The normalised log density of `y`, (observation,)."""

    @abstractmethod
    def sample(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        """Noisy measurements."""
