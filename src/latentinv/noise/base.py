"""What every noise model has."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor


def each_in_turn(draw: Callable[[Tensor], Tensor], clean: Tensor) -> Tensor:
    """Draw for one observation at a time, so that its noise does not depend on the batch's size."""
    return torch.stack([draw(row) for row in clean])


class Noise(ABC):
    """A distribution of measurements around clean ones. Both are (observation, *output_shape)."""

    @abstractmethod
    def log_likelihood(self, y: Tensor, clean: Tensor) -> Tensor:
        """The normalised log density of `y`, (observation,). It is differentiable in `clean`.

        Where `clean` is impossible, it may be -inf or NaN, and the chains then stay away.
        """

    @abstractmethod
    def sample(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        """Noisy measurements."""

    @abstractmethod
    def stand_in(self, y: Tensor, clean: Tensor) -> tuple[Tensor, "Noise"]:
        """Data and a `GaussianNoise` whose likelihood is roughly that of `y`, near `clean`.

        `clean` can have any real values, including zero and negative ones, and the standard
        deviation must be positive for all. Small images use the stand-in only to steer the chains,
        to place the residual and for the fit check. Large images, and the denoising prior, give the
        stand-in's own posterior.
        """

    def log_kernel(self, y: Tensor, clean: Tensor) -> Tensor:
        """The log likelihood, less any terms in `y` alone that are dear or spoil its rounding."""
        return self.log_likelihood(y, clean)

    def smooth_kernel(self, y: Tensor, clean: Tensor) -> Tensor:
        """`log_kernel` with any corners rounded. It only steers trajectories."""
        return self.log_kernel(y, clean)

    def on(self, device: torch.device) -> Self:
        """The same noise, with any tensors that its likelihood uses on `device`."""
        return self

    def check(self, y: Tensor) -> None:  # noqa: B027
        """Refuse measurements that this noise cannot have made."""

    def levels(self, y: Tensor) -> Tensor:
        """A label (observation,) for each of `y`, which is equal where the noise is."""
        return torch.zeros(len(y), dtype=torch.long)

    def of(self, y: Tensor, index: Tensor) -> Self:
        """The noise of `y[index]`."""
        return self
