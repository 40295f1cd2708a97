"""Opening users' files. The extension names the format, except that DICOM needs none."""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from latentinv.data.formats.blocks import block_of, split_key
from latentinv.data.formats.stored import Stored, reading
from latentinv.errors import InputError

DICOM, FITS = "dicom.open_dicom", "fits.open_fits"
PICTURES = ("pictures", "dicom", "nifti", "mrc", "fits")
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
        DICOM: ".dcm .dicom .ima",
        "nifti.open_nifti": ".nii .nii.gz",
        "mrc.open_mrc": ".mrc .mrcs .map .ccp4 .rec .st .ali .mrc.gz .map.gz",
        FITS: ".fits .fit .fts .fits.gz .fit.gz .fits.fz .fz",
    }.items()
    for suffix in suffixes.split()
}


def suffix_of(name: str) -> str:
    """The extension of a format that a file's name ends in, such as `.nii.gz`, or else nothing."""
    return max((own for own in READERS if name.lower().endswith(own)), key=len, default="")


def stem_of(name: str) -> str:
    """A file's name without the extension of its format."""
    return name[: len(name) - len(suffix_of(name))]


def reader_of(path: Path) -> str | None:
    """Scanners often write DICOM with no extension, and it has its mark after 128 bytes."""
    if suffix := suffix_of(path.name):
        return READERS[suffix]
    with reading(path), path.open("rb") as file:
        return DICOM if file.read(132)[128:] == b"DICM" else None


def holds_pictures(path: Path) -> bool:
    """Whether its format has rows and columns of pixels, as against tables and plain arrays."""
    return path.is_dir() or str(reader_of(path)).partition(".")[0] in PICTURES


def require_astropy(subject: str) -> None:
    if find_spec("astropy") is None:
        raise InputError(f"{subject} needs the extra fits: pip install 'latentinv[fits]'")


def open_array(
    path: str | Path, key: str | None = None, fits: Callable[[Stored], bool] = lambda _: True
) -> Stored:
    """The array in a file or in a folder of DICOM files, or the one that `key` names there.

    A `key` such as `10:20` or `images[10:20]` takes only that block of slices.
    Where a table can be read in several ways, `fits` must accept at most one of them.
    """
    path = Path(path).expanduser()
    if (name := DICOM if path.is_dir() else reader_of(path)) is None:
        raise InputError(f"{path}: expected a file that ends in one of {', '.join(READERS)}")
    if name == FITS:
        require_astropy(str(path))
    module, function = name.split(".")
    reader = getattr(import_module(f"{__name__}.{module}"), function)
    array, block = (key, None) if module == "text" else split_key(key)
    with reading(path):
        if block and module == "hdf5":
            # An array may be named after a time of day.
            with suppress(InputError):
                return reader(path, key)
        stored = reader(path, array)
    if block:
        return block_of(stored, block)
    fitting = {advice: own for advice, own in stored.readings.items() if fits(own)}
    if len(fitting) > 1:
        raise InputError(
            f"{path} is ambiguous, since a row or column at its edge could be data, or a header, "
            f"an index or a time axis; give {', or '.join(fitting)}"
        )
    return next(iter(fitting.values()), stored)
