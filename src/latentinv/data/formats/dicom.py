"""A DICOM file, or a folder of them, as one series in slice order.

Nothing that could identify a patient leaves this module: not even the files' names.
"""

import sys
from collections import defaultdict
from functools import cache
from itertools import groupby
from pathlib import Path

import numpy as np

from latentinv.arrays.geometry import FLIP_DICOM, Geometry, rows_of
from latentinv.data.formats import DICOM, reader_of
from latentinv.data.formats.dicom_frames import AIR, Frame, frames_in, values_of
from latentinv.data.formats.stored import Stored, by_page
from latentinv.data.formats.visible import visible_files
from latentinv.errors import InputError

# Positions closer than this many millimetres, and direction cosines as close, differ by rounding.
ROUNDING = 1e-3


def open_dicom(path: Path, key: str | None) -> Stored:
    """`key` is the number of a series, if there are several. A DICOMDIR stands for its folder."""
    folder = path if path.is_dir() else path.parent if path.name.upper() == "DICOMDIR" else None
    files = [own for own in visible_files(folder) if reader_of(own) == DICOM] if folder else [path]
    every = _series([frame for file in files for frame in frames_in(file, folder)])
    name = _chosen(path, every, key)
    frames, depth = _in_order(every[name])
    dtype = np.result_type(*{own.dtype for own in frames})

    def read(pages: list[int]) -> np.ndarray:
        values = np.empty((len(pages), *frames[0].shape), dtype)
        wanted = sorted(enumerate(frames[page] for page in pages), key=lambda own: own[1].file)
        for _, group in groupby(wanted, lambda own: own[1].file):
            rows, of_file = zip(*group, strict=True)
            values[list(rows)] = list(values_of(list(of_file), folder))
        return values

    if frames[0].in_hounsfield_units:
        _say_once(f"CT is read in Hounsfield units, and any padding around it as air, {AIR}.")
    return Stored(
        path,
        (len(frames), *frames[0].shape),
        dtype,
        by_page(len(frames), read),
        "picture",
        lossy=any(own.lossy for own in frames),
        depth=depth,
        geometry=_geometry(frames, depth),
        label=f"series{name}",
        files=tuple(own.file.name for own in frames),
    )


def separate_parts(files: list[Path]) -> list[Path]:
    """The folders of DICOM `files` that are each to be opened as a series, with their subfolders.

    Where a folder's files are series in themselves, and make no one stack, those files are listed.
    """
    folders, outermost, parts = {path.parent for path in files}, defaultdict(list), []
    for path in files:
        outermost[next(own for own in reversed(path.parents) if own in folders)].append(path)
    for folder, within in outermost.items():
        frames = [frame for path in within for frame in frames_in(path, folder)]
        images = sorted({own.file for own in frames if not own.localiser})
        separate = len({own.series for own in frames}) == len({own.file for own in frames})
        if images:
            parts += images if separate and len(_series(frames)) > 1 else [folder]
    return parts or list(outermost)


@cache
def _say_once(line: str) -> None:
    print(line, file=sys.stderr)


def _series(frames: list[Frame]) -> dict[str, list[Frame]]:
    """The frames of each series, under its number. Where numbers repeat, they are 2a, 2b and so on.

    A localiser, or an image of another size, counts as a series of its own. Images that each have
    their own series, as in many anonymised collections, are taken together.
    """
    lone = len({own.series for own in frames}) == len(frames)
    groups = defaultdict(list)
    for own in frames:
        groups["" if lone else own.series, own.shape, own.localiser, own.modality].append(own)
    numbered = defaultdict(list)
    for group in groups.values():
        numbered[1 if group[0].series_number is None else group[0].series_number].append(group)
    return {
        f"{number}{_letters(place) if len(same) > 1 else ''}": group
        for number, same in sorted(numbered.items())
        for place, group in enumerate(same)
    }


def _letters(place: int) -> str:
    return "z" * (place // 26) + chr(ord("a") + place % 26)


def _chosen(path: Path, every: dict[str, list[Frame]], key: str | None) -> str:
    """The series that `key` names, or the only one beside localisers."""
    if not every:
        raise InputError(f"{path} holds no DICOM image")
    main = [name for name, frames in every.items() if not frames[0].localiser] or list(every)
    if key in every:
        return str(key)
    if key is None and len(main) == 1:
        if len(every) > 1:
            _say_once(f"Reading DICOM series {main[0]}, and leaving out the localiser beside it.")
        return main[0]
    listed = ", ".join(
        f"{name} ({len(own)} {own[0].modality} of {own[0].shape[1]} x {own[0].shape[2]})"
        for name, own in list(every.items())[:12]
    )
    wanted = f"choose one as in key={main[0]}" if key is None else f"none is named {key!r}"
    raise InputError(f"{path} holds the DICOM series {listed}; {wanted}")


def _in_order(frames: list[Frame]) -> tuple[list[Frame], int | None]:
    """The frames in rising order along their normal, and how many of them make a volume.

    Where each position occurs several times, as in a dynamic or multi-echo series, one volume
    follows another. Frames that are not parallel keep the order in which they were acquired.
    """
    if len({own.study for own in frames}) > 1 and len({own.series for own in frames}) > 1:
        return frames, None
    frames = sorted(frames, key=lambda own: own.moment)
    if not _are_parallel(frames):
        return frames, None
    directions = np.reshape(frames[0].orientation or (), (2, 3))
    heights = np.array([own.position for own in frames]) @ np.cross(*directions)
    rising = heights.argsort(kind="stable")
    cuts = np.flatnonzero(np.diff(heights[rising]) > ROUNDING) + 1
    levels = [np.sort(own) for own in np.split(rising, cuts)]
    if len({len(own) for own in levels}) > 1:
        return [frames[place] for place in np.concatenate(levels)], None
    ordered = [frames[place] for place in np.transpose(levels).ravel()]
    return ordered, len(levels) if len(levels) > 1 else None


def _are_parallel(frames: list[Frame]) -> bool:
    return all(own.orientation for own in frames) and _agree([own.orientation for own in frames])


def _agree(rows: list) -> bool:
    return bool(np.ptp(np.array(rows, float), axis=0).max() <= ROUNDING)


def _geometry(frames: list[Frame], depth: int | None) -> Geometry | None:
    """As much as holds for every volume of the series. See part 3, C.7.6.2.1.1."""
    sizes = np.array([own.spacing[1:] for own in frames], float)
    if not np.allclose(sizes, sizes[0], rtol=ROUNDING, atol=0):
        return None
    first, flat = frames[0], Geometry.stated((None, *sizes[0]), "mm")
    if flat is None or not _are_parallel(frames):
        return flat
    origins = np.reshape([own.position for own in frames], (-1, depth or 1, 3)) * FLIP_DICOM
    along, down = np.reshape(first.orientation or (), (2, 3)) * FLIP_DICOM
    if not _agree(list(origins)) or not np.cross(along, down).any():
        return flat
    # A lone slice has no neighbour to measure from, so it keeps the step that it states.
    step = first.spacing[0] or None
    affine = np.eye(4)
    affine[:3, :3] = np.transpose([np.cross(along, down), down, along]) * [step or 1, *sizes[0]]
    placed = Geometry((step, *flat.spacing[1:]), "mm", rows_of(affine))
    return placed.with_origins(origins[0])
