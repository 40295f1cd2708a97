"""HDF5 files, which include MATLAB's version 7.3."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from latentinv.data.formats.stored import Stored, check_size, chosen
from latentinv.errors import InputError

MATLAB_NUMBERS = re.compile(rb"double|single|logical|u?int\d+")


def open_hdf5(path: Path, key: str | None, matlab: bool = False) -> Stored:
    """MATLAB writes the axes in reverse. They come back as it shows them."""
    kind, key = "matlab" if matlab else "array", key and (key.replace(".", "/") if matlab else key)
    with h5py.File(path, "r", locking=False) as file:
        name = key or ""
        if (shape := _shape(file.get(name) if name else None, matlab)) is None:
            shapes = dict(_arrays(path, file, "", {file.id}, matlab))
            shape = shapes[name := chosen(path, shapes, key)]
        item = file[name]
        if item.attrs.get("scale_factor", 1) != 1 or item.attrs.get("add_offset", 0) != 0:
            raise InputError(
                f"{path}: {name} has a calibration in scale_factor or add_offset, which is not "
                "applied here; save its true values"
            )
        if isinstance(item, h5py.Dataset):
            dtype = _values(np.empty(0, item.dtype), item).dtype
            return Stored(path, shape, dtype, partial(_fetch, path, name, matlab), kind, matlab)
        from scipy.sparse import csc_array

        for part in item.values():
            check_size(path, part.shape)
        # A sparse matrix of zeros has only its column pointers.
        data, rows, starts = (np.asarray(item.get(part, [])) for part in ("data", "ir", "jc"))
        parts = _values(data, item), rows.astype(int), starts.astype(int)
        return Stored.of(path, csc_array(parts, shape), kind, native=matlab)


def _arrays(
    path: Path, group: h5py.Group, prefix: str, seen: set[Any], matlab: bool
) -> Iterator[tuple[str, tuple[int, ...]]]:
    """The name and shape of each array under a group: once, however many links lead to it."""
    for name, item in group.items():
        if item is None:
            raise InputError(f"{path}: the link {prefix}{name} leads nowhere; mend it, or give key")
        if item.id not in seen and not (matlab and name.startswith("#")):
            seen.add(item.id)
            if (shape := _shape(item, matlab)) is not None:
                yield prefix + name, shape
            elif isinstance(item, h5py.Group):
                yield from _arrays(path, item, f"{prefix}{name}/", seen, matlab)


def _shape(item: Any, matlab: bool) -> tuple[int, ...] | None:
    """None for anything but an array of numbers."""
    if isinstance(item, h5py.Group) and "MATLAB_sparse" in item.attrs:
        return int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1
    if not isinstance(item, h5py.Dataset) or item.shape is None:
        return None
    numbers = item.dtype.kind in "biufc" or item.dtype.names == ("real", "imag")
    if not (numbers and MATLAB_NUMBERS.fullmatch(_matlab_class(item))):
        return None
    # In place of an empty array, MATLAB stores its size.
    return (0, 0) if item.attrs.get("MATLAB_empty") else item.shape[:: -1 if matlab else 1]


def _matlab_class(item: Any) -> bytes:
    return bytes(np.bytes_(item.attrs.get("MATLAB_class", "double")))


def _values(stored: np.ndarray, item: Any) -> np.ndarray:
    if stored.dtype.names:
        return stored["real"] + 1j * stored["imag"]
    return stored.astype(bool) if _matlab_class(item) == b"logical" else stored


def _fetch(path: Path, name: str, reverse: bool, index: Any) -> np.ndarray:
    with h5py.File(path, "r", locking=False) as file:
        item = file[name]
        values = _values(
            np.asarray(item[index[::-1] if reverse and index is not ... else index]), item
        )
    return values.T if reverse else values
