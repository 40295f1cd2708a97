"""One float32 array as a TIFF, NIfTI, MRC or FITS file, with what it can hold of a geometry.

Nothing else of the measurement's header is at hand here, so nothing else can be passed on.
The libraries load on first use, since they are slow to import.
"""

import gzip
from pathlib import Path
from typing import Any

import numpy as np

from latentinv.arrays.geometry import MILLIMETRES, Geometry
from latentinv.system.atomic import atomic_buffer, atomic_path


def _in_handy_unit(geometry: Geometry | None, units: tuple[str, ...]) -> Geometry | None:
    """In its own unit if that is one of `units`, which fall in size, and else in the nearest."""
    if geometry is None or geometry.unit not in MILLIMETRES:
        return None
    smaller = (unit for unit in units if MILLIMETRES[unit] <= MILLIMETRES[geometry.unit])
    return geometry.in_unit(next(smaller, units[-1]))


def write_tiff(path: Path, image: np.ndarray, geometry: Geometry | None) -> None:
    """`image` is (channel, height, width), or (channel, depth, height, width) for a hyperstack."""
    import tifffile

    geometry, options = _in_handy_unit(geometry, ("mm", "µm", "nm")), dict[str, Any]()
    if image.ndim == 4 or (geometry and len(image) == 1):
        values = image.reshape(len(image), -1, *image.shape[-2:]).swapaxes(0, 1)
        metadata: dict[str, Any] = {"axes": "ZCYX", "mode": "composite"}
        options = {"imagej": True, "metadata": metadata, "photometric": "minisblack"}
        if geometry:
            # ImageJ's description is in ASCII.
            metadata["unit"] = geometry.unit.replace("µ", "u")
            metadata |= {"spacing": geometry.spacing[0]} if geometry.spacing[0] else {}
    else:
        # ImageJ's format has no float colour, so the size goes into TIFF's own tags.
        values = image[0] if len(image) == 1 else np.moveaxis(image, 0, -1)
        options["photometric"] = "rgb" if len(image) == 3 else "minisblack"
        options["planarconfig"] = "contig" if len(image) > 1 else None
        if geometry := geometry and geometry.in_unit("cm"):
            options["resolutionunit"] = "CENTIMETER"
    if geometry:
        options["resolution"] = 1 / geometry.spacing[2], 1 / geometry.spacing[1]
    with atomic_buffer(path) as file:
        tifffile.imwrite(file, values, **options)


def write_nifti(path: Path, values: np.ndarray, geometry: Geometry | None) -> None:
    """`values` is (height, width) or (depth, height, width), as for the writers below."""
    import nibabel

    from latentinv.data.formats.nifti import REVERSED_AXES

    geometry = _in_handy_unit(geometry, ("mm", "µm"))
    # One affine cannot place unevenly spaced planes.
    placed = geometry and geometry.affine and not geometry.uneven
    image: Any = nibabel.Nifti1Image(np.atleast_3d(values.T) if placed else values.T, None)
    if geometry:
        image.header.set_xyzt_units("mm" if geometry.unit == "mm" else "micron")
        image.header.set_zooms([own or 1 for own in geometry.spacing[::-1]][: image.ndim])
    if geometry and placed:
        affine = np.array(geometry.affine)[:, REVERSED_AXES]
        space = geometry.space if geometry.space in nibabel.nifti1.xform_codes else "aligned"
        image.set_sform(affine, space)
        # The qform holds only a rotation, so it would misplace slices from a tilted gantry.
        directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
        if np.allclose(directions.T @ directions, np.eye(3), atol=1e-4):
            image.set_qform(affine, space)
    with atomic_buffer(path) as file:
        # Floats hardly compress, so the quickest level does as well as any.
        file.write(gzip.compress(image.to_bytes(), compresslevel=1, mtime=0))


def write_mrc(path: Path, values: np.ndarray, geometry: Geometry | None) -> None:
    import mrcfile

    with atomic_path(path) as partial, mrcfile.new(partial, np.ascontiguousarray(values)) as file:
        # The library's label has the date.
        file.header.label[0] = b"latentinv".ljust(80)
        if geometry := geometry and geometry.in_unit("Å"):
            file.voxel_size = tuple(own or 0 for own in geometry.spacing[::-1])
            if geometry.affine and geometry.space == "map":
                file.header.origin = tuple(row[3] for row in geometry.affine[:3])


def write_fits(path: Path, values: np.ndarray, geometry: Geometry | None) -> None:
    from astropy.io import fits

    cards = dict(geometry.world) if geometry else {}
    if not cards and (geometry := _in_handy_unit(geometry, ("mm", "µm", "nm"))):
        for axis, step in enumerate(geometry.spacing[::-1][: values.ndim], 1):
            if step:
                cards[f"CUNIT{axis}"], cards[f"CDELT{axis}"] = geometry.unit.replace("µ", "u"), step
    # A plane of a cube keeps the cube's axes, and with them its place along each.
    axes = sum(f"CRPIX{axis}" in cards for axis in range(1, 10))
    image = fits.PrimaryHDU(np.array(values, ndmin=axes), fits.Header(list(cards.items())))
    with atomic_buffer(path) as file:
        image.writeto(file)
