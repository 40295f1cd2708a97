"""From the picture of a bead to a kernel: its background, its centre and its voxel size.

A PSF here is a NumPy array over the spatial axes. A kernel's middle is at `side // 2`.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from scipy import ndimage, stats
from scipy.interpolate import CubicSpline
from torch import Tensor

from latentinv.arrays.tensors import Array, finite_tensor, grid_shape, per_axis
from latentinv.errors import InputError
from latentinv.operators.blur import Blur

# A narrower kernel has no rim that could show a background.
FEWEST_TAPS = 7
# The rim is one of so many bands across a plane, since a camera's outermost pixels are often off.
BANDS = 16
# A background is removed if it holds this share of the light, and the peak stands so many times
# higher above it than its noise.
LEAST_BACKGROUND, LEAST_CONTRAST = 0.01, 10.0
# The PSF's own tail falls outwards. A background is level to within this share.
FLATNESS = 0.05
# Between these shares of zeros, a rim holds noise that was cut off at zero.
CUT_OFF = 0.25, 0.75
# The PSF reaches as far as its copy, smoothed over so many pixels, is so many standard deviations
# of the rim's values above the background.
SMOOTHING, SIGNIFICANCE = 1.5, 3.0
# A spot has at least this correlation with the Gaussian of its own core. Discs and measured PSFs
# have more, and the camera shake that Levin and others measured has less.
GAUSSIAN_LIKE = 0.8
# The core is what exceeds this share of the peak. That of a spot has at least this standard
# deviation along every direction, in pixels, which a line of motion or a single tap does not.
CORE, THINNEST = 0.1, 0.35
# Beyond this ratio of its length to its width, a core in a plane is a streak of motion.
MOST_ELONGATION = 3.0
# A smaller offset, in pixels, is what an even number of taps or a slight asymmetry gives.
LEAST_OFFSET = 0.75
# Voxel sizes that differ by less than this share are the same, as rounded in two files.
SAME_SIZE = 0.01
MOST_ZOOM = 16


class Kernel(NamedTuple):
    """The `taps`, and `notes` that say how they differ from the PSF that was given."""

    taps: Tensor
    notes: tuple[str, ...]


class MeasuredBlur(Blur):
    """A `Blur` by a measured `psf` over the spatial axes, or by one for each channel.

    `background` is the level to subtract, or `auto` for that of the PSF's rim if it is flat.
    With `recentre`, the peak moves to the middle by whole pixels; `auto` does so for a single spot,
    and leaves other kernels, such as camera shake, where they are. The PSF is resampled if its
    `psf_voxel_size` differs from the image's `voxel_size`, and it is scaled to sum to one.
    `notes` says what was done.
    """

    def __init__(
        self,
        shape: Sequence[int],
        psf: Array,
        boundary: str = "zero",
        background: float | Literal["auto"] = "auto",
        recentre: bool | Literal["auto"] = "auto",
        voxel_size: float | Sequence[float] | None = None,
        psf_voxel_size: float | Sequence[float] | None = None,
    ) -> None:
        dims = len(grid_shape(shape)) - 1
        if (voxel_size is None) != (psf_voxel_size is None):
            raise InputError("give both voxel_size and psf_voxel_size, or neither")
        zoom = np.divide(
            per_axis(1 if psf_voxel_size is None else psf_voxel_size, dims, "psf_voxel_size"),
            per_axis(1 if voxel_size is None else voxel_size, dims, "voxel_size"),
        )
        taps, notes = corrected(finite_tensor(psf, "psf"), dims, background, recentre, zoom)
        super().__init__(shape, kernel=normalised(taps, dims, "psf"), boundary=boundary)
        self.notes = notes


def normalised(taps: Tensor, dims: int, name: str) -> Tensor:
    """Each channel's kernel, scaled to sum to one over its `dims` spatial axes."""
    taps = taps.double().view(*[1] * (dims - taps.ndim), *taps.shape)
    sums = taps.sum(tuple(range(-dims, 0)), keepdim=True)
    return finite_tensor(taps / sums, f"{name}, normalised,")


