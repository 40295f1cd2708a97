"""MRC and CCP4 files: micrographs, stacks, tomograms and density maps (Cheng et al., 2015)."""

from pathlib import Path
from typing import Any

import mrcfile
import numpy as np
from mrcfile.utils import data_dtype_from_header

from latentinv.arrays.geometry import Geometry, rows_of
from latentinv.data.formats.stored import Stored, by_page, check_size, native, silenced
from latentinv.errors import InputError

# The space group 0 marks a stack of images, and one from this number on a stack of volumes.
VOLUME_STACKS = 401
# IMOD leaves the space group of its tomograms at 0, so these extensions outweigh it.
VOLUMES = {".rec", ".map", ".ccp4"}
STACKS = {".mrcs", ".st", ".ali"}
IMOD_STAMP = 1146047817


def open_mrc(path: Path, key: str | None) -> Stored:
    """Pages, rows and columns run along z, y and x, in whichever order the file stores those."""
    # Many microscopes' files lack the marks that the standard of 2014 asks for.
    with silenced("mrcfile"), mrcfile.open(path, permissive=True, header_only=True) as file:
        header = file.header
    stored_type, group = data_dtype_from_header(header), int(header.ispg)
    sides = [int(header[name]) for name in ("nz", "ny", "nx")]
    if min(sides) < 1:
        raise ValueError(f"its header gives the sides {sides}")
    # Which of x, y and z (1, 2 and 3) the sections, rows and columns run along. Some leave it at 0.
    along = [int(header[name]) for name in ("maps", "mapr", "mapc")]
    order = [along.index(axis) for axis in (3, 2, 1)] if sorted(along) == [1, 2, 3] else [0, 1, 2]
    volumes = max(sides[0] // int(header.mz), 1) if group >= VOLUME_STACKS and header.mz else 1
    sides[0] //= volumes
    depth, height, width = (sides[axis] for axis in order)
    dtype = np.dtype(np.uint8) if _has_unsigned_bytes(header) else stored_type.newbyteorder("=")
    suffixes = {own.lower() for own in path.suffixes[-2:]}

    def read(pages: list[int]) -> np.ndarray:
        if ".gz" in suffixes:
            check_size(path, (volumes, *sides))
        opened = mrcfile.open if ".gz" in suffixes else mrcfile.mmap
        with silenced("mrcfile"), opened(path, permissive=True) as file:
            if file.data is None:
                raise InputError(f"{path} is cut short: its header promises more values")
            values = file.data.reshape(volumes, *sides).transpose(0, *(own + 1 for own in order))
            return native(values[np.divmod(pages, depth)]).view(dtype)[:, None]

    is_volume = depth > 1 and not suffixes & STACKS and bool(group or suffixes & VOLUMES)
    shape, fetch = (volumes * depth, 1, height, width), by_page(volumes * depth, read)
    geometry = _geometry(header, order, is_volume)
    return Stored(
        path, shape, dtype, fetch, "picture", depth=depth if is_volume else None, geometry=geometry
    )


def _has_unsigned_bytes(header: Any) -> bool:
    """The standard's bytes are signed. IMOD's are so only if the lowest bit of its flags is set."""
    stamp, flags = np.frombuffer(header.tobytes(), header.mode.dtype, count=2, offset=152)
    return bool(header.mode == 0 and stamp == IMOD_STAMP and not flags & 1)


def _geometry(header: Any, order: list[int], is_volume: bool) -> Geometry | None:
    """None for the skew cell of a crystal, whose voxels are no boxes."""
    if any(angle not in (0, 90) for angle in header.cellb.item()):
        return None
    spacing = [float(header.cella[axis]) / max(int(header[f"m{axis}"]), 1) for axis in "zyx"]
    if not is_volume or spacing[0] <= 0:
        return Geometry.stated((None, *spacing[1:]), "Å")
    # Electron microscopy's programs state an origin, and crystallography's the first voxel's index.
    starts = np.array([header.nzstart, header.nystart, header.nxstart])[order]
    origin = header.origin.item() if any(header.origin.item()) else (starts * spacing)[::-1]
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = np.diag(spacing)[::-1], origin
    return Geometry.stated(spacing, "Å", affine=rows_of(affine), space="map")
