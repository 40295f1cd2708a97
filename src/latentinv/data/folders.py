"""Which of a folder's files are its data."""

import re
import sys
from collections import defaultdict
from pathlib import Path

from latentinv.data.formats import DICOM, PICTURES, READERS, reader_of, suffix_of
from latentinv.data.formats.visible import COUNTER, visible_files
from latentinv.errors import InputError

DOCUMENT = re.compile(
    r"(readme|licen[cs]e)(\.txt)?|.*\.(md|rst|pdf|html|json|ya?ml|toml|xml|ini|log|py|ipynb|m|sh)",
    re.IGNORECASE,
)


def listed(folder: Path, nested: bool) -> list[Path]:
    """A folder's data files in name order, with those of its subfolders if `nested`.

    They must be of one kind. Any other file that is not hidden is named: in a line on standard
    error if it only describes the data, and otherwise in a refusal.

    DICOM files are only read together, so the folder stands for them. If `nested`, each subfolder
    that has any stands for its own.
    """
    paths = visible_files(folder)
    # A scanner's disc has a viewer and its files beside the images.
    if any(path.name.upper() == "DICOMDIR" and path.parent == folder for path in paths):
        return [folder]
    kinds: dict[str, list[Path]] = defaultdict(list)
    left_out = []
    for path in paths:
        place = path.relative_to(folder)
        if DOCUMENT.fullmatch(path.name):
            left_out.append(path)
        elif (reader := reader_of(path)) == DICOM:
            kinds[DICOM].append(path)
        elif len(place.parts) > 1 and not nested:
            raise InputError(f"the folder {folder} has {place} in a subfolder; move it up or out")
        elif reader is None:
            raise InputError(
                f"the folder {folder} has {place}, whose format is not read; move it out, or "
                f"convert it to one of {', '.join(READERS)}"
            )
        else:
            kinds[_kind(reader, path)].append(path)
    if not kinds:
        raise InputError(
            f"the folder {folder} has no file that ends in one of {', '.join(READERS)}"
        )
    data = [files for kind, files in kinds.items() if not _only_describes(kind, kinds)]
    files, *others = data or kinds.values()
    if clash := (files[0], others[0][0]) if others else _preview_of_tiff(files):
        one, other = (
            own.name if DICOM not in kinds or COUNTER.fullmatch(own.name) else f"*{_ending(own)}"
            for own in clash
        )
        raise InputError(
            f"the folder {folder} mixes files like {one} and {other}; keep only the data in it"
        )
    if left_out := left_out + [path for own in kinds.values() if own is not files for path in own]:
        names = ", ".join(path.name for path in left_out[:5])
        more = f" and {len(left_out) - 5} more" if len(left_out) > 5 else ""
        if DICOM in kinds:
            names, more = f"the files that are not DICOM ({len(left_out)})", ""
        print(f"{folder}: leaving out {names}{more}", file=sys.stderr)
    if files is not kinds.get(DICOM):
        return files
    from latentinv.data.formats.dicom import separate_parts

    return separate_parts(files) if nested else [folder]


def _kind(reader: str, path: Path) -> str:
    """Files of one kind may be read together. A format has one kind, compressed or not."""
    module = reader.partition(".")[0]
    return module if module in PICTURES else suffix_of(path.name)


def _ending(path: Path) -> str:
    return suffix_of(path.name) or " (DICOM)"


def _only_describes(kind: str, kinds: dict[str, list[Path]]) -> bool:
    """Whether the files of one kind are a few plots, or notes in words, beside the other files."""
    files = kinds[kind]
    others = sum(map(len, kinds.values())) - len(files)
    # Pictures may be previews, so it takes many more of them to outweigh files of another kind.
    if len(files) > (others / 2 if "pictures" in kinds else others):
        return False
    if kind == "pictures":
        return not any(map(_is_tiff, files))
    return READERS.get(kind, "").startswith("text") and all(map(_is_in_words, files))


def _is_in_words(path: Path) -> bool:
    """Whether none of the last lines of a text file is only numbers."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 2**16, 0))
        lines = file.read().lower().replace(b"nan", b"0").splitlines()
    return not any(re.search(rb"\d", line) and not re.search(rb"[a-df-z]", line) for line in lines)


def _is_tiff(path: Path) -> bool:
    return path.suffix.lower() in (".tif", ".tiff")


def _preview_of_tiff(files: list[Path]) -> tuple[Path, Path] | None:
    """A TIFF file and another picture that is named after it, if there are any."""
    tiffs = {path.stem: path for path in files if _is_tiff(path)}
    for path in files:
        stem = re.sub(r"[ ._-]?(preview|thumb(nail)?|tiff?$)[ ._-]?", "", path.stem)
        if not _is_tiff(path) and stem in tiffs:
            return tiffs[stem], path
    return None
