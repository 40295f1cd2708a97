"""A trained denoising prior, and how it is saved and loaded."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from latentinv.arrays.tensors import Shape, grid_shape, is_volume, normal, stream
from latentinv.errors import InputError
from latentinv.priors import checkpoint
from latentinv.priors.denoising.bands import BandResidual
from latentinv.priors.denoising.decoder import TiledDecoder
from latentinv.priors.denoising.network import LEAST_NOISE, MOST_NOISE, Denoiser
from latentinv.priors.plotting import Plottable
from latentinv.priors.vae import Affine
from latentinv.system.checkpointing import save_plain

SAMPLING_STEPS = 32
# The draws that stand in for examples.
DRAWN_IMAGES, DRAWN_SIDE = 8, 64
# Volumes are mostly empty, so their examples suggest a small τ, at which the chains hardly move
# along the depth. This level was chosen on generated validation volumes.
LEAST_VOLUME_TAU = 0.025
# The fields that a checkpoint holds as they are.
PLAIN_FIELDS = ("value_range", "bounded", "flips", "rotations", "report", "shape")


class Statistics(NamedTuple):
    """How the network fares on held-out images. None of it shows an image.

    At each of the `levels` of τ, `error` is the mean's squared error, and `widening` the
    factor that the predicted variance needs. `mixing` is that of `BandResidual`, and `tau`
    the level to sample at unless the measurement asks for another. `scatter` is how far the fit
    check's statistic strays on these images, as the RMS of its logarithm.
    """

    error: Tensor
    widening: Tensor
    mixing: Tensor
    tau: float
    scatter: float

    @staticmethod
    def levels() -> Tensor:
        return torch.logspace(math.log10(LEAST_NOISE), math.log10(MOST_NOISE), 12)


@dataclass(frozen=True, repr=False, eq=False)
class DenoisingPrior(Plottable):
    """A VAE with the fixed encoder q(z|x) = N(x, τ² I), and a `denoiser` as its decoder.

    It serves images of any height and width: `invert` takes their shape from the operator. Its own
    `shape` is that of its examples, or the one that `at` gave it. It serves volumes plane by plane.
    """

    denoiser: Denoiser
    statistics: Statistics
    units: Affine
    """The map from the network's unit to the user's."""
    value_range: tuple[float, float] | None
    bounded: bool
    """Whether the images fill their value range, which 12 bits in 16 do not."""
    flips: bool
    rotations: bool
    """Whether it was trained on mirrored images, and on turned ones."""
    report: dict[str, Any]
    shape: Shape
    reserve: Tensor = field(default_factory=lambda: torch.empty(0))
    """Centres (image, *any shape) of images, or of volumes, that nothing was fitted to."""

    def __repr__(self) -> str:
        return f"DenoisingPrior(channels={self.shape[0]}, value_range={self.value_range})"

    @property
    def scored_range(self) -> tuple[float, float] | None:
        return self.value_range if self.bounded else None

    def at(self, shape: Shape) -> Self:
        """The same prior, for images or volumes of this `shape`."""
        shape, channels, signal = grid_shape(shape), self.denoiser.channels, self.denoiser.signal
        if shape[0] != channels or (shape[-2] == 1) != signal:
            kind = "signals of one row" if signal else "images of more than one row"
            raise InputError(
                f"the operator is for images {shape}, and the prior for {kind} with {channels} "
                f"channel{'s' * (channels > 1)}"
            )
        tau = max(self.statistics.tau, LEAST_VOLUME_TAU if is_volume(shape) else 0)
        return replace(self, shape=shape, statistics=self.statistics._replace(tau=tau))

    def in_range(self, low: float, high: float) -> Self:
        """The same prior for images in another unit, whose values run from `low` to `high`."""
        assert self.value_range is not None
        gain = (high - low) / (self.value_range[1] - self.value_range[0])
        offset = low + gain * (self.units.offset - self.value_range[0])
        return replace(self, units=Affine(offset, gain * self.units.scale), value_range=(low, high))

    def clip(self, x: Tensor) -> Tensor:
        """Keep images in the user's unit within the value range."""
        return x if self.value_range is None else x.clamp(*self.value_range)

    @property
    def examples(self) -> Tensor:
        """The reserved images (image, *shape) in the user's unit, cut or mirrored to the shape."""
        if not len(self.reserve):
            return torch.empty(0, *self.shape)
        return self.clip(self.units(_mirrored_to(self.reserve, self.shape)))

    def examples_or_draws(self) -> Tensor:
        """Images (image, *shape) to tune on: the examples, or else small draws, mirrored."""
        if len(self.reserve):
            return self.examples
        most = DRAWN_SIDE**2 if self.denoiser.signal else DRAWN_SIDE
        small = self.at((self.shape[0], *(min(side, most) for side in self.shape[-2:])))
        return _mirrored_to(small.sample(DRAWN_IMAGES), self.shape)

    @property
    def grey_level(self) -> float:
        """The middle of the images' values, in the internal unit."""
        return 0.5 if self.bounded else 0.0

    def sample(self, count: int, seed: int = 0) -> Tensor:
        """Images (count, *shape) from the prior, by ancestral sampling (arXiv 2006.11239)."""
        decode, generator = TiledDecoder(self, torch.device("cpu")), stream(seed, "prior")
        levels = torch.logspace(math.log10(MOST_NOISE), math.log10(LEAST_NOISE), SAMPLING_STEPS)
        z = self.grey_level + MOST_NOISE * normal(levels, generator, count, *self.shape)
        for view, (tau, lower) in enumerate(pairwise([*levels.tolist(), 0.0])):
            decoded, kept = decode(z, tau, view), (lower / tau) ** 2
            x = decoded.mean + BandResidual(decoded.bands, decode.mixing).sample(count, generator)
            z = x.lerp(z, kept) + lower * math.sqrt(1 - kept) * normal(z, generator)
        return self.clip(self.units(z))

    def without_examples(self) -> Self:
        """The same prior with no example image in it."""
        return replace(self, reserve=torch.empty(0))

    def with_cached_examples(self, cache: str | Path) -> Self:
        """The same prior, with the examples that it lacks if the folder `cache` has them."""
        if len(self.reserve):
            return self
        folder = Path(cache).expanduser()
        found = checkpoint.cached_private_part(folder, self.report["hash"], self.digest)
        return replace(self, reserve=found.get("examples", self.reserve))

    @cached_property
    def digest(self) -> str:
        """A hash of the weights. The one in `report` is of the settings and the images."""
        return checkpoint.weights_digest(self._plain())

    def save(self, path: str | Path, examples: bool = False) -> None:
        """Write the checkpoint. With `examples`, those go in a second file beside it."""
        path = Path(path).expanduser()
        checkpoint.refuse_foreign(path, checkpoint.read_checkpoint)
        if examples:
            self.save_examples(path)
        save_plain(self._plain(), path)

    def save_examples(self, beside: Path) -> None:
        """Write only the file of examples that belongs `beside` a checkpoint."""
        checkpoint.save_private_part({"examples": self.reserve}, self.digest, beside)

    def _plain(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in PLAIN_FIELDS} | {
            "format": checkpoint.FORMAT,
            "denoiser": self.denoiser.state_dict(),
            "options": self.denoiser.options | {"signal": self.denoiser.signal},
            "statistics": self.statistics._asdict(),
            "offset": self.units.offset,
            "scale": self.units.scale,
        }

    @classmethod
    def from_checkpoint(cls, content: dict[str, Any]) -> Self:
        with torch.random.fork_rng(devices=[]):
            denoiser = Denoiser(content["shape"][0], **content["options"])
        denoiser.load_state_dict(content["denoiser"])
        return cls(
            denoiser=denoiser.eval().requires_grad_(False),
            statistics=Statistics(**content["statistics"]),
            units=Affine(content["offset"], content["scale"]),
            reserve=content.get("examples", torch.empty(0)),
            **{name: content[name] for name in PLAIN_FIELDS},
        )


def _mirrored_to(images: Tensor, shape: Shape) -> Tensor:
    """The centres of `images` (image, *any shape), or those with mirrored copies beside them.

    An image becomes a volume by moving it one pixel down and across from each plane to the next,
    so that sections in all three orientations look like it. A volume's image is its middle plane.
    """
    if not is_volume(shape) and images.ndim == 5:
        images = images[:, :, images.shape[2] // 2]
    if is_volume(shape) and images.ndim == 4:
        channels, depth, height, width = shape
        wide = _mirrored_to(images, (channels, height + depth, width + depth))
        return torch.stack([wide[..., n : n + height, n : n + width] for n in range(depth)], 2)
    for axis, side in enumerate(shape[1:], 2):
        own = images.shape[axis]
        place = (torch.arange(side) + max(own - side, 0) // 2) % (2 * own)
        images = images.index_select(axis, place.minimum(2 * own - 1 - place))
    return images
