"""The size of a TIFF file's pixels, from its OME description, ImageJ's, or its own tags."""

from xml.etree import ElementTree

import tifffile

from latentinv.arrays.geometry import MILLIMETRES, SPELLINGS, Geometry

# Programs fill in these pixels per inch for a screen or a printer, and they measure nothing.
DISPLAY_RESOLUTIONS = (1, 72, 96, 100, 120, 144, 150, 200, 240, 300, 600, 1200)
TAG_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "µm"}


def tiff_geometry(
    file: tifffile.TiffFile, page: tifffile.TiffPage, has_depth: bool
) -> Geometry | None:
    """A step between planes counts only if the file's axes allow that it `has_depth`."""
    across, down = (1 / own if own else None for own in page.resolution)
    imagej = file.imagej_metadata or {}
    if file.is_ome:
        # The images of one file are read as one stack, so they have to agree.
        each = ElementTree.fromstring(file.ome_metadata or "").iterfind(".//{*}Pixels")
        found = {tuple(_ome_size(own, axis) for axis in "ZYX") for own in each}
        if len(found) > 1:
            return None
        if found and (geometry := _in_one_unit(list(found.pop()), has_depth)):
            return geometry
    if unit := imagej.get("unit"):
        units = [str(imagej.get(key, unit)) for key in ("zunit", "yunit", "unit")]
        return _in_one_unit(
            list(zip((imagej.get("spacing"), down, across), units, strict=True)), has_depth
        )
    unit = TAG_UNITS.get(page.resolutionunit)
    if not (unit and across) or page.resolution[0] == 1:
        return None
    if round(MILLIMETRES["inch"] / (across * MILLIMETRES[unit])) in DISPLAY_RESOLUTIONS:
        return None
    return Geometry.stated((None, down, across), unit)


def _ome_size(pixels: ElementTree.Element, axis: str) -> tuple[float | None, str]:
    size = pixels.get(f"PhysicalSize{axis}")
    return float(size) if size else None, pixels.get(f"PhysicalSize{axis}Unit", "µm")


def _in_one_unit(sizes: list[tuple[float | None, str]], has_depth: bool) -> Geometry | None:
    """Sizes along (depth, height, width) that each have a unit, in that of the width."""
    scales = [MILLIMETRES.get(SPELLINGS.get(unit, unit)) for _, unit in sizes]
    spacing = [
        size * (scale / scales[2])
        if isinstance(size, int | float) and scale and scales[2]
        else None
        for (size, _), scale in zip(sizes, scales, strict=True)
    ]
    return Geometry.stated((spacing[0] if has_depth else None, *spacing[1:]), sizes[2][1])
