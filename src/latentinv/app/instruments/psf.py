"""From the file of a kernel, or of a measured point-spread function, to a blur."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from latentinv.app.schema import Measured
from latentinv.arrays.tensors import Shape, is_volume, per_axis
from latentinv.data.arrays import files_at, real, tensor_of
from latentinv.data.formats import Stored, open_array
from latentinv.data.volumes import Volumes
from latentinv.errors import InputError
from latentinv.operators.psf import Kernel, background_of, corrected, is_light, normalised

# A kernel that sums to more is in a camera's counts.
CAMERA_COUNTS = 100
# No microscope's pixel is wider, in µm. A wider one is a picture's resolution for printing.
WIDEST_PIXEL = 50.0

VoxelSize = float | Sequence[float] | None


def kernel_from(
    path: str,
    key: str | None,
    shape: Shape,
    normalise: bool | None,
    background: float | str,
    recentre: bool | str,
    voxel_sizes: tuple[VoxelSize, VoxelSize],
    measured: Measured | None,
) -> Kernel:
    """The kernel for images of `shape`. `voxel_sizes` are the kernel's and the image's, if given.

    A simulation makes its data with this very kernel, so `auto` leaves it as it is. The exception
    is a 3-D PSF on a camera's background, which no simulation can mean.
    """
    dims = len(shape) - 1
    # A signal's kernel is one row or column, but an image's may have any size.
    stored = open_array(path, key, lambda own: shape[1] > 1 or 1 in own.shape)
    taps = _stack(stored, shape) if is_volume(shape) else _picture(stored, shape)
    planes = np.atleast_2d(taps.double().numpy())
    each = planes.reshape(-1, *planes.shape[-dims:])
    raw = background_of(each[0]) is not None if background == "auto" else background != 0
    if measured is None and not (raw and is_volume(shape)):
        raw = raw and background != "auto"
        background, recentre = (0 if background == "auto" else background), recentre is True
    zoom = _zoom(stored, dims, *voxel_sizes, measured)
    taps, notes = corrected(taps, dims, background, recentre, zoom)
    total = float(taps.sum())
    if normalise is None:
        # The grey levels of a picture, and a camera's counts, have no unit.
        whole = stored.is_picture and stored.dtype.kind != "f"
        normalise = whole or raw or (is_volume(shape) and is_light(planes))
        if not normalise and stored.is_picture and total > CAMERA_COUNTS:
            raise InputError(
                f"{path} sums to {total:.4g}, as a picture in camera counts would; "
                "give operator.normalise=true to scale it to one, or false to use it as it is"
            )
        if normalise and not whole and not np.isclose(total, len(each), rtol=1e-3):
            notes += (f"The PSF summed to {total:.4g}, and was scaled to sum to one.",)
    return Kernel(normalised(taps, dims, path) if normalise else taps, notes)


def _picture(stored: Stored, shape: Shape) -> Tensor:
    """(height, width), or one for each channel."""
    taps = tensor_of(stored)
    if shape[1] == 1 and taps.numel() == max(taps.shape, default=1):
        return taps.view(1, -1)
    if shape[1] == 1:
        raise InputError(
            f"{stored.path} has shape {tuple(taps.shape)}, and a signal needs one row or column; "
            "operator.key picks a column"
        )
    last = taps.ndim == 3 and stored.kind != "picture" and len(taps) != shape[0] == taps.shape[2]
    return torch.atleast_2d(taps.movedim(2, 0) if last else taps)


def _stack(stored: Stored, shape: Shape) -> Tensor:
    """(depth, height, width), or one for each channel."""
    found = Volumes.of(stored, "none")
    if found.count > 1 or found.shape[0] not in (1, shape[0]):
        raise InputError(
            f"{stored.path} holds {found.count} volumes {found.shape}, and the PSF must be one "
            f"stack, with one channel or as many as the volume {shape}"
        )
    return real(found.read(), stored.path)[0].squeeze(0)


def _zoom(
    stored: Stored, dims: int, own: VoxelSize, image: VoxelSize, measured: Measured | None
) -> np.ndarray:
    """The kernel's voxel size over the image's along each axis, and 1 where either is not known."""
    sizes = [_stated(stored, dims), np.full(dims, np.nan)]
    if measured and image is None and (own is not None or np.isfinite(sizes[0]).any()):
        each = [_stated(open_array(file, measured.key), dims) for file in files_at(measured.path)]
        if not np.allclose(each, each[0], rtol=0.01, equal_nan=True):
            raise InputError(
                f"the files in {measured.path} differ in their voxel size, so one PSF does not fit "
                "them all; run them apart, or give operator.voxel_size"
            )
        sizes[1] = each[0]
    given = {"kernel_voxel_size": own, "voxel_size": image}
    for number, (name, size) in enumerate(given.items()):
        sizes[number] = sizes[number] if size is None else np.array(per_axis(size, dims, name))
    for name, found in zip(given, sizes, strict=True):
        if (own, image) != (None, None) and np.isnan(found).any():
            raise InputError(f"no file states operator.{name}; give that too, in µm")
    return np.nan_to_num(sizes[0] / sizes[1], nan=1.0)


def _stated(stored: Stored, dims: int) -> np.ndarray:
    """A file's voxel size in µm along its last `dims` axes, with NaN where it has none."""
    geometry = stored.geometry and stored.geometry.in_unit("µm")
    if geometry is None or (stored.is_picture and geometry.spacing[2] > WIDEST_PIXEL):
        return np.full(dims, np.nan)
    return np.array(geometry.spacing[-dims:], dtype=float)
