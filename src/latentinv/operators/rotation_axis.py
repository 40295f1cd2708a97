"""A quick estimate of the rotation axis from a sinogram alone, without any reconstruction.

If the whole object is in view, each projection's centroid follows the object's centre of mass,
which circles the axis (Azevedo et al., IEEE Trans. Nucl. Sci. 37, 1990). If the object is cut off,
rays that were measured from both ends must agree instead.
"""

import math

import numpy as np
import torch
from scipy import ndimage, optimize
from torch import Tensor

from latentinv.arrays.tensors import Array, as_tensor
from latentinv.errors import InputError
from latentinv.operators.nonlinear import Transmission
from latentinv.operators.tomography import FanBeam, Tomography

# The share of the detectors at each end whose values say whether the object is cut off.
RIM = 0.02
# An end is in air if it stays below this share of the sinogram's bright values, beyond its noise.
AIR = 0.05
# The fit of the centroids may magnify their errors this much. A 60° arc reaches 25 to 50.
MOST_MAGNIFICATION = 50.0
# Rays count as opposite within this many degrees, over which a projection changes little.
OPPOSITE = 7.0
# An axis is sought only where this share of the detectors is seen from both sides.
LEAST_OVERLAP = 0.1
FOLDS = 8
# Stripes move all views alike, which no jackknife sees. On a measured scan, this estimate and two
# others differed by about so many detectors.
DRIFT = 0.2


def find_centre(operator: Tomography | FanBeam | Transmission, y: Array) -> float:
    """The axis in detectors from the middle, as `centre` takes it, for sinograms that share it.

    `y` is (..., angle, detector), with NaN where nothing was measured. Only the operator's angles
    and distances are used, and not its own `centre`.
    """
    values = as_tensor(y).detach().double().cpu()
    if isinstance(operator, Transmission):
        operator, values = operator.lines, -values.where(values > 0, math.nan).log()
        # Counts that were not divided by those of air give line integrals less a constant.
        values = values - values.nanquantile(RIM, -1).nanmedian()
    if values.shape[-2:] != operator.output_shape[1:]:
        raise InputError(
            f"expected a shape that ends in {operator.output_shape[1:]}, got {tuple(values.shape)}"
        )
    views = bridged(values.reshape(-1, *values.shape[-2:]).nanmean(0))
    measured = views.isfinite().all(1)
    sinogram, degrees = views[measured].numpy(), operator.angles[measured].numpy()
    reach = operator.source_detector / operator.pitch if isinstance(operator, FanBeam) else math.inf
    if not len(sinogram) or not np.ptp(sinogram) > 0:
        raise InputError("the sinogram is blank, so it does not show the axis; give centre")
    found = (
        _from_centroids(sinogram, degrees, reach) if in_view(torch.from_numpy(sinogram)) else None
    )
    if found is None:
        found = _from_opposite_rays(sinogram, degrees, reach)
    if found is None:
        raise InputError(
            "the rotation axis cannot be found: that needs the whole object in view over a wide "
            "arc, or views from opposite sides; give centre, in detectors from the middle"
        )
    return found


def centre_with_error(
    operator: Tomography | FanBeam | Transmission, y: Tensor
) -> tuple[float, float]:
    """`find_centre`, with the jackknife's standard error over interleaved sets of views."""
    folds = (torch.arange(y.shape[-2]) % FOLDS)[:, None]
    each = [find_centre(operator, y.masked_fill(folds == own, math.nan)) for own in range(FOLDS)]
    return find_centre(operator, y), math.hypot(float(np.std(each)) * (FOLDS - 1) ** 0.5, DRIFT)


def bridged(y: Tensor) -> Tensor:
    """(..., detector), with NaN interpolated along the detector. Rows without a value stay."""
    rows = y.detach().cpu().reshape(-1, y.shape[-1]).numpy().copy()
    places, missing = np.arange(rows.shape[1]), np.isnan(rows)
    for index in np.flatnonzero(missing.any(1) & ~missing.all(1)):
        known = ~missing[index]
        rows[index] = np.interp(places, places[known], rows[index, known])
    return torch.from_numpy(rows).view(y.shape).to(y)


def _ends(sinogram: np.ndarray) -> np.ndarray:
    """The mean at each end of each projection, (2, angle)."""
    width = math.ceil(RIM * sinogram.shape[1])
    return np.stack([sinogram[:, :width].mean(1), sinogram[:, -width:].mean(1)])


