"""MATLAB's files, and Matrix Market's."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import io, sparse

from latentinv.data.formats.hdf5 import open_hdf5
from latentinv.data.formats.stored import Stored, check_size, chosen

TYPES = {"double": np.float64, "single": np.float32, "logical": np.bool_}
OTHERS = ("struct", "cell", "char", "opaque", "object", "function")


def open_mat(path: Path, key: str | None) -> Stored:
    """`key` reaches into a struct as `name.field`."""
    with path.open("rb") as file:
        if (version := io.matlab.matfile_version(file)[0]) == 2:
            return open_hdf5(path, key, matlab=True)
        # SciPy cannot list a whole file that has an object, such as a string, which it calls None.
        parts = io.matlab.varmats_from_mat(file) if version else [("all", file)]
        listed = {
            name: (shape, kind, part)
            for label, part in parts
            if label not in ("None", "")
            for name, shape, kind in io.whosmat(part)
        }
        shapes = {name: shape for name, (shape, kind, _) in listed.items() if kind not in OTHERS}
        fields = {
            field: value
            for name, (_, kind, part) in listed.items()
            if kind == "struct" and key not in shapes
            for field, value in _fields(name, io.loadmat(part)[name])
        }
        name = chosen(path, shapes | {name: own.shape for name, own in fields.items()}, key)
        # SciPy gives a field no class, so its values are taken to be MATLAB's usual doubles.
        shape, kind, part = listed.get(name, ((), "double", file))
        if kind not in ("sparse", "logical"):
            check_size(path, shape)
        loaded = io.loadmat(part, variable_names=[name])
    values = fields[name] if name in fields else loaded[name]
    # MATLAB stores whole doubles as small integers, which must not pass for 8-bit images.
    if values.dtype.kind in "iu":
        values = values.astype(TYPES.get(kind, values.dtype))
    native = not any(mark in loaded.get("__header__", b"") for mark in (b": posix", b": nt"))
    return Stored.of(path, values, "matlab", native=native)


def _fields(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if sparse.issparse(value) or (isinstance(value, np.ndarray) and value.dtype.kind in "biufc"):
        yield name, value
    elif type(value) is np.ndarray and value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _fields(f"{name}.{field}", value[field].item())


def open_market(path: Path, key: str | None) -> Stored:
    check_size(path, io.mminfo(path)[2:3])
    return Stored.of(path, io.mmread(path))
