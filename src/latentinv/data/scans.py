"""Raw CT scans: counts, flat and dark frames and angles, from arrays or from files.

An HDF5 file in the Data Exchange layout (De Carlo et al., J. Synchrotron Rad. 21, 2014) holds all
four under known names.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from torch import Tensor

from latentinv.arrays.tensors import Array
from latentinv.data.arrays import files_at, grey, tensor_of
from latentinv.data.flat_field import line_integrals
from latentinv.data.formats import READERS, Stored, open_array
from latentinv.data.formats.stored import check_size, reading
from latentinv.errors import InputError, require_positive
from latentinv.noise import GaussianNoise
from latentinv.operators import Tomography
from latentinv.operators.projection import degrees_of
from latentinv.operators.rotation_axis import find_centre, in_view

COUNTS, ANGLES = "exchange/data", "exchange/theta"
FLAT, DARK = "exchange/data_white", "exchange/data_dark"
# Correcting them takes a dozen arrays of this size in float64.
MOST_COUNTS = 2**25
FEWEST_DETECTORS = 8

Source = str | Path | Array


@dataclass(frozen=True)
class Scan:
    """Line integrals `y` and their `std`, (row, 1, angle, detector), at `angles` in degrees.

    Each of the detector's `rows` is one observation, and NaN is a ray that was not measured.
    `notes` say what was done to the counts.
    """

    y: Tensor
    std: Tensor
    angles: Tensor
    rows: tuple[int, ...]
    notes: tuple[str, ...]

    @property
    def noise(self) -> GaussianNoise:
        return GaussianNoise(self.std)

    @property
    def detectors(self) -> int:
        return self.y.shape[-1]

    @property
    def width(self) -> int:
        """That of an image, in detectors. An object that the views cut off needs room to spare."""
        return self.detectors * (1 if all(map(in_view, self.y)) else 2)

    def operator(self, side: int | None = None, centre: float | None = None) -> Tomography:
        """The parallel beam for a square image. By default the axis is found from the views."""
        shape = (1, side or self.width, side or self.width)
        if centre is None:
            centre = find_centre(Tomography(shape, self.angles, self.detectors), self.y)
        return Tomography(shape, self.angles, self.detectors, centre)


def read_scan(
    counts: Source,
    flat: Source | None = None,
    dark: Source | None = None,
    angles: int | Source | None = None,
    *,
    key: str | None = None,
    rows: Sequence[int] | None = None,
    angle_step: int = 1,
    rows_first: bool = False,
    radians: bool = False,
    span: float = 180.0,
) -> Scan:
    """Correct the `counts`: an array, a file, or a folder with one file for each view.

    They are (angle, row, detector) or (angle, detector), or with `rows_first` (row, angle,
    detector). `flat` and `dark` are stacks of frames, one frame or a number. They and the `angles`
    may be arrays, files, or keys in the counts' file, and a Data Exchange file needs none of them.
    A whole number of `angles` spreads them over `span` degrees, unless the file has its own.

    Only the given `rows` and every `angle_step`-th view are read.
    """
    require_positive(angle_step=angle_step)
    path = Path(counts).expanduser() if isinstance(counts, str | Path) else None
    known = _exchange(path) if key is None or key.strip("/") == COUNTS else {}
    if COUNTS in known:
        key, rows_first = COUNTS, rows_first or _text(known[COUNTS].get("axes")).startswith("y:")
    flat = FLAT if flat is None and FLAT in known else flat
    dark = (DARK if DARK in known else 0.0) if dark is None else dark
    if flat is None:
        raise InputError("raw counts need flat frames; give flat, or the count of a ray in air")

    stack = _Stack(_opened(counts, None, "the counts", key), rows_first)
    views, height, detectors = stack.shape
    if detectors < FEWEST_DETECTORS:
        raise InputError(
            f"{stack.name} has the shape {stack.shape}, as (angle, row, detector), and a scan "
            f"needs at least {FEWEST_DETECTORS} detectors; save it with the detectors last"
        )
    notes = []
    if ANGLES in known and (angles is None or isinstance(angles, Integral)):
        angles = ANGLES
    if isinstance(angles, str | Path):
        notes.append(f"The angles are those of {angles}.")
        angles = read_angles(angles, path, radians)
    elif angles is not None and not isinstance(angles, Integral) and radians:
        angles = np.degrees(np.asarray(angles))
    if angles is None or len(degrees := degrees_of(angles, span)) != views:
        _refuse_angles(stack, None if angles is None else len(degrees), span)
    chosen = np.arange(height) if rows is None else np.unique(rows)
    if not len(chosen) or chosen[0] < 0 or chosen[-1] >= height:
        raise InputError(f"rows must be from 0 to {height - 1}, got {rows}")
    if (size := len(degrees[::angle_step]) * len(chosen) * detectors) > MOST_COUNTS:
        raise InputError(
            f"{stack.name} has {size:,} counts in {len(chosen)} rows, and at most {MOST_COUNTS:,} "
            "are read; choose some with rows"
        )
    if angle_step > 1:
        notes.append(f"Of {views} views, {len(degrees[::angle_step])} are used.")
    frames = [
        _frames(source, path, name, stack, chosen)
        for name, source in (("flat", flat), ("dark", dark))
    ]
    found = line_integrals(stack.read(chosen, angle_step), *frames)
    y, std = (torch.from_numpy(own).float()[:, None] for own in found[:2])
    return Scan(y, std, degrees[::angle_step], tuple(chosen.tolist()), (*notes, *found.notes))


def read_angles(source: str | Path, beside: Path | None = None, radians: bool = False) -> Tensor:
    """Degrees, from a file or from a key in the file `beside`, which may state their unit."""
    stored, *others = _opened(source, beside, "angles", vector=True)
    values = tensor_of(stored).double()
    if others or values.numel() != max(values.shape, default=1):
        raise InputError(
            f"{source} has the shape {tuple(values.shape)}, and angles are one row or column"
        )
    unit = _text(_exchange(stored.path).get(str(source).strip("/"), {}).get("units"))
    return values.flatten().rad2deg() if radians or unit.startswith("rad") else values.flatten()


def _refuse_angles(stack: "_Stack", count: int | None, span: float) -> None:
    views, rows, _ = stack.shape
    found = "no angles are given" if count is None else f"there are {count} angles"
    swapped = "; if its rows come first, say so with rows_first or observations.batch_axis=first"
    raise InputError(
        f"{stack.name} has {views} views, and {found}; give angles as a file, a key or a list, or "
        f"angles={views} if they are spread evenly over {span:g}°{swapped * (count == rows)}"
    )


def _text(attribute: Any) -> str:
    return "" if attribute is None else np.ravel(attribute).astype(str)[0].lower()


def _exchange(path: Path | None) -> dict[str, dict[str, Any]]:
    """The attributes of each Data Exchange array that a file has."""
    if path is None or not path.is_file() or not h5py.is_hdf5(path):
        return {}
    with reading(path), h5py.File(path, "r", locking=False) as file:
        return {own: dict(file[own].attrs) for own in (COUNTS, FLAT, DARK, ANGLES) if own in file}


def _opened(
    source: Source, beside: Path | None, name: str, key: str | None = None, vector: bool = False
) -> list[Stored]:
    """An array, a file, the files of a folder, or else a key in the file `beside`."""
    if not isinstance(source, str | Path):
        masked = np.ma.is_masked(source)
        values = np.ma.filled(np.ma.asarray(source, float), np.nan) if masked else source
        return [Stored.of(Path(name), np.asarray(values))]

    def fits(stored: Stored) -> bool:
        return not vector or 1 in stored.shape

    if (path := Path(source).expanduser()).exists():
        return [open_array(file, key, fits) for file in sorted(files_at(path), key=_numbered)]
    keyed = beside and beside.suffix.lower() in (".h5", ".hdf5", ".hdf", ".npz", ".mat")
    if beside is None or not keyed or path.suffix.lower() in READERS:
        raise InputError(f"{name}: there is no file or folder {source}")
    try:
        return [open_array(beside, str(source).strip("/"))]
    except InputError as error:
        raise InputError(f"{name}: there is no file {source}, and {error}") from None


def _numbered(file: Path) -> list[str | int]:
    """A key that puts view_2 before view_10."""
    return [int(own) if n % 2 else own for n, own in enumerate(re.split(r"(\d+)", file.name))]


class _Stack:
    """The frames of one or several files, whose `shape` is (frame, row, detector).

    A lone array of two axes has one row, unless the frames are known to have `height` rows.
    """

    def __init__(self, files: list[Stored], rows_first: bool, height: int = 1) -> None:
        self.files, self.name = files, files[0].path if len(files) == 1 else files[0].path.parent
        if any(own.dtype.kind == "c" or own.lossy for own in files):
            raise InputError(f"{self.name} is complex or compressed with loss; give raw counts")
        if len({(own.shape, own.dtype) for own in files}) > 1:
            raise InputError(f"the files of {self.name} differ in shape or type")
        first = files[0]
        sides = first.shape
        if first.is_picture:
            colour = first.kind == "picture" and sides[1] > 1
            sides = (sides[0] * (1 if colour else sides[1]), *sides[2:])
        # A vector may have been saved as a column.
        sides = sides[:1] if sides[1:] == (1,) else sides
        sides = (len(files), *sides) if len(files) > 1 else sides
        while len(sides) > 2 and 1 in sides[:-1]:
            sides = (*sides[: sides.index(1)], *sides[sides.index(1) + 1 :])
        if len(sides) > 3:
            raise InputError(f"{self.name} has the shape {sides}; expected (angle, row, detector)")
        self.turned = rows_first and len(sides) == 3
        if len(sides) == 2 and height == 1:
            sides = sides[0], 1, sides[1]
        self._sides = (1, 1, 1, *sides)[-3:]
        frames, rows, detectors = self._sides
        self.shape = (rows, frames, detectors) if self.turned else (frames, rows, detectors)

    def read(self, rows: np.ndarray, step: int = 1) -> np.ndarray:
        """(row, frame, detector). Of a large scan, only a little more than that is in memory."""
        index = (rows, slice(None, None, step)) if self.turned else (slice(None, None, step), rows)
        first = self.files[0]
        if first.kind == "array" and len(self.files) == 1 and first.shape == self._sides:
            values = first.read((*index, slice(None)))
        elif len(self.files) == self._sides[0]:
            files = [self.files[number] for number in np.arange(len(self.files))[index[0]]]
            values = np.stack([_values(own).reshape(self._sides[1:])[index[1]] for own in files])
        else:
            check_size(self.name, self._sides)
            values = np.stack([_values(own) for own in self.files]).reshape(self._sides)[index]
        return values if self.turned else values.swapaxes(0, 1)


def _values(stored: Stored) -> np.ndarray:
    if stored.kind != "picture":
        return stored.read()
    if (values := grey(stored.read())).shape[1] > 1:
        raise InputError(f"{stored.path} is in colour; give the detector's raw counts")
    return values


def _frames(
    source: Source, beside: Path | None, name: str, counts: _Stack, rows: np.ndarray
) -> np.ndarray:
    """The flat or dark frames (row, frame, detector) of these `rows` of the `counts`."""
    _, height, detectors = counts.shape
    files = _opened(source, beside, name)
    stack = _Stack(files, counts.turned, height)
    if stack.shape == (1, 1, 1):
        return stack.read(np.arange(1))
    if stack.shape[1:] != (height, detectors):
        raise InputError(
            f"the {name} frames in {stack.name} have {stack.shape[1]} rows of {stack.shape[2]} "
            f"detectors, and the views have {height} of {detectors}"
        )
    return stack.read(rows)
