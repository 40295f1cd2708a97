"""Matching true images, masks and noise levels with the measurements that they belong to."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import torch
from torch import Tensor

from latentinv.data.formats import stem_of
from latentinv.errors import InputError


def paired(measured: Sequence[str], others: Sequence[str], what: str) -> Tensor:
    """For each measurement's name, the place of its partner in `others`, which are `what`.

    A name is a file's, with `[n]` after it for one of several in a file. Names pair without their
    extensions, or else without the start and the end that all on their side share. Only where one
    side is a single array, whose items have no names, do they pair in order. So does a DICOM
    series, unless the other side is named after its files.
    """
    files = [[getattr(name, "file", str(name)) for name in side] for side in (measured, others)]
    series = [own != list(side) for own, side in zip(files, (measured, others), strict=True)]
    if sum(series) == 1:
        with suppress(InputError):
            return paired(files[0], files[1], what)
    wanted, offered = [*map(_split, measured)], [*map(_split, others)]
    if (places := _places(wanted, offered)) is not None:
        return places
    if len(others) != len(measured):
        raise InputError(f"there are {len(others)} {what}, for {len(measured)} observations")
    if any(len({stem for stem, _ in side}) == 1 and side[0][1] for side in (wanted, offered)):
        require_plain_order(measured, what)
        require_plain_order(others, "measurements")
        return torch.arange(len(others))
    wanted, offered = _distinctive(wanted), _distinctive(offered)
    if (places := _places(wanted, offered)) is not None:
        return places
    counts = Counter(wanted), Counter(offered)
    lone = next(
        name
        for name, key in zip(measured, wanted, strict=True)
        if any(own[key] != 1 for own in counts)
    )
    raise InputError(
        f"the {what} are named like {others[0]}, and no single one is named after the measurement "
        f"{lone}; give them the measurements' names"
    )


def require_plain_order(names: Sequence[str], paired: str) -> None:
    """Refuse to pair files by position where y10 comes before y2, which few would expect."""
    padded = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), name) for name in names]
    for index in range(len(names) - 1):
        if padded[index] > padded[index + 1]:
            raise InputError(
                f"in name order {names[index]} comes before {names[index + 1]}, so the {paired} "
                "might pair with the wrong files; pad their numbers with zeros"
            )


def _split(name: str) -> tuple[str, str]:
    """A name without its folder and extension, and its `[n]` if it has one."""
    name = unicodedata.normalize("NFKC", name).replace("\\", "/")
    file, item = re.split(r"(?=\[\d+\]$)|$", name, maxsplit=1)
    return stem_of(Path(file).name), item


def _places(wanted: list[tuple[str, str]], offered: list[tuple[str, str]]) -> Tensor | None:
    """None unless each name is offered exactly once. Further files may be offered too."""
    stems, places = {stem for stem, _ in wanted}, {key: place for place, key in enumerate(offered)}
    relevant = sorted(key for key in offered if key[0] in stems)
    if relevant != sorted(wanted) or len(set(wanted)) < len(wanted):
        return None
    return torch.tensor([places[key] for key in wanted])


def _distinctive(names: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """The letters and whole numbers that tell the names apart: `cell02_gt` may become `2`."""
    parts = [
        [own.lstrip("0") or "0" for own in re.findall(r"\d+|[^\W_]", stem.casefold())]
        for stem, _ in names
    ]
    for _ in "start", "end":
        shared = len([*takewhile(lambda same: len({*same}) == 1, zip(*parts, strict=False))])
        parts = [own[shared:][::-1] for own in parts]
    return [(" ".join(own), item) for own, (_, item) in zip(parts, names, strict=True)]
