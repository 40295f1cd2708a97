"""Which images go into which file, and under what name."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from latentinv.arrays.geometry import Geometry, Place, even_step
from latentinv.data.formats import stem_of, suffix_of
from latentinv.results.export.writers import write_fits, write_mrc, write_nifti, write_tiff

# These hold one channel on an even grid.
GRIDS = {
    "nifti": (write_nifti, ".nii.gz"),
    "mrc": (write_mrc, ".mrc"),
    "fits": (write_fits, ".fits"),
}
PLACED = frozenset({"tiff", "dicom", *GRIDS})


def write_images(
    estimates: dict[str, list[np.ndarray]],
    names: Sequence[str],
    places: Sequence[Place | None],
    formats: Sequence[str],
    folder: Path,
) -> None:
    """Each estimate has an image (channel, height, width) or a volume for each of `names`.

    A TIFF file holds one of them. The other formats put the slices of a volume together again,
    and have a file for each channel.
    """
    places = places or [None] * len(names)
    singles, stacks = [[index] for index in range(len(names))], _stacks(places)
    even = [
        part
        for stack in stacks
        for part in ([stack] if _is_even(stack, places) else ([index] for index in stack))
    ]

    def files(groups: list[list[int]]) -> Iterator[tuple[str, str, np.ndarray, list[int]]]:
        for stem, group in zip(_stems(names, groups), groups, strict=True):
            for estimate, images in estimates.items():
                own = [images[index] for index in group]
                yield stem, estimate, np.stack(own, 1) if len(own) > 1 else own[0], group

    for stem, estimate, image, group in files(singles) if "tiff" in formats else ():
        write_tiff(folder / "tiff" / f"{stem}_{estimate}.tif", image, _geometry(group, places))
    for name in (own for own in GRIDS if own in formats):
        write, suffix = GRIDS[name]
        for stem, estimate, image, group in files(even):
            for tag, channel in _channels(image):
                path = folder / name / f"{stem}{tag}_{estimate}{suffix}"
                write(path, channel, _geometry(group, places))
    if "dicom" in formats:
        from latentinv.results.export.dicom import Study

        studies: dict[int, Study] = {}
        for stem, estimate, image, group in files(stacks):
            study = studies.setdefault(group[0], Study())
            for tag, channel in _channels(image):
                path = folder / "dicom" / f"{stem}{tag}_{estimate}"
                study.write(path, channel, _geometry(group, places), f"{estimate}{tag}")


def _channels(image: np.ndarray) -> list[tuple[str, np.ndarray]]:
    return [(f"_c{n}" if len(image) > 1 else "", channel) for n, channel in enumerate(image)]


def _stacks(places: Sequence[Place | None]) -> list[list[int]]:
    """The observations in runs, each of which rises through the slices of one volume."""
    stacks: list[list[int]] = []
    for index, (before, own) in enumerate(zip([None, *places], places, strict=False)):
        if before and own and before.volume == own.volume and before.planes[-1] < own.planes[0]:
            stacks[-1].append(index)
        else:
            stacks.append([index])
    return stacks


def _planes(group: list[int], places: Sequence[Place | None]) -> list[int]:
    return [plane for index in group if (own := places[index]) for plane in own.planes]


def _geometry(group: list[int], places: Sequence[Place | None]) -> Geometry | None:
    first = places[group[0]]
    return first.geometry.of_planes(_planes(group, places)) if first and first.geometry else None


def _is_even(stack: list[int], places: Sequence[Place | None]) -> bool:
    geometry = _geometry(stack, places)
    if geometry and geometry.affine:
        return not geometry.uneven
    return even_step(_planes(stack, places)) is not None


def _stems(names: Sequence[str], groups: list[list[int]]) -> list[str]:
    """The name of each group's first file, without its extension, made distinct where need be.

    The number of the first item is kept, unless the group has all those of its file that were used.
    """
    split = [name.rpartition("[") if name.endswith("]") else (name, "", "") for name in names]
    items, stems = Counter(file for file, _, _ in split), []
    for group in groups:
        file, _, number = split[group[0]]
        whole = not number or items[file] == len(group) > 1
        stem = Path(stem_of(file)).name if suffix_of(file) else Path(file).stem
        stems.append(stem if whole else f"{stem}_{number[:-1]}")
    counts = Counter(stem.casefold() for stem in stems)
    return [
        stem if counts[stem.casefold()] == 1 else f"{stem}_{group[0]}"
        for stem, group in zip(stems, groups, strict=True)
    ]
