"""A file or a folder as a list of images (channel, height, width)."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from latentinv.data.arrays import grey, real
from latentinv.data.complex_images import split_parts, split_shape
from latentinv.data.folders import listed
from latentinv.data.formats import Stored, open_array
from latentinv.data.formats.stored import check_count
from latentinv.data.mixed import central_crop
from latentinv.data.volumes import MOST_CHANNELS, Volumes
from latentinv.errors import InputError
from latentinv.limits import MOST_MEASUREMENTS, MOST_PIXELS, check_pixels

# Frames beyond `MOST_PIXELS` are slow to search for copies, so a set of them has this limit.
MOST_FRAME_VALUES = 2**33


class Source(ABC):
    """`count` images of `shape`, stored as `dtype`.

    If they differ in size, `shape` is the largest that fits into all, and `shapes` has their own.
    """

    count: int
    shape: tuple[int, ...]
    dtype: np.dtype
    shapes: Sequence[tuple[int, ...]] = ()
    names: Sequence[str] = ()

    def __str__(self) -> str:
        size = f"like {self.shapes[0]}" if self.shapes else self.shape
        return f"{self.dtype} images {size}"

    @abstractmethod
    def __call__(self, index: Tensor) -> Tensor:
        """The images at `index`, or their centres of `shape`."""

    def whole(self, number: int) -> Tensor:
        """One image, at its own size."""
        return self(torch.tensor([number]))[0]


def source(
    path: str | Path, key: str | None, batch_axis: str | None, spatial_dims: int = 2
) -> Source:
    """`batch_axis` is `first`, `last`, or `none` where each file is a single example."""
    path = Path(path).expanduser()
    files = listed(path, nested=True) if path.is_dir() else [path]
    found: Source
    if spatial_dims == 3:
        found = _Stacks(files, key, batch_axis)
    elif path.is_dir() or batch_axis == "none":
        found = _Files(files, key, batch_axis)
    else:
        found = _Array(open_array(path, key), batch_axis)
    if (pixels := math.prod(found.shape)) > max(MOST_PIXELS, MOST_FRAME_VALUES / found.count):
        raise InputError(
            f"{path} holds {found.count:,} images {found.shape}, and at most "
            f"{MOST_FRAME_VALUES // pixels:,} of that size are supported"
        )
    return found


def _image_axes(
    path: Path, sides: tuple[int, ...], channels_last: bool
) -> tuple[tuple[int, ...], bool]:
    """The (channel, height, width) of an item stored with `sides`, and if its channels are last."""
    try:
        check_pixels(sides, MOST_MEASUREMENTS)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if len(sides) < 3:
        sides = tuple(side for side in sides if side > 1)
        return (*[1] * (3 - len(sides)), *sides), False
    first, last = sides[0] <= MOST_CHANNELS, sides[2] <= MOST_CHANNELS
    if len(sides) > 3 or not (first or last):
        raise InputError(
            f"{path} holds examples with the axes {sides}, and an example is a signal, or an image "
            f"of at most {MOST_CHANNELS} channels; if these are volumes, give "
            "dataset.spatial_dims=3, and if they are series, save all their slices as one stack "
            "(slice, height, width)"
        )
    if last and (channels_last or not first):
        return (sides[2], *sides[:2]), True
    return sides, False


def _pages(stored: Stored, batch_axis: str | None) -> tuple[int, tuple[int, ...]]:
    """How many images a picture holds, and their (channel, height, width)."""
    pages, channels, *sides = stored.shape
    if stored.kind == "planes" and pages == 1 and batch_axis != "none":
        if channels <= MOST_CHANNELS and batch_axis is None:
            raise InputError(
                f"{stored.path} has the axes {stored.shape[1:]}, of which the first could be "
                "frames or channels; give batch_axis=first for frames, or batch_axis=none for "
                "channels"
            )
        pages, channels = channels, 1
    _image_axes(stored.path, (channels, *sides), False)
    return pages, (channels, *sides)


class _Array(Source):
    def __init__(self, stored: Stored, batch_axis: str | None) -> None:
        if len(stored.shape) < 2:
            raise InputError(f"{stored.path} holds one vector {stored.shape}; expected examples")
        if stored.is_picture:
            count, shape = _pages(stored, "first")
            # Pages of a stack cannot be read on their own.
            stored = Stored.of(stored.path, grey(stored.read().reshape(count, *shape)))
        self.last = (batch_axis or _batch_axis(stored)) == "last"
        self.stored, self.dtype, self.count = stored, stored.dtype, stored.shape[-self.last]
        check_count(stored.path, self.count)
        sides = stored.shape[:-1] if self.last else stored.shape[1:]
        self.shape, self.channels_last = _image_axes(stored.path, sides, self.last)
        self.shape = split_shape(self.shape, self.dtype)

    def __call__(self, index: Tensor) -> Tensor:
        wanted, order = index.unique(return_inverse=True)
        picked: slice | np.ndarray = wanted.numpy()
        if wanted[-1] - wanted[0] < len(wanted):
            picked = slice(int(wanted[0]), int(wanted[-1]) + 1)
        others = [slice(None)] * (len(self.stored.shape) - 1)
        where = (*others, picked) if self.last else (picked, *others)
        values = self.stored.read(... if len(wanted) == self.count else where)
        values = np.moveaxis(values, -self.last, 0)
        values = np.moveaxis(values, -1, 1) if self.channels_last else values
        return real(split_parts(values), self.stored.path).reshape(-1, *self.shape)[order]


def _batch_axis(stored: Stored) -> str:
    """Examples come first, but MATLAB and spreadsheets often have them last."""
    shape = stored.shape
    square = len(shape) == 3 and len(set(shape)) == 2 and shape[0] != shape[2]
    if stored.kind not in ("matlab", "table"):
        first, last = True, square and shape[0] == shape[1]
    elif len(shape) == 4:
        first, last = min(shape[1], shape[3]) <= MOST_CHANNELS, shape[2] <= MOST_CHANNELS
    elif square:
        first, last = shape[1] == shape[2], shape[0] == shape[1]
    else:
        # Neighbours within an example are usually more alike than neighbouring examples. That
        # counts only for the longer axis, and a table is never turned unasked.
        corner = stored.read(tuple(slice(200) for _ in shape)).astype(complex)
        down, across = (np.abs(np.diff(corner, axis=axis)).mean() for axis in (0, -1))
        table, longer = stored.kind == "table", shape[0] > shape[-1]
        first = down > across * (0.5 if table and longer else 1.1) and (table or longer)
        last = across > (1.1 if stored.native or len(shape) > 2 else 1.5) * down and not (
            table or longer
        )
    if first == last:
        raise InputError(
            f"{stored.path} has shape {shape}, and the examples could lie along its first axis or "
            "its last; give batch_axis=first or batch_axis=last"
        )
    return "first" if first else "last"


def _unit_type(stored: Stored) -> np.dtype:
    """The type that tells a file's unit. All floating-point types share one."""
    return np.dtype(float) if stored.dtype.kind == "f" else stored.dtype.newbyteorder("=")


