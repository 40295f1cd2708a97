"""NIfTI-1 and NIfTI-2 files, with their scaling applied and their axes as they are stored."""

from pathlib import Path
from typing import Any, cast

import nibabel
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from numpy.lib.recfunctions import structured_to_unstructured

from latentinv.arrays.geometry import Geometry, rows_of
from latentinv.data.formats.stored import Stored, by_page, native, silenced
from latentinv.errors import InputError

# The order of an affine's columns: NIfTI indexes (column, row, plane), and we the other way round.
REVERSED_AXES = [2, 1, 0, 3]


def open_nifti(path: Path, key: str | None) -> Stored:
    """The axes (i, j, k, time, component) become (time and k, component, j, i)."""
    with silenced("nibabel.global"):
        image: Any = nibabel.load(path, mmap=False)
    if not isinstance(image, nibabel.Nifti1Image) or len(image.shape) > 5:
        raise InputError(f"{path} holds no image or volume; its axes are {image.shape}")
    sides = (*image.shape, 1, 1, 1, 1)[:5]
    proxy = cast(ArrayProxy, image.dataobj).reshape(sides)
    width, height, depth, times, channels = map(int, sides)
    dtype = proxy.dtype.newbyteorder("=")
    if colours := dtype.names:
        if len(colours) != 3 or channels > 1:
            raise InputError(f"{path} has the colour model {''.join(colours)}; save it as RGB")
        dtype, channels = np.dtype(np.uint8), 3
    elif (proxy.slope, proxy.inter) != (1, 0):
        dtype = np.result_type(dtype, np.float32)

    def read(pages: list[int]) -> np.ndarray:
        # One pass through the file, since a compressed one can only be read from its start.
        first, last = min(pages) // depth, max(pages) // depth
        values = proxy[:, :, :, first : last + 1]
        values = structured_to_unstructured(values[..., 0]) if colours else values
        planes = values.transpose(3, 2, 4, 1, 0).reshape(-1, channels, height, width)
        return native(planes[np.array(pages) - first * depth]).astype(dtype, copy=False)

    shape, fetch = (times * depth, channels, height, width), by_page(times * depth, read)
    geometry = _geometry(image.header)
    return Stored(
        path, shape, dtype, fetch, "picture", depth=depth if depth > 1 else None, geometry=geometry
    )


def _geometry(header: nibabel.Nifti1Header) -> Geometry | None:
    """A file without a unit is taken to be in millimetres, as neuroimaging programs take it."""
    unit = {1: "m", 3: "µm"}.get(int(header["xyzt_units"]) % 8, "mm")
    code = "sform_code" if header["sform_code"] else "qform_code"
    if not header[code]:
        # Sides of 1 with no unit are what a writer leaves when it was told nothing.
        if not header["xyzt_units"] % 8 and set(header.get_zooms()[:3]) == {1}:
            return None
        return Geometry.stated((*header.get_zooms(), None, None)[2::-1], unit)
    affine = header.get_best_affine()[:, REVERSED_AXES]
    height, width = np.linalg.norm(affine[:3, 1:3], axis=0)
    area = np.linalg.norm(np.cross(affine[:3, 1], affine[:3, 2]))
    if not np.isfinite(affine).all() or not area:
        return None
    spacing = abs(np.linalg.det(affine)) / area, height, width
    return Geometry.stated(
        spacing, unit, affine=rows_of(affine), space=header.get_value_label(code)
    )
