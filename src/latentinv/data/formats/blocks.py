"""A block of a file's slices, which a `key` names as Python would: `10:20` or `images[10:20]`."""

import re
from dataclasses import replace

import numpy as np

from latentinv.data.formats.stored import Stored, by_page, check_size
from latentinv.errors import InputError

_RANGE = r"(?:-?\d+)?:(?:-?\d+)?(?::[1-9]\d*)?"
_BLOCK = rf"{_RANGE}(?:\+{_RANGE})*"


def split_key(key: str | None) -> tuple[str | None, str | None]:
    """The name of the array and the block, either of which may be missing."""
    if found := re.fullmatch(rf"(.*)\[({_BLOCK})\]", key or ""):
        return found[1] or None, found[2]
    return (None, key) if re.fullmatch(_BLOCK, key or "") else (key, None)


def block_of(stored: Stored, block: str) -> Stored:
    """Those slices along the first axis, or those of each volume where a file has several."""
    if stored.kind == "matlab":
        raise InputError(
            f"{stored.path} is from MATLAB, where slices may lie along any axis, so key cannot "
            f"take the block {block}; save that block as an array of its own"
        )
    if stored.kind == "planes" and stored.shape[0] == 1:
        frames = stored.read().swapaxes(0, 1)
        stored = Stored.of(stored.path, frames, "picture", geometry=stored.geometry)
    total = stored.shape[0] if stored.shape else 0
    depth = stored.depth or total
    planes = _planes(stored, block, depth)
    pages = np.add.outer(np.arange(0, total, depth), planes).ravel()
    others = [slice(None)] * (len(stored.shape) - 1)

    def read(wanted: list[int]) -> np.ndarray:
        check_size(stored.path, (len(wanted), *stored.shape[1:]))
        return stored.read((pages[wanted], *others))

    return replace(
        stored,
        shape=(len(pages), *stored.shape[1:]),
        fetch=by_page(len(pages), read),
        depth=stored.depth and len(planes),
        geometry=stored.geometry and stored.geometry.of_planes(planes if stored.depth else [0]),
        numbers=tuple(pages.tolist()),
        files=tuple(stored.files[page] for page in pages) if stored.files else (),
    )


def _planes(stored: Stored, block: str, count: int) -> list[int]:
    """The numbers that ranges joined by `+` name, in order. None may reach past the ends."""
    planes: set[int] = set()
    for part in block.split("+"):
        bounds = [int(own) if own else None for own in part.split(":")]
        chosen = range(count)[slice(*bounds)]
        if not chosen or any(abs(end or 0) > count for end in bounds[:2]):
            raise InputError(
                f"{stored.path} has {count} slice{'s' * (count != 1)}, and key asks for {part}; "
                f"give a block within 0:{count}"
            )
        planes.update(chosen)
    return sorted(planes)
