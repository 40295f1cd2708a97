"""Where an image's pixels lie in space, as its file states it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

MILLIMETRES = {"km": 1e6, "m": 1e3, "cm": 10.0, "mm": 1.0, "µm": 1e-3, "nm": 1e-6, "Å": 1e-7}
MILLIMETRES |= {"pm": 1e-9, "inch": 25.4}
SPELLINGS = dict.fromkeys(("um", "μm", "\\u00B5m", "micron", "microns", "micrometer"), "µm")
SPELLINGS |= dict.fromkeys(("\N{ANGSTROM SIGN}", "\\u00C5", "A", "Angstrom", "angstrom"), "Å")
SPELLINGS |= {"meter": "m", "in": "inch"}
# Scanners round positions to about a hundredth of a millimetre, so slices count as evenly spaced
# while each lies within this share of a step from its place.
EVEN_WITHIN = 0.05
# DICOM's axes point left and posterior, where ours point right and anterior.
FLIP_DICOM = np.array([-1.0, -1.0, 1.0])

Rows = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Geometry:
    """The `spacing` between pixels along (depth, height, width), in `unit`, such as "mm" or "µm".

    The depth's is None if the file does not state it, or if its planes are unevenly spaced. It is
    measured at right angles to the planes.

    `affine` (4 x 4) maps an index (plane, row, column, 1) to a point in the patient's right,
    anterior and superior directions, in that unit. It is sheared where a CT gantry was tilted.
    `space` says whose coordinates those are: one of NIfTI's names, such as "scanner" or "mni", or
    "map" for the x, y and z of a density map. If the planes are unevenly spaced, `origins`
    (plane, 3) has the first pixel of each, and `affine` holds only for plane 0.

    `world` has the cards of a FITS file's world coordinate system.
    """

    spacing: tuple[float | None, float, float]
    unit: str
    affine: Rows | None = None
    space: str = "scanner"
    origins: Rows = ()
    world: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def stated(cls, spacing: Sequence[float | None], unit: str, **more: Any) -> "Geometry | None":
        """None unless the pixels have a size. Files write 0 or NaN for one that is unknown."""
        depth, height, width = (
            float(own) if own is not None and 0 < own < np.inf else None for own in spacing
        )
        if height is None or width is None:
            return None
        return cls((depth, height, width), SPELLINGS.get(unit, unit), **more)

    @property
    def uneven(self) -> bool:
        """Whether the planes are known to be unevenly spaced."""
        return bool(self.origins)

    def with_origins(self, origins: np.ndarray) -> "Geometry":
        """That of planes like these whose first pixels lie at `origins` (plane, 3)."""
        affine, depth, uneven = np.array(self.affine), self.spacing[0], False
        affine[:3, 3] = origins[0]
        if len(origins) > 1:
            normal = np.cross(affine[:3, 2], affine[:3, 1])
            normal /= np.linalg.norm(normal)
            step = (origins[-1] - origins[0]) / (len(origins) - 1)
            errors = origins - origins[0] - np.arange(len(origins))[:, None] * step
            depth = abs(float(step @ normal))
            uneven = np.linalg.norm(errors, axis=1).max() >= EVEN_WITHIN * depth
            affine[:3, 0] = normal if uneven else step
        spacing = (None if uneven else depth, *self.spacing[1:])
        listed = rows_of(origins) if uneven else ()
        return replace(self, spacing=spacing, affine=rows_of(affine), origins=listed)

    def of_planes(self, planes: Sequence[int]) -> "Geometry":
        """That of the volume which is made of only these `planes`."""
        if self.origins:
            return self.with_origins(np.array(self.origins)[list(planes)])
        if self.affine:
            affine = np.array(self.affine)
            return self.with_origins(affine[:3, 3] + np.outer(planes, affine[:3, 0]))
        depth, step = self.spacing[0], even_step(planes)
        world = dict(self.world if step == 1 else in_plane(self.world))
        if "CRPIX3" in world:
            world["CRPIX3"] -= planes[0]
        spacing = (depth * step if depth and step else None, *self.spacing[1:])
        return replace(self, spacing=spacing, world=tuple(world.items()))

    def refined(self, factors: Sequence[int]) -> "Geometry | None":
        """That of an image with `factors` times as many pixels along (depth, height, width).

        Each pixel here covers a block of the image's, and positions are those of pixels' centres.
        """
        if self.uneven and factors[0] > 1:
            return None
        depth, height, width = self.spacing
        spacing = depth and depth / factors[0], height / factors[1], width / factors[2]
        world = _refined_world(dict(self.world), factors[::-1])
        if not self.affine:
            return replace(self, spacing=spacing, world=world)
        scaling = np.diag([*(1 / own for own in factors), 1])
        scaling[:3, 3] = [(1 / own - 1) / 2 for own in factors]
        affine = np.array(self.affine) @ scaling
        moved = affine[:3, 3] - np.array(self.affine)[:3, 3]
        origins = rows_of(np.reshape(self.origins, (-1, 3)) + moved)
        return replace(self, spacing=spacing, affine=rows_of(affine), origins=origins)

    def in_unit(self, unit: str) -> "Geometry | None":
        """The same in another unit of length, or None if its own is no length."""
        if self.unit not in MILLIMETRES:
            return None
        scale, (depth, height, width) = MILLIMETRES[self.unit] / MILLIMETRES[unit], self.spacing
        return replace(
            self,
            spacing=(depth and depth * scale, height * scale, width * scale),
            unit=unit,
            affine=self.affine and rows_of(np.diag([scale] * 3 + [1]) @ self.affine),
            origins=rows_of(np.array(self.origins) * scale),
        )


class Place(NamedTuple):
    """An image is these `planes` of a volume, whose `geometry` may be known.

    Images from the same volume have the same `volume`, which is only ever compared.
    """

    volume: tuple[str, int]
    planes: range
    geometry: Geometry | None


def rows_of(matrix: np.ndarray) -> Rows:
    return tuple(map(tuple, matrix.tolist()))


def even_step(planes: Sequence[int]) -> int | None:
    """The step from each of these plane numbers to the next, if that is always the same."""
    steps = set(np.diff(planes).tolist()) or {1}
    return steps.pop() if len(steps) == 1 and min(steps) > 0 else None


def in_plane(world: tuple[tuple[str, Any], ...]) -> tuple[tuple[str, Any], ...]:
    """The FITS cards that concern no axis beyond the second."""
    beyond = r"WCSAXES|C[A-Z]{4}[3-9]|(CD|PC|PV|PS)[3-9]_\d+|(CD|PC)\d_[3-9]"
    return tuple(card for card in world if not re.fullmatch(beyond, card[0]))


def _refined_world(world: dict[str, Any], factors: Sequence[int]) -> tuple[tuple[str, Any], ...]:
    """FITS cards for `factors` times as many pixels along FITS's axes 1, 2 and 3.

    The cards are those of Greisen and Calabretta (2002), and SIP's of Shupe et al. (2005).
    """
    along = defaultdict(lambda: 1.0, zip("123", map(float, factors), strict=True))
    for key, value in world.items():
        if key.startswith("CRPIX"):
            # FITS counts pixels from 1, so the image's edge is at a half.
            world[key] = (value - 0.5) * along[key[-1]] + 0.5
        elif key.startswith("CD"):
            world[key] = value / along[key[-1]]
        elif key.startswith("PC"):
            world[key] = value * along[key[2]] / along[key[-1]]
        elif term := re.fullmatch(r"([AB])P?_(\d+)_(\d+)", key):
            scale = along["1" if term[1] == "A" else "2"]
            world[key] = value * scale / along["1"] ** int(term[2]) / along["2"] ** int(term[3])
    return tuple(world.items())
