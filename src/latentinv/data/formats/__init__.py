"""Opening users' files. The extension names the format."""

import sys
from importlib import import_module
from pathlib import Path

from latentinv.data.formats.stored import Stored, reading
from latentinv.errors import InputError

# Readers load on first use, since most of their libraries are slow to import.
READERS = {
    suffix: reader
    for reader, suffixes in {
        "pictures.open_picture": ".png .jpg .jpeg .bmp",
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


def open_array(path: str | Path, key: str | None = None) -> Stored:
    """The array in a file, or the one that `key` names there."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in READERS:
        raise InputError(f"{path}: expected a file that ends in one of {', '.join(READERS)}")
    module, function = READERS[path.suffix.lower()].split(".")
    reader = getattr(import_module(f"{__name__}.{module}"), function)
    with reading(path):
        return reader(path, key)


def listed(folder: Path, nested: bool) -> list[Path]:
    """A folder's files in name order: those of its commonest kind, and no hidden ones."""
    kinds: dict[str, list[Path]] = {}
    for path in sorted(folder.rglob("*") if nested else folder.iterdir()):
        hidden = any(part.startswith((".", "__", "~$")) for part in path.relative_to(folder).parts)
        reader = READERS.get(suffix := path.suffix.lower())
        if (
            reader
            and not hidden
            and path.stem.lower() not in ("readme", "license")
            and path.is_file()
        ):
            kinds.setdefault("pictures" if reader.startswith("pictures") else suffix, []).append(
                path
            )
    if not kinds:
        raise InputError(
            f"the folder {folder} has no file that ends in one of {', '.join(READERS)}"
        )
    # Beside as many files of another kind, text files are notes.
    if 0 < len(kinds.get(".txt", [])) <= sum(map(len, kinds.values())) / 2:
        del kinds[".txt"]
    most, *others = sorted(kinds.values(), key=len, reverse=True)
    if others and len(others[0]) >= max(len(most) / 2, min(len(most), 2)):
        raise InputError(
            f"the folder {folder} mixes files like {most[0].name} and {others[0][0].name}"
        )
    if others:
        left = [path.name for kind in others for path in kind]
        print(
            f"{folder}: leaving out {', '.join(left[:3])}{' and more' * (len(left) > 3)}",
            file=sys.stderr,
        )
    return most
