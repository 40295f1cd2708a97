"""What determines a trained prior besides its images, and the means of training it."""

import hashlib
import json
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from latentinv.arrays.tensors import Shape
from latentinv.data.mixed import Examples, shapes_of
from latentinv.data.streamed import Images, chunks, label_of
from latentinv.errors import InputError, require_positive
from latentinv.limits import is_large
from latentinv.priors.denoising.network import Denoiser
from latentinv.priors.networks import MLP, Networks
from latentinv.training.pace import Pace

EPOCHS = 120
FEWEST_STEPS, MOST_STEPS = 2000, 10_000
# Large images train on so many images, times their side.
LARGE_WORK = 2**25
SPATIAL: dict[str, Any] = {"latent_dim": 256, "batch_size": 16, "learning_rate": 2e-3}
"""The defaults that differ for large images."""
DENOISING: dict[str, Any] = {
    "batch_size": 16,
    "learning_rate": 0.01,
    "flips": True,
    "rotations": True,
}
"""The defaults that differ for the denoising model."""
FIXED_SIZE_SETTINGS = ("latent_dim", "latent_std", "shift", "residual_steps")
"""Those that the denoising model has no use for."""


@dataclass(frozen=True)
class Settings:
    """The model, the optimiser and the seed. `docs/configuration.md` explains each."""

    architecture: type[Networks] | type[Denoiser] = MLP
    options: dict[str, Any] = field(default_factory=dict)
    latent_dim: int = 32
    latent_std: float = 1.0
    value_range: tuple[float, float] | None = None
    max_epochs: int | None = None
    max_steps: int | None = None
    batch_size: int = 256
    learning_rate: float = 3e-3
    shift: int = 1
    flips: bool = False
    rotations: bool = False
    residual_steps: int = 1200
    precision: str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        names = "latent_dim latent_std max_epochs max_steps batch_size learning_rate residual_steps"
        given = {name: getattr(self, name) for name in names.split()}
        require_positive(**{name: value for name, value in given.items() if value is not None})
        if self.shift < 0:
            raise InputError(f"shift must not be negative, got {self.shift}")

    def steps(self, images: int, shape: Shape) -> int:
        """How many optimiser steps training makes: whole epochs, unless there is room for none."""
        batches = math.ceil(images / self.batch_size)
        steps = batches * (self.max_epochs or max(EPOCHS, math.ceil(FEWEST_STEPS / batches)))
        if not (self.max_epochs or self.max_steps):
            affordable = LARGE_WORK // (self.batch_size * math.isqrt(math.prod(shape)))
            steps = min(steps, max(affordable, FEWEST_STEPS) if is_large(shape) else MOST_STEPS)
        steps = min(steps, self.max_steps or steps)
        return steps - steps % min(batches, steps)

    def fingerprint(self, images: Examples) -> str:
        """A hash of these settings and of the images' content."""
        # Switches that are off leave no trace, so that a new one does not empty users' caches.
        described = {key: value for key, value in asdict(self).items() if value is not False}
        stacks: Iterable[Images]
        if isinstance(images, Sequence):
            stacks = (image[None] for image in images)
            described |= {"shape": shapes_of(images), "type": images[0].dtype}
        else:
            stacks = [images]
            described |= {"shape": images.shape, "type": images[:1].dtype}
        described["format"] = 1
        digest = hashlib.sha256(json.dumps(described, sort_keys=True, default=str).encode())
        for stack in stacks:
            if label := label_of(stack):
                digest.update(label.encode())
            else:
                for chunk in chunks(stack):
                    digest.update(chunk.contiguous().numpy().data)
        return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Means:
    """How to train, as against what. Unfinished work is kept in the folder `resume`.

    `listener` gets each row of the curves as it is made, if there is one device.
    """

    accelerator: str = "auto"
    devices: int = 1
    progress: bool = True
    resume: Path | None = None
    listener: Callable[[dict[str, float]], None] | None = None
    on_pace: Callable[[Pace], None] | None = None
    """Is called after the first few steps, if there is one device."""

    def kept(self, name: str) -> Path | None:
        return self.resume and self.resume / name