def in_view(y: Tensor) -> bool:
    """Whether the views (..., detector) of one object end in air on both sides."""
    views = bridged(y).flatten(0, -2)
    if not len(sinogram := views[views.isfinite().all(1)].numpy()):
        return True
    # The median absolute second difference of white noise is 1.65 of its standard deviation.
    noise = np.median(np.abs(np.diff(sinogram, 2))) / 1.65
    allowed = AIR * np.quantile(sinogram, 0.99) + 2 * noise / math.sqrt(RIM * sinogram.shape[1])
    return bool((np.quantile(_ends(sinogram), 0.9, axis=1) <= allowed).all())


def _from_centroids(sinogram: np.ndarray, degrees: np.ndarray, reach: float) -> float | None:
    """The constant of a sinusoid through the centroids. Perspective adds a second harmonic."""
    places = np.arange(sinogram.shape[1]) - (sinogram.shape[1] - 1) / 2
    # A beam that is weaker than in the flat frames adds a constant, which draws centroids inwards.
    mass = sinogram - np.median(_ends(sinogram))
    if not (mass.sum(1) > 0).all():
        return None
    centroids, turn = mass @ places / mass.sum(1), np.deg2rad(degrees)
    for order in (1,) if math.isinf(reach) else (2, 1):
        waves = [wave(k * turn) for k in range(1, order + 1) for wave in (np.cos, np.sin)]
        design = np.stack([np.ones_like(turn), *waves], 1)
        weights = np.linalg.pinv(design, 1e-9)[0]
        determined = np.allclose(weights @ design, np.eye(design.shape[1])[0], atol=1e-6)
        if determined and np.linalg.norm(weights) * math.sqrt(len(turn)) <= MOST_MAGNIFICATION:
            return float(weights @ centroids)
    return None


def _from_opposite_rays(sinogram: np.ndarray, degrees: np.ndarray, reach: float) -> float | None:
    """The axis about which rays agree best with those that pass the other way along their lines.

    The ray at the angle t and the fan angle γ is that at t + 180° - 2γ and -γ. `reach` is the
    source's distance from the detector, in detectors.
    """
    detectors = sinogram.shape[1]
    # Interpolation averages noise, and would favour axes between detectors if it were still white.
    smooth = ndimage.gaussian_filter1d(sinogram, 1.0, axis=1, mode="nearest")
    order = np.argsort(degrees % 360)
    known = np.concatenate([degrees[order] % 360 + turns for turns in (-360, 0, 360)])
    circle, places = smooth[np.tile(order, 3)], np.arange(detectors)

    def mismatch(axis: float) -> float:
        both = places[np.abs(2 * axis - places - (detectors - 1) / 2) <= (detectors - 1) / 2]
        fan = np.rad2deg(np.arctan((both - axis) / reach))
        wanted = (degrees[:, None] + 180 - 2 * fan) % 360
        after = np.searchsorted(known, wanted).clip(1, len(known) - 1)
        below, above = wanted - known[after - 1], known[after] - wanted
        near = np.minimum(below, above) <= OPPOSITE
        # Beside a missing wedge, the nearer view stands alone.
        between = np.maximum(below, above) <= 2 * OPPOSITE
        row = after - 1 + np.where(between, below / np.maximum(below + above, 1e-12), below > above)
        column = np.broadcast_to(2 * axis - both, row.shape)
        other = ndimage.map_coordinates(circle, [row[near], column[near]], order=1, mode="nearest")
        own = smooth[:, both][near]
        spread = own.var() + other.var() if len(own) > 2 else 0.0
        return float(np.mean((own - other) ** 2) / spread) if spread > 0 else math.inf

    # The mismatch of a few hundred candidates brackets the best, whose dip is many detectors wide.
    margin = LEAST_OVERLAP * detectors / 2
    axes = np.linspace(margin, detectors - 1 - margin, min(2 * detectors, 256))
    scores = np.array([mismatch(axis) for axis in axes])
    best = int(scores.argmin())
    # Unrelated rays have a mismatch of one.
    if not scores[best] < 0.5 or best in (0, len(axes) - 1):
        return None
    found = optimize.minimize_scalar(mismatch, bounds=axes[[best - 1, best + 1]], method="bounded")
    return float(found.x) - (detectors - 1) / 2