def corrected(
    psf: Tensor,
    dims: int,
    background: float | str,
    recentre: bool | str,
    zoom: Sequence[float] | np.ndarray,
) -> Kernel:
    """A `psf` over `dims` axes, or one for each channel, as `MeasuredBlur` describes but unscaled.

    `zoom` is the PSF's voxel size over the image's, along each axis. All channels move together,
    since the offsets between them are the optics' chromatic shift.
    """
    if (isinstance(background, str) and background != "auto") or recentre not in (0, 1, "auto"):
        raise InputError("background must be a number or auto, and recentre true, false or auto")
    if psf.ndim > dims + 1 or not psf.numel():
        # Blur refuses it, and names the axes that it needs.
        return Kernel(psf, ())
    values = psf.double().cpu().numpy().reshape(*[1] * (dims - psf.ndim), *psf.shape)
    channels, notes = [], []
    for own in values.reshape(-1, *values.shape[-dims:]):
        level = background_of(own) if isinstance(background, str) else background or None
        channels.append(own if level is None else _above(own, level))
        notes += [] if level is None else [f"A background of {level:.4g} was taken off the PSF."]
    taps, offset = np.stack(channels), offset_of(np.sum(channels, 0))
    taps = _trimmed(taps) if notes else taps
    if np.abs(offset).max() >= (0.5 if recentre is True else LEAST_OFFSET):
        place = f"lies {_listed(offset.round(1))} pixels from its middle"
        if recentre is True or (recentre == "auto" and is_spot(taps.sum(0))):
            # Halves are rounded towards zero.
            steps = (np.sign(offset) * np.ceil(np.abs(offset).round(2) - 0.5)).astype(int)
            margins = [(max(-2 * step, 0), max(2 * step, 0)) for step in steps]
            taps = _trimmed(np.pad(taps, [(0, 0), *margins]))
            notes.append(
                f"The PSF's centre {place}, so it was moved by {_listed(-steps)}. "
                "With recentre=false it stays where it is."
            )
        elif recentre == "auto":
            notes.append(
                f"The kernel's centre {place}. It is no single spot, so it was left there. "
                "With recentre=true it is moved."
            )
    if not np.allclose(zoom, 1, rtol=SAME_SIZE):
        taps = _resampled(_trimmed(taps), zoom)
        notes.append(f"The PSF was resampled, since its voxels are {_listed(zoom)} of the image's.")
    return Kernel(torch.from_numpy(taps if psf.ndim > dims else taps[0]), tuple(notes))


def _listed(values: Sequence[float] | np.ndarray) -> str:
    return f"({', '.join(f'{value + 0:.3g}' for value in values)})"


