"""Where an image's pixels lie in space, as its file states it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Geometry:
    """The `spacing` between pixels along (depth, height, width), in `unit`, such as "mm" or "µm".

    The depth's is None if the file does not state it. `affine` (4 x 4) maps an index (plane, row,
    column, 1) to a point in the patient's right, anterior and superior directions, in that unit.
    """

    spacing: tuple[float | None, float, float]
    unit: str
    affine: tuple[tuple[float, ...], ...] | None = None
