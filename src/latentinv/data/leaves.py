"""Dead-leaves images: shapes of all sizes that hide each other, as objects in a scene do.

A denoiser that is trained on them serves photographs nearly as well as one trained on photographs
(Achddou, Gousseau and Ladjal, 2021). Here the leaves also have corners, shading and texture.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor, nn

from latentinv.arrays.tensors import normal, stream, uniform
from latentinv.data.base import DataSet
from latentinv.data.streamed import Images, Streamed
from latentinv.errors import InputError, require_positive
from latentinv.limits import check_pixels
from latentinv.priors.denoising.bands import pink

# Leaves are drawn on a grid that is so many times finer, which gives their edges grey levels.
OVERSAMPLING = 2
# The area of all leaves, in areas of the image. A share e⁻⁴ of it shows the background.
LAYERS = 4
MOST_LEAVES = 20_000
NEAR_LEAVES = 4
HELD_OUT = 100


class Leaves(DataSet):
    """`count` training images of `size` x `size` pixels with 1 or 3 `channels`, in `value_range`.

    There are 100 each for validation and testing, and every split has its own random streams.
    """

    def __init__(
        self,
        size: int = 128,
        count: int = 2000,
        channels: int = 1,
        value_range: Sequence[float] = (0.0, 1.0),
    ) -> None:
        require_positive(size=size, count=count)
        check_pixels((channels, size, size))
        if channels not in (1, 3):
            raise InputError(f"channels must be 1 or 3, got {channels}")
        self.size, self.count, self.channels = size, count, channels
        self.value_range = float(value_range[0]), float(value_range[1])

    def images(self, split: str) -> Images:
        count = self.count if split == "train" else HELD_OUT
        assert self.value_range is not None
        low, high = self.value_range

        def take(index: Tensor) -> Tensor:
            streams = (stream(0, "leaves", split, number) for number in index.tolist())
            drawn = torch.stack([dead_leaves(self.size, self.channels, own) for own in streams])
            return (low + (high - low) * drawn).clamp(low, high)

        label = f"leaves {self.size} {self.channels} {self.value_range} {split} {count}"
        return Streamed(take, torch.arange(count), label)


def dead_leaves(size: int, channels: int, generator: torch.Generator) -> Tensor:
    """One image (channel, size, size) in [0, 1]."""
    like, side = torch.empty(0, dtype=torch.float32), OVERSAMPLING * size

    def between(low: float, high: float) -> float:
        """Uniform on a logarithmic scale."""
        return low * (high / low) ** float(uniform(like, generator, 1))

    radii = _radii(side, OVERSAMPLING * between(1.0, 24.0), generator)
    # Near objects and the sky leave more of a photograph smooth than that law does.
    radii = torch.cat([radii, side * (0.1 + 0.4 * uniform(like, generator, NEAR_LEAVES))])
    centres = (side + 2 * radii[:, None]) * uniform(like, generator, len(radii), 2) - radii[:, None]
    leaf = _topmost(side, centres, radii, generator)
    grey = _surfaces(leaf, centres, radii, between(0.04, 0.3), generator)
    image = grey[None] + 0.25 + 0.45 * uniform(like, generator, 1)
    if channels == 3:
        # Colours vary less than brightness does, and around a tint of the whole scene.
        tints = between(0.015, 0.2) * normal(like, generator, 3, len(radii))
        tints += 0.08 * normal(like, generator, 3, 1)
        image = image * (1 + 2.5 * (tints - tints.mean(0))[:, leaf])
    image = _blurred(image.clamp(0, 1), OVERSAMPLING * between(0.15, 0.9))
    image = nn.functional.avg_pool2d(image, OVERSAMPLING)
    # Photographs have a grain of their own.
    return (image + between(0.002, 0.012) * normal(image[:1], generator)).clamp(0, 1)


def _radii(side: int, least: float, generator: torch.Generator) -> Tensor:
    """Radii with a density of r⁻³, under which the image looks alike at every scale."""
    shares = torch.rand(MOST_LEAVES, generator=generator)
    radii = (least**-2 + shares * (side**-2 - least**-2)).rsqrt()
    # A large leaf may lie mostly outside the image.
    covered = (math.pi * radii.square() / (side + 2 * radii).square()).cumsum(0)
    return radii[: max(int((covered < LAYERS).sum()), 2)]


def _topmost(side: int, centres: Tensor, radii: Tensor, generator: torch.Generator) -> Tensor:
    """The number of the leaf that each pixel (side, side) shows. Leaf 0 is the background."""
    count = len(radii)
    corners = torch.tensor([3, 4, 4, 5, 24, 24])[torch.randint(6, (count,), generator=generator)]
    first, turn, stretch = torch.rand(3, count, 1, generator=generator)
    # Many leaves share one direction, as the bricks of a wall do.
    turn = 2 * math.pi * turn.where(first < first[0], turn[0] * (stretch[0] < 0.5))
    angles = 2 * math.pi * (torch.arange(24) + 0.5) / corners[:, None]
    stretch = (2 * stretch**3).exp()
    outline = torch.complex(angles.cos() * stretch, angles.sin() / stretch)
    outline = outline * torch.polar(radii[:, None].expand_as(turn), turn)
    points = (torch.view_as_real(outline) + centres[:, None]).flatten(1).numpy()
    canvas = Image.new("I", (side, side))
    pen = ImageDraw.Draw(canvas)
    for number, sides in enumerate(corners.tolist()[1:], 1):
        pen.polygon(points[number, : 2 * sides].tolist(), fill=number)
    return torch.from_numpy(np.array(canvas)).long()


def _surfaces(
    leaf: Tensor, centres: Tensor, radii: Tensor, contrast: float, generator: torch.Generator
) -> Tensor:
    """Each pixel's grey level around zero: its leaf's own, with a slope and maybe a texture."""
    count, side = len(radii), len(leaf)
    level, across, down = normal(radii, generator, 3, count)
    striped, rough, turn, period = uniform(radii, generator, 4, count)
    right = torch.arange(side) - centres[:, 0][leaf]
    below = torch.arange(side)[:, None] - centres[:, 1][leaf]
    slope = (across[leaf] * right + down[leaf] * below) / radii.clamp_min(12 * OVERSAMPLING)[leaf]
    # Stripes are 3 to 20 pixels apart, and bend a little.
    wave = 2 * math.pi / (OVERSAMPLING * 3 * (20 / 3) ** period)
    along = (math.pi * turn).cos()[leaf] * right + (math.pi * turn).sin()[leaf] * below
    stripes = (wave[leaf] * along + 6 * _clouds(side, 2.5, generator)).sin()
    texture = (8 * striped - 7).clamp_min(0)[leaf] * stripes
    texture += 0.8 * rough.pow(4)[leaf] * _clouds(side, 0.9, generator)
    return contrast * (level[leaf] + 0.3 * slope.clamp(-3, 3) + texture)


def _clouds(side: int, power: float, generator: torch.Generator) -> Tensor:
    """Noise (side, side) of unit variance, whose amplitude falls as the frequency to this power."""
    field = pink(torch.randn(side, side, generator=generator), power)
    return (field - field.mean()) / field.std()


def _blurred(image: Tensor, sigma: float) -> Tensor:
    reach = math.ceil(3 * sigma)
    taps = (-((torch.arange(-reach, reach + 1) / sigma) ** 2) / 2).softmax(0)
    padded = nn.functional.pad(image, (reach,) * 4, mode="replicate")
    return (padded.unfold(1, len(taps), 1) @ taps).unfold(2, len(taps), 1) @ taps