class _Stacks(Source):
    """The volumes (channel, depth, height, width) of some files."""

    def __init__(self, paths: list[Path], key: str | None, batch_axis: str | None) -> None:
        files = [Volumes.of(open_array(path, key), batch_axis) for path in paths]
        first, self.dtype = files[0], _unit_type(files[0].stored)
        for own in files:
            check_pixels(own.shape, MOST_FRAME_VALUES // own.count, str(own.stored.path))
            if (own.shape[0], _unit_type(own.stored)) != (first.shape[0], self.dtype):
                raise InputError(
                    f"{own.stored.path} holds {own.stored.dtype} volumes {own.shape}, and "
                    f"{first.stored.path.name} {first.stored.dtype} volumes {first.shape}"
                )
        self.places = [(own, number) for own in files for number in range(own.count)]
        self.count, shapes = len(self.places), [own.shape for own, _ in self.places]
        self.shape = tuple(map(min, zip(*shapes, strict=True)))
        if len(set(shapes)) > 1:
            self.shapes, self.names = shapes, [own.stored.path.name for own, _ in self.places]
        self._open: tuple[Volumes | None, Tensor] = None, torch.empty(0)

    def __call__(self, index: Tensor) -> Tensor:
        return torch.stack([central_crop(self.whole(n), *self.shape[1:]) for n in index.tolist()])

    def whole(self, number: int) -> Tensor:
        file, place = self.places[number]
        if self._open[0] is not file:
            self._open = file, real(file.read(), file.stored.path)
        return self._open[1][place]


class _Files(Source):
    """One image in each file, or in each page of a picture."""

    def __init__(self, paths: list[Path], key: str | None, batch_axis: str | None) -> None:
        self.key, self.batch_axis, self.pages = key, batch_axis, list[tuple[Path, int]]()
        coloured, sides = list[Stored](), list[tuple[int, ...]]()
        for number, path in enumerate(paths):
            stored = open_array(path, key)
            picture = stored.is_picture
            count, shape = (
                _pages(stored, batch_axis)
                if picture
                else (1, split_shape(_image_axes(path, stored.shape, True)[0], stored.dtype))
            )
            dtype = _unit_type(stored)
            if not number:
                self.shape, self.dtype, first = shape, dtype, path
            # A grey picture may be saved in one channel or in three.
            same = shape[0] == self.shape[0] or (picture and {shape[0], self.shape[0]} == {1, 3})
            if (shape[1] == 1) != (self.shape[1] == 1) or not same:
                raise InputError(f"{path} has shape {shape}, and {first.name} has {self.shape}")
            if dtype != self.dtype:
                raise InputError(
                    f"{path} holds {dtype}, and {first.name} {self.dtype}: their units differ"
                )
            coloured += [stored] if picture and shape[0] == 3 else []
            self.pages += [(path, page) for page in range(count)]
            sides += [shape[1:]] * count
        self.count, channels = len(self.pages), self.shape[0]
        if coloured:
            channels = 3 if any(grey(own.read()).shape[1] == 3 for own in coloured) else 1
        self.shape = (channels, *map(min, zip(*sides, strict=True)))
        if len(set(sides)) > 1:
            self.shapes = [(channels, *own) for own in sides]
        self.names = [path.name for path, _ in self.pages]

    def __call__(self, index: Tensor) -> Tensor:
        wanted, order = index.unique(return_inverse=True)
        images = []
        for path, group in groupby((self.pages[n] for n in wanted.tolist()), lambda own: own[0]):
            pages = self._read(path, [page for _, page in group])
            images.append(central_crop(pages, *self.shape[1:]))
        return torch.cat(images)[order]

    def whole(self, number: int) -> Tensor:
        path, page = self.pages[number]
        return self._read(path, [page])[0]

    def _read(self, path: Path, wanted: list[int]) -> Tensor:
        """A file's images (page, channel, height, width), with the channels of the whole set."""
        stored, channels = open_array(path, self.key), self.shape[0]
        if stored.dtype.kind == "c":
            shape = _image_axes(path, stored.shape, True)[0]
            return real(split_parts(stored.read()[None]), path).reshape(1, -1, *shape[1:])
        # A series may be far larger than the few slices that a batch needs of it.
        partly = stored.kind == "picture" and stored.shape[0] > len(wanted)
        values = real(stored.read(np.array(wanted) if partly else ...), path)
        if stored.is_picture:
            pages = values.reshape(-1, *_pages(stored, self.batch_axis)[1])
            pages = pages if partly else pages[wanted]
            return pages[:, :channels].expand(-1, channels, -1, -1)
        shape, channels_last = _image_axes(path, stored.shape, True)
        return (values.movedim(-1, 0) if channels_last else values).reshape(1, *shape)
