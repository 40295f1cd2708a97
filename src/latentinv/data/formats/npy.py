"""NumPy's files, and SciPy's sparse matrices in them. Nothing is unpickled."""

import shutil
import tempfile
import weakref
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from latentinv.data.formats.stored import Stored, check_size, chosen

MAPPED_ROWS = 64


def open_npy(path: Path, key: str | None) -> Stored:
    mapped = np.lib.format.open_memmap(path, "r")
    return Stored(path, mapped.shape, mapped.dtype, partial(_from_npy, path))


def _from_npy(path: Path, index: Any) -> np.ndarray:
    """Mapped pages count as the process's memory, so each mapping serves only a few rows."""
    if index is not ... and isinstance(rows := index[0], np.ndarray) and len(rows) > MAPPED_ROWS:
        parts = np.split(rows, range(MAPPED_ROWS, len(rows), MAPPED_ROWS))
        return np.concatenate([_from_npy(path, (part, *index[1:])) for part in parts])
    return np.array(np.lib.format.open_memmap(path, "r")[index])


def open_npz(path: Path, key: str | None) -> Stored:
    with zipfile.ZipFile(path) as archive:
        headers = {
            name[:-4]: _header(archive, name)
            for name in archive.namelist()
            if name.endswith(".npy")
        }
    if key is None and {"format", "shape", "data"} <= set(headers):
        from scipy.sparse import load_npz

        for shape, _ in headers.values():
            check_size(path, shape)
        return Stored.of(path, load_npz(path))
    numeric = {name: shape for name, (shape, dtype) in headers.items() if dtype.kind in "biufc"}
    name = chosen(path, numeric, key)
    return Stored(path, *headers[name], _Member(path, f"{name}.npy"))


def _header(archive: zipfile.ZipFile, name: str) -> tuple[tuple[int, ...], np.dtype]:
    with archive.open(name) as file:
        old = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(file)
    return shape, dtype


class _Member:
    """An array in an archive. To read parts of it, it is unpacked once to a temporary file."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        self.unpacked: Path | None = None

    def __call__(self, index: Any) -> np.ndarray:
        if self.unpacked is None:
            with zipfile.ZipFile(self.path) as archive, archive.open(self.name) as file:
                if index is ...:
                    return np.lib.format.read_array(file, allow_pickle=False)
                with tempfile.NamedTemporaryFile(suffix=".npy", delete=False) as copy:
                    weakref.finalize(self, Path(copy.name).unlink)
                    shutil.copyfileobj(file, copy)
                self.unpacked = Path(copy.name)
        return _from_npy(self.unpacked, index)
