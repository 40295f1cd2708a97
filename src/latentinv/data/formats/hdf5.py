"""HDF5 files, which include MATLAB's version 7.3."""

from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from latentinv.data.formats.stored import Stored, check_size, chosen

NOT_NUMBERS = (b"char", b"cell", b"string")


def open_hdf5(path: Path, key: str | None, matlab: bool = False) -> Stored:
    """MATLAB writes the axes in reverse. They come back as it shows them."""
    shapes: dict[str, tuple[int, ...]] = {}

    def note(name: str, item: Any) -> None:
        if "MATLAB_sparse" in item.attrs:
            shapes[name] = int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1
        elif (
            isinstance(item, h5py.Dataset)
            and _dtype(item).kind in "biufc"
            and item.shape is not None
        ):
            hidden = name.startswith("#") or "MATLAB_sparse" in item.parent.attrs
            if not hidden and item.attrs.get("MATLAB_class") not in NOT_NUMBERS:
                shapes[name] = item.shape[::-1] if matlab else item.shape

    with h5py.File(path, "r", locking=False) as file:
        file.visititems(note)
        name = chosen(path, shapes, key and (key.replace(".", "/") if matlab else key).strip("/"))
        item, kind = file[name], "matlab" if matlab else "array"
        if isinstance(item, h5py.Dataset):
            fetch = partial(_fetch, path, name, matlab)
            return Stored(path, shapes[name], _dtype(item), fetch, kind, matlab)
        from scipy.sparse import csc_array

        check_size(path, item["data"].shape)
        parts = tuple(item[part][...] for part in ("data", "ir", "jc"))
        return Stored.of(path, csc_array(parts, shapes[name]), kind, matlab)


def _dtype(item: h5py.Dataset) -> np.dtype:
    if item.attrs.get("MATLAB_class") == b"logical":
        return np.dtype(bool)
    return np.dtype(complex) if item.dtype.names == ("real", "imag") else item.dtype


def _fetch(path: Path, name: str, reverse: bool, index: Any) -> np.ndarray:
    with h5py.File(path, "r", locking=False) as file:
        values = np.asarray(file[name][index[::-1] if reverse and index is not ... else index])
        values = values["real"] + 1j * values["imag"] if values.dtype.names else values
        values = values.astype(_dtype(file[name]), copy=False)
    return values.T if reverse else values
