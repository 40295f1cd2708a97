"""An array in a file, known by its header until it is read."""

import logging
import math
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from latentinv.arrays.geometry import Geometry
from latentinv.errors import InputError
from latentinv.limits import MOST_MEASUREMENTS

MOST_VALUES = 2**29
MOST_ITEMS = 2**24
# How the libraries say that a file ends too early.
TRUNCATED = re.compile(
    r"truncated|greater than file size|(could not|failed to) read \d* ?bytes"
    r"|less than expected|Expected \d+ bytes|buffer is too small",
    re.I,
)


@dataclass(frozen=True)
class Stored:
    """`fetch` takes a NumPy index, with at most one axis picked by a sorted array.

    The `kind` is `picture`, whose shape is (page, channel, height, width); `planes`, a picture
    whose channels may really be frames; `table`, from text; `matlab`; or `array`. `native` says
    that MATLAB or Octave itself wrote the file, and `lossy` that compression changed its values.
    A table may have `names` for its rows, and several `readings`, each under the advice that
    selects it. Where a file labels its pages as planes in depth, each `depth` consecutive pages are
    one volume. Its `geometry` is there if it states one.

    The items of a file are called after it, or after `label` where its name must not be repeated.
    `numbers` are their places in the whole file, if `key` chose a block. A series has the `files`
    that its pages are from.
    """

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    fetch: Callable[[Any], Any]
    kind: str = "array"
    native: bool = False
    lossy: bool = False
    names: tuple[str, ...] = ()
    readings: dict[str, "Stored"] = field(default_factory=dict)
    depth: int | None = None
    geometry: Geometry | None = None
    label: str | None = None
    numbers: tuple[int, ...] = ()
    files: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.dtype.kind not in "biufc":
            raise InputError(f"{self.path} holds values of type {self.dtype}; expected numbers")
        if not math.prod(self.shape):
            raise InputError(f"{self.path} holds an empty array, of shape {self.shape}")

    @classmethod
    def of(cls, path: Path, values: Any, kind: str = "array", **details: Any) -> "Stored":
        """An array, dense or sparse, that is in memory already."""
        if hasattr(values, "tocsr"):
            check_sides(path, values.shape)
            values = values.tocsr()
        return cls(path, tuple(values.shape), values.dtype, _Held(values), kind, **details)

    @property
    def is_picture(self) -> bool:
        return self.kind in ("picture", "planes")

    def item_names(self, count: int) -> list[str]:
        """A name for each of the `count` items that the file was found to hold."""
        name, numbered = self.label or self.path.name, len(self.numbers) == count
        names = [f"{name}[{number}]" for number in (self.numbers if numbered else range(count))]
        names = names if numbered or count > 1 else [name]
        return list(map(SliceName, names, self.files)) if len(self.files) == count else names

    def require_even_planes(self) -> None:
        """Operators on a volume take its planes to be evenly spaced."""
        if not (self.geometry and self.geometry.uneven):
            return
        count = len(self.geometry.origins)
        end = next(n for n in range(2, count + 1) if self.geometry.of_planes(range(n)).uneven) - 1
        raise InputError(
            f"{self.path} has unevenly spaced slices, which are no volume; read them as images, or "
            f"give an even block, such as its first {end} slices, as in key=0:{end}"
        )

    def read(self, index: Any = ..., sparse: bool = False) -> Any:
        """The values. A sparse matrix is made dense, unless `sparse` allows it."""
        kept = sparse and isinstance(self.fetch, _Held)
        if index is ... and not kept:
            check_size(self.path, self.shape)
        with reading(self.path):
            values = self.fetch(index)
        return values.toarray() if hasattr(values, "toarray") and not sparse else values


class SliceName(str):
    """The name of a slice in a series, which pairs with other files by that of its own `file`.

    Scanners put patients' names and UIDs into file names, so results never show those.
    """

    file: str

    def __new__(cls, name: str, file: str = "") -> "SliceName":
        made = super().__new__(cls, name)
        made.file = file
        return made


def by_page(count: int, read: Callable[[list[int]], np.ndarray]) -> Callable[[Any], np.ndarray]:
    """A `fetch` that asks `read` only for the pages that it needs, of `count` on the first axis."""

    def fetch(index: Any) -> np.ndarray:
        pages, *others = (slice(None),) if index is ... else np.index_exp[index]
        wanted = np.arange(count)[pages]
        values = read(np.atleast_1d(wanted).tolist())
        return values[(slice(None) if wanted.ndim else 0, *others)]

    return fetch


def native(values: np.ndarray) -> np.ndarray:
    """A copy in this machine's byte order, which is the only one that torch takes."""
    return np.array(values, dtype=values.dtype.newbyteorder("="), order="C")


@contextmanager
def silenced(library: str) -> Iterator[None]:
    """Hold back a library's remarks on a header. They quote its values, which may be private."""
    logger = logging.getLogger(library)
    level = logger.level
    logger.setLevel(logging.CRITICAL + 1)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


@dataclass(frozen=True)
class _Held:
    values: Any

    def __call__(self, index: Any) -> Any:
        return self.values if index is ... else self.values[index]


def check_size(path: Path, shape: tuple[int, ...], most: int = MOST_VALUES) -> None:
    if math.prod(shape) > most:
        raise InputError(
            f"{path} holds an array {tuple(shape)}, and at most {most:,} values are read"
        )


def check_count(path: Path, count: int) -> None:
    if count > MOST_ITEMS:
        raise InputError(f"{path} holds {count:,} items, and at most {MOST_ITEMS:,} are read")


def check_sides(path: Path, shape: tuple[int, ...]) -> None:
    """A small file can declare a sparse matrix whose row pointers alone would fill the memory."""
    if max(shape) > MOST_MEASUREMENTS:
        raise InputError(
            f"{path} holds a sparse matrix {tuple(shape)}, and at most {MOST_MEASUREMENTS:,} rows "
            "and columns are supported"
        )


def chosen(path: Path, shapes: dict[str, tuple[int, ...]], key: str | None) -> str:
    """The array that `key` names, or the only one. Single numbers beside it do not count."""
    arrays = [name for name, shape in shapes.items() if math.prod(shape) > 1] or list(shapes)
    if key in shapes:
        return str(key)
    if key is None and len(arrays) == 1:
        return arrays[0]
    if not arrays:
        raise InputError(f"{path} holds no array of numbers")
    listed = ", ".join(f"{name} {tuple(shapes[name])}" for name in arrays[:12])
    wanted = "choose one with key" if key is None else f"none is named {key!r}"
    raise InputError(f"{path} holds the arrays {listed}; {wanted}")


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Name the file in whatever a library raises on it. Each has its own errors for damage."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.filename and error.strerror:
            raise InputError(f"{path}: {error.strerror}") from None
        reason = " ".join(str(error).split()) or type(error).__name__
        short = isinstance(error, EOFError) or TRUNCATED.search(reason)
        suffix = path.suffix if isinstance(path, Path) else ""
        kind = suffix if re.fullmatch(r"\.[A-Za-z]\w*", suffix) else "DICOM"
        fault = "is cut short" if short else f"cannot be read as a {kind} file of numbers"
        raise InputError(f"{path} {fault}: {reason}") from None
