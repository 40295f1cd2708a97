"""Files as volumes (channel, depth, height, width)."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from latentinv.arrays.tensors import Shape
from latentinv.data.formats import Stored
from latentinv.errors import InputError

MOST_CHANNELS = 4


@dataclass(frozen=True)
class Volumes:
    """The values of `stored`, seen with the `sides` of the `axes` that these letters name.

    The letters are N for the volume, and C, D, H and W. A single plane has a depth of one.
    """

    stored: Stored
    axes: str
    sides: tuple[int, ...]

    @classmethod
    def of(cls, stored: Stored, batch_axis: str | None = None) -> "Volumes":
        """`batch_axis` is `first` or `last` if the file holds several, and `none` for one."""
        if stored.is_picture:
            pages, channels, *plane = stored.shape
            # Writers call the first axis of a plain stack its channels, unless they are told.
            unlabelled = stored.kind == "planes" and not stored.depth
            if unlabelled and (pages == 1 or channels > MOST_CHANNELS):
                if 1 < pages <= MOST_CHANNELS and batch_axis is None:
                    raise _doubt(stored.path, stored.shape)
                return cls(stored, "CDHW" if batch_axis == "none" else "NDHW", stored.shape)
            depth = stored.depth or pages
            return cls(stored, "NDCHW", (pages // depth, depth, channels, *plane))
        sides = tuple(side for side in stored.shape if side > 1)
        return cls(stored, _axes(stored, sides, batch_axis), sides)

    @property
    def count(self) -> int:
        return self._side("N")

    @property
    def shape(self) -> Shape:
        return tuple(map(self._side, "CDHW"))

    def read(self) -> np.ndarray:
        """(volume, channel, depth, height, width)."""
        order = [self.axes.index(letter) for letter in "NCDHW" if letter in self.axes]
        values = self.stored.read().reshape(self.sides).transpose(order)
        return values.reshape(self.count, *self.shape)

    def _side(self, letter: str) -> int:
        return self.sides[self.axes.index(letter)] if letter in self.axes else 1


def _axes(stored: Stored, sides: tuple[int, ...], batch_axis: str | None) -> str:
    """Those of an array. MATLAB keeps a stack's planes after its rows and columns."""
    grid = "HWD" if stored.native else "DHW"
    if len(sides) == 2:
        return "HW"
    if len(sides) == 3:
        return "HWD" if batch_axis == "last" else grid
    if len(sides) not in (4, 5):
        raise InputError(
            f"{stored.path} has the axes {sides}, and a volume is (depth, height, width), perhaps "
            "with an axis of channels and one of several volumes"
        )
    last = batch_axis == "last" or (stored.native and batch_axis is None)
    if len(sides) == 4 and batch_axis is None and min(sides[0], sides[-1]) <= MOST_CHANNELS:
        raise _doubt(stored.path, sides)
    if len(sides) == 4 and batch_axis != "none":
        return f"{grid}N" if last else f"N{grid}"
    item = sides if len(sides) == 4 else sides[:-1] if last else sides[1:]
    if min(item[0], item[-1]) > MOST_CHANNELS:
        raise InputError(
            f"{stored.path} holds volumes with the axes {item}, of which the first or the last "
            f"must be at most {MOST_CHANNELS} channels"
        )
    one = f"C{grid}" if item[0] <= MOST_CHANNELS else f"{grid}C"
    return one if len(sides) == 4 else f"{one}N" if last else f"N{one}"


def _doubt(path: Path, sides: tuple[int, ...]) -> InputError:
    return InputError(
        f"{path} has the axes {sides}, of which the shortest could be volumes or channels; give "
        "batch_axis=first or last for several volumes, or batch_axis=none for channels"
    )


def volumes_for(stored: Stored, channels: int, batch_axis: str | None) -> Volumes:
    """A file's volumes where their `channels` are known, which settles what a fourth axis is."""
    sides = [side for side in stored.shape if side > 1]
    if batch_axis is None and len(sides) == 4:
        if channels > 1:
            batch_axis = "none"
        elif stored.native or sides[-1] > MOST_CHANNELS:
            batch_axis = "last" if stored.native else "first"
    return Volumes.of(stored, batch_axis)
