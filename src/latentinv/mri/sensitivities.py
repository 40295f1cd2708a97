"""Coil maps, from the fully sampled centre of k-space.

k-space and maps are complex (coil, height, width), and a mask is boolean (height, width).
"""

import math

import torch
from scipy import ndimage
from torch import Tensor, nn

from latentinv.errors import InputError
from latentinv.operators.mri import fourier

# Sides of the calibration region. The largest is the usual one for ESPIRiT, and the smallest leaves
# room for a kernel of three samples a side.
LARGEST_REGION, SMALLEST_REGION = 24, 8
# A region may lack this share of its samples, if no whole row or column of it is missing.
MOST_HOLES = 0.2
COMPLETION_STEPS = 30
# ESPIRiT's kernel has at most this side, as in SigPy. It keeps the singular values above the noise,
# between these shares of the largest. The upper one is SigPy's default, which on validation slices
# doubled the error of the maps.
KERNEL, THRESHOLDS = 6, (0.005, 0.02)


def centre(grid: Tensor, side: int) -> Tensor:
    """A view of the square around the origin of k-space, over the last two axes."""
    top, left = (own // 2 - side // 2 for own in grid.shape[-2:])
    return grid[..., top : top + side, left : left + side]


def calibration_side(mask: Tensor) -> int:
    """The side of the largest central square that is sampled but for a few holes, or zero."""
    for side in range(min(LARGEST_REGION, *mask.shape), 0, -1):
        region = centre(mask, side).float()
        lines = torch.cat([region.mean(0), region.mean(1)])
        if region.mean() >= 1 - MOST_HOLES and lines.min() > 0.5:
            return side
    return 0


def low_resolution(kspace: Tensor, side: int) -> Tensor:
    """The coils' images from the central square, under a Hann window against ringing."""
    window = torch.hann_window(side + 2, periodic=False)[1:-1]
    weights = torch.zeros(kspace.shape[-2:])
    centre(weights, side).copy_(window[:, None] * window)
    return fourier(kspace * weights, inverse=True)


def with_full_centre(kspace: Tensor, mask: Tensor, side: int) -> Tensor:
    """k-space whose calibration region has its holes filled in, for estimating maps and phase.

    The matrix of the region's patches has a low rank, so its holes follow from projecting onto
    that rank in turn with the data (SAKE: Shin, Larson, Ohliger, Elad and others, 2014).
    """
    known, kernel, filled = centre(mask, side), _kernel_side(side), kspace.clone()
    if known.all() or side < SMALLEST_REGION:
        return kspace
    region = centre(filled, side)
    overlaps = _folded(nn.functional.unfold(torch.ones(1, side, side), kernel), side, kernel)
    # Smooth maps give a rank somewhat above the kernel's size. It starts lower, since a high rank
    # would take the holes for signal.
    for rank in torch.linspace(0.3, 1.5, COMPLETION_STEPS) * kernel**2:
        patches = nn.functional.unfold(region, kernel)
        basis = torch.linalg.eigh(patches @ patches.mH).eigenvectors[:, -math.ceil(rank) :]
        guess = _folded(basis @ (basis.mH @ patches), side, kernel) / overlaps
        region.copy_(region.where(known, guess))
    return filled


def _kernel_side(side: int) -> int:
    return min(KERNEL, max(side // 3, 3))


def _folded(patches: Tensor, side: int, kernel: int) -> Tensor:
    return nn.functional.fold(patches, (side, side), kernel)


def estimated(kspace: Tensor, side: int) -> Tensor:
    """Maps whose squares sum to one, by ESPIRiT (Uecker, Lai, Murphy, Virtue and others, 2014).

    The noise of `kspace` is at most about one.
    """
    if len(kspace) == 1:
        return torch.ones_like(kspace)
    try:
        from sigpy.mri.app import EspiritCalib
    except ImportError:
        raise InputError(
            "estimating coil maps needs SigPy: pip install 'latentinv[mri]', or give the maps"
        ) from None
    kernel = _kernel_side(side)
    patches = nn.functional.unfold(centre(kspace, side), kernel)
    # A matrix of pure noise has this largest singular value (Marchenko and Pastur, 1967).
    noise = sum(math.sqrt(2 * own) for own in patches.shape)
    threshold = float((noise / torch.linalg.matrix_norm(patches, 2)).clamp(*THRESHOLDS))
    # Maps are not cropped to the object, since the image would then be unmeasured around it.
    settings = {"thresh": threshold, "kernel_width": kernel, "crop": 0, "max_iter": 30}
    maps = EspiritCalib(kspace.numpy(), side, **settings, show_pbar=False).run()
    return uncropped(torch.from_numpy(maps.copy()).nan_to_num(0))


def uncropped(maps: Tensor) -> Tensor:
    """Where all maps are zero, those of the nearest pixel.

    Such zeros say that there is no signal. Taken as sensitivities, they would say that the image is
    not measured there, and the prior would invent it.
    """
    empty = (maps == 0).all(0).numpy()
    rows, columns = ndimage.distance_transform_edt(
        empty, return_distances=False, return_indices=True
    )
    return maps[:, rows, columns]


def explained_share(images: Tensor, maps: Tensor) -> float:
    """The share of the coils' `images` (..., coil, height, width) that is some image times `maps`.

    Bright pixels count more, so that a background of noise does not.
    """
    power = images.norm(dim=-3).square()
    along = (maps.conj() * images).sum(-3).abs() / maps.norm(dim=-3)
    return float((power * along.square()).sum() / power.square().sum())
