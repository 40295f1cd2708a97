"""Images that differ in size. They are a sequence, and each is (channel, height, width)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from latentinv.arrays.tensors import Array, Shape, finite_tensor
from latentinv.data.streamed import Images
from latentinv.errors import InputError

Examples: TypeAlias = Images | Sequence[Tensor]


@dataclass(frozen=True)
class Mixed(Sequence[Tensor]):
    """Images of these `shapes` and `names`, which `read` gives by their `numbers` when asked."""

    read: Callable[[int], Tensor]
    numbers: list[int]
    shapes: Sequence[Sequence[int]]
    names: Sequence[str]

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, which: Any) -> Any:
        picked = self.numbers[which]
        return [*map(self.read, picked)] if isinstance(picked, list) else self.read(picked)


def shapes_of(images: Examples) -> list[tuple[int, ...]]:
    """Each image's shape. No file is read for it, apart from one of a stream."""
    if not isinstance(images, Sequence):
        return [tuple(images.shape[1:])] * len(images)
    each = images.shapes if isinstance(images, Mixed) else [own.shape for own in images]
    return [tuple(shape) for shape in each]


def odd_size(images: Sequence[Tensor]) -> str:
    """Names the first image, and the first that has another size."""
    shapes = shapes_of(images)
    odd = next((index for index, shape in enumerate(shapes) if shape != shapes[0]), 0)
    names = images.names if isinstance(images, Mixed) else {i: f"image {i}" for i in (0, odd)}
    return f"{names[odd]} has shape {shapes[odd]}, and {names[0]} has {shapes[0]}"


def checked_images(images: Sequence[Array]) -> list[Tensor]:
    """A user's images, each (channel, height, width), (height, width) or a signal (length,).

    Volumes have all four of their axes.
    """
    found = [finite_tensor(own, f"image {index}").cpu() for index, own in enumerate(images)]
    if not found or any(not 1 <= own.ndim <= 4 or not own.numel() for own in found):
        shapes = sorted({np.shape(own) for own in found})[:3]
        raise InputError(f"each image must be (channel, height, width), got the shapes {shapes}")
    found = [own.view(*[1] * (3 - own.ndim), *own.shape) for own in found]
    if len({(len(own), own.shape[-2] == 1, own.ndim) for own in found}) > 1:
        raise InputError(
            "the images must have equally many channels, on their first axis, and be all signals "
            "or all pictures or all volumes; got the shapes "
            f"{sorted({tuple(own.shape) for own in found})[:4]}"
        )
    return found


def central_crop(images: Tensor, *sides: int) -> Tensor:
    """The middle of `images`, with these `sides` along their last axes."""
    for axis, side in enumerate(sides, -len(sides)):
        images = images.narrow(axis, (images.shape[axis] - side) // 2, side)
    return images


def central_crops(images: Sequence[Tensor], most: int) -> Tensor:
    """The largest centres (image, *shape) that all images have, of at `most` so many a side."""
    sides = [min(most, *each) for each in zip(*(own.shape[1:] for own in images), strict=True)]
    return torch.stack([central_crop(own, *sides) for own in images])


def mosaics(tiles: Tensor, shape: Shape, count: int) -> Tensor:
    """`count` images of `shape`, each paved with the next of `tiles` (tile, *any shape)."""
    rows, columns = (-(-shape[axis] // tiles.shape[axis + 1]) for axis in (1, 2))
    picked = tiles[torch.arange(count * rows * columns) % len(tiles)]
    grid = picked.unflatten(0, (count, rows, columns)).permute(0, 3, 1, 4, 2, 5)
    return central_crop(grid.flatten(4).flatten(2, 3), *shape[1:]).contiguous()