def _shell(psf: np.ndarray, depth: int) -> np.ndarray:
    """The values in the band that lies `depth` bands in from the edges of their plane.

    A volume's first and last planes are no edges, since light that is out of focus fills them.
    """
    distance, sides = np.full(psf.shape, max(psf.shape)), psf.shape[-2:]
    for axis, side in enumerate(sides):
        place = np.indices(sides)[axis]
        if side >= FEWEST_TAPS:
            distance = np.minimum(distance, np.minimum(place, side - 1 - place))
    return psf[distance // max(min(s for s in sides if s >= FEWEST_TAPS) // BANDS, 1) == depth]


def _spread(values: np.ndarray) -> float:
    return float(stats.median_abs_deviation(values, scale="normal"))


def background_of(psf: np.ndarray) -> float | None:
    """The level of a camera's background around the PSF, if it has one.

    The rim of a kernel that is merely cut off is no background: it slopes, and its values differ by
    more than the noise between neighbours would explain.
    """
    if max(psf.shape[-2:]) < FEWEST_TAPS:
        return None
    rim, inner = _shell(psf, 0), _shell(psf, 1)
    # Noise that was cut off at zero, after a background was subtracted, is a background again.
    cut_off = CUT_OFF[0] < np.mean(rim == 0) < CUT_OFF[1]
    centre_of, spread_of = (np.mean, np.std) if cut_off else (np.median, _spread)
    level, spread = float(centre_of(rim)), spread_of(rim)
    noise = spread_of(np.diff(rim, 2)) / np.sqrt(6) if len(rim) > 2 else 0.0
    # The standard error of a difference of two medians is 1.8 times that of one mean.
    chance = SIGNIFICANCE * 1.8 * noise / np.sqrt(len(rim))
    flat = abs(centre_of(inner) - level) <= FLATNESS * level + chance
    even = spread <= FLATNESS * level + 1.5 * noise
    matters = level > chance and level * psf.size > LEAST_BACKGROUND * psf.sum()
    peaked = psf.max() - level > LEAST_CONTRAST * max(spread, level - psf.min() - 5 * spread)
    # A floor that holds most of the light, far below the peak, is a background even if it slopes.
    floor = np.quantile(rim, 0.05)
    dominant = floor * psf.size > psf.sum() / 2 and psf.max() > LEAST_CONTRAST * level
    return level if dominant or (flat and even and matters and peaked) else None


def _above(psf: np.ndarray, level: float) -> np.ndarray:
    """What stands out from the background `level` around the peak, and zero elsewhere.

    Noise on a million voxels, cut off at zero, would outweigh the bead.
    """
    excess = psf - level
    smooth = ndimage.gaussian_filter(excess, SMOOTHING)
    if not smooth.max() > 0:
        raise InputError(f"nothing of the PSF lies above the background {level:g}")
    noise = _spread(_shell(smooth, 0)) if max(psf.shape[-2:]) >= FEWEST_TAPS else 0.0
    parts = ndimage.label(smooth > min(SIGNIFICANCE * noise, CORE * smooth.max()))[0]
    return np.where(parts == parts.flat[smooth.argmax()], excess.clip(0), 0)


def _moments(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centroid (axis,) and the covariance (axis, axis) of non-negative `weights`."""
    places, masses = np.nonzero(weights), weights[weights != 0]
    covariance = np.cov(places, aweights=masses, bias=True)
    return np.average(places, axis=1, weights=masses), np.atleast_2d(covariance)


def is_light(psf: np.ndarray) -> bool:
    """Whether it could be a picture of light: any negative values are no more than noise."""
    return bool(psf.max() > 0 and psf.min() >= -CORE * psf.max())


def offset_of(psf: np.ndarray) -> np.ndarray:
    """How far (axis,) the centroid of the brighter half of the peak lies from the kernel's middle.

    A kernel with large negative taps, such as a derivative, has no centre, and gets zeros.
    """
    if not is_light(psf):
        return np.zeros(psf.ndim)
    return _moments((psf - psf.max() / 2).clip(0))[0] - np.array(psf.shape) // 2


def is_spot(psf: np.ndarray) -> bool:
    """Whether this is one compact peak, as the image of a point is, with room around it."""
    psf = psf.squeeze()
    if min(psf.shape, default=0) < 3 or max(psf.shape) < FEWEST_TAPS:
        return False
    core = np.where(psf > CORE * psf.max(), psf, 0)
    centre, covariance = _moments(core)
    widths = np.sqrt(np.linalg.eigvalsh(covariance).clip(0))
    # In a volume, the longest axis is the optical one, and it may have any length.
    if widths[0] < THINNEST or widths[:2].max() > MOST_ELONGATION * widths[0]:
        return False
    places = np.moveaxis(np.indices(psf.shape), 0, -1) - centre
    gaussian = np.exp(-0.5 * (places @ np.linalg.inv(covariance) * places).sum(-1))
    likeness = (core * gaussian).sum() / (np.linalg.norm(core) * np.linalg.norm(gaussian))
    return bool(likeness >= GAUSSIAN_LIKE)


def _trimmed(taps: np.ndarray) -> np.ndarray:
    """Kernels (channel, ...) without their margins of zeros, and with the same middle."""
    for axis, places in enumerate(np.nonzero(taps)[1:], 1):
        middle = taps.shape[axis] // 2
        reach = int(np.abs(places - middle).max(initial=0))
        taps = taps.take(range(middle - reach, min(middle + reach + 1, taps.shape[axis])), axis)
    return taps


def _resampled(taps: np.ndarray, zoom: Sequence[float] | np.ndarray) -> np.ndarray:
    """Kernels (channel, ...) on a grid that is finer by `zoom`, with the same sum and middle.

    Each new voxel gets the light that falls within it, from a cubic spline through the cumulative
    sum, so that a coarser grid skips no tap.
    """
    if not all(1 / MOST_ZOOM <= factor <= MOST_ZOOM for factor in zoom):
        raise InputError(
            f"the PSF's voxels would be {_listed(zoom)} of the image's; give both in one unit"
        )
    signed = taps.min() < 0
    for axis, factor in enumerate(zoom, 1):
        side = taps.shape[axis]
        if side == 1 or abs(factor - 1) <= SAME_SIZE:
            continue
        edges, reach = np.arange(side + 1) - side // 2 - 0.5, int((side // 2 + 0.5) * factor + 0.5)
        new_edges = ((np.arange(2 * reach + 2) - reach - 0.5) / factor).clip(edges[0], edges[-1])
        light = np.insert(taps.cumsum(axis), 0, 0, axis)
        taps = np.diff(CubicSpline(edges, light, axis)(new_edges), axis=axis)
    return taps if signed else taps.clip(0)
