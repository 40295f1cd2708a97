"""Opening users' files. The extension names the format."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from latentinv.data.formats.stored import Stored, reading
from latentinv.errors import InputError

# Readers load on first use, since most of their libraries are slow to import.
READERS = {
    suffix: reader
    for reader, suffixes in {
        "pictures.open_picture": ".png .jpg .jpeg .jpe .jfif .mpo .bmp .gif .webp",
        "pictures.open_tiff": ".tif .tiff",
        "npy.open_npy": ".npy",
        "npy.open_npz": ".npz",
        "matlab.open_mat": ".mat",
        "matlab.open_market": ".mtx",
        "hdf5.open_hdf5": ".h5 .hdf5 .hdf",
        "text.open_text": ".csv .tsv .txt .dat .asc",
    }.items()
    for suffix in suffixes.split()
}


def open_array(
    path: str | Path, key: str | None = None, fits: Callable[[Stored], bool] = lambda _: True
) -> Stored:
    """The array in a file, or the one that `key` names there.

    Where a table can be read in several ways, `fits` must accept at most one of them.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() not in READERS:
        raise InputError(f"{path}: expected a file that ends in one of {', '.join(READERS)}")
    module, function = READERS[path.suffix.lower()].split(".")
    reader = getattr(import_module(f"{__name__}.{module}"), function)
    with reading(path):
        stored = reader(path, key)
    fitting = {advice: own for advice, own in stored.readings.items() if fits(own)}
    if len(fitting) > 1:
        raise InputError(
            f"{path} is ambiguous, since a row or column at its edge could be data, or a header, "
            f"an index or a time axis; give {', or '.join(fitting)}"
        )
    return next(iter(fitting.values()), stored)
