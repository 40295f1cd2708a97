"""FITS images, with BSCALE and BZERO applied and NaN for BLANK. Row 0 is the first one stored."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from latentinv.arrays.geometry import MILLIMETRES, SPELLINGS, Geometry, in_plane
from latentinv.data.formats.stored import Stored, by_page, chosen, native, silenced

# The cards of a world coordinate system, with SIP's distortion. None names a person or a date.
WORLD = re.compile(
    r"(CTYPE|CUNIT|CRVAL|CRPIX|CDELT|CROTA)\d|(CD|PC|PV|PS)\d_\d+|[AB]P?_(ORDER|\d+_\d+)"
    r"|WCSAXES|RADESYS|RADECSYS|EQUINOX|LONPOLE|LATPOLE|SPECSYS|RESTFRE?Q|RESTWAV"
)


def open_fits(path: Path, key: str | None) -> Stored:
    """`key` is an extension's name or its number. Axes before the last two count as pages."""
    with silenced("astropy"), fits.open(path, memmap=False) as file:
        images = {n: own for n, own in enumerate(file) if own.is_image and own.shape}
        names = [own.name for own in images.values()]
        numbers = {
            own.name if own.name and names.count(own.name) == 1 else str(number): number
            for number, own in images.items()
        }
        if key and key.isdigit() and int(key) in images:
            number = int(key)
        else:
            shapes = {name: images[own].shape for name, own in numbers.items()}
            number = numbers[chosen(path, shapes, key and key.upper())]
        sides, header = images[number].shape, images[number].header.copy()
    # Astropy reads offset integers as unsigned ones, which have no NaN to stand for BLANK.
    options = {"memmap": False, "uint": "BLANK" not in header}

    def section(index: Any) -> np.ndarray:
        with silenced("astropy"), fits.open(path, **options) as file:
            return native(file[number].section[index])

    dtype = section((slice(1),) * len(sides)).dtype
    if len(sides) == 1:
        return Stored(path, sides, dtype, lambda index: section(slice(None))[index])
    count, inner = math.prod(sides[:-2]), math.prod(sides[1:-2])

    def read(pages: list[int]) -> np.ndarray:
        first, last = min(pages) // inner, max(pages) // inner
        values = section(slice(first, last + 1) if len(sides) > 2 else slice(None))
        return values.reshape(-1, 1, *sides[-2:])[np.array(pages) - first * inner]

    depth = sides[-3] if len(sides) > 2 and sides[-3] > 1 else None
    geometry, fetch = _geometry(header, count == (depth or 1)), by_page(count, read)
    shape = (count, 1, *sides[-2:])
    return Stored(path, shape, dtype, fetch, "picture", depth=depth, geometry=geometry)


def _geometry(header: fits.Header, single: bool) -> Geometry | None:
    """Axes beyond the second are kept only for a `single` image or cube."""
    cards = {key: header[key] for key in header if WORLD.fullmatch(key)}
    matrix = any(key.startswith(("CD1_", "CD2_")) for key in cards)
    if not matrix and not {"CDELT1", "CDELT2"} <= set(cards):
        return None

    def step(axis: int) -> float:
        """The length of a column of the matrix from pixels to the world."""
        rows = (1, 2) if axis < 3 else (3,)
        if matrix:
            return math.hypot(*(cards.get(f"CD{row}_{axis}", 0) for row in rows))
        return math.hypot(
            *(cards.get(f"CDELT{n}", 0) * cards.get(f"PC{n}_{axis}", n == axis) for n in rows)
        )

    # A missing reference pixel is 0, and must be stated to be moved.
    for axis in range(1, min(header["NAXIS"], 3) + 1):
        cards.setdefault(f"CRPIX{axis}", 0.0)
    celestial = re.match(r"RA--|DEC-|.L(ON|AT)", str(cards.get("CTYPE1", "")))
    units = [str(cards.get(f"CUNIT{n}") or ("deg" if celestial else "")) for n in (1, 2, 3)]
    in_depth = units[2] == units[0] and SPELLINGS.get(units[0], units[0]) in MILLIMETRES
    world = tuple(cards.items()) if single else in_plane(tuple(cards.items()))
    spacing = step(3) if in_depth else None, step(2), step(1)
    return Geometry.stated(spacing, units[0] if units[0] == units[1] else "", world=world)
