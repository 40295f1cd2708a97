"""From an X-ray detector's counts to line integrals, with the noise level of each ray.

By Beer and Lambert's law, a ray's line integral is -log((counts - dark) / (flat - dark)). A signal
of s counts has the variance gain · s + read², which the flat and dark frames show. Arrays are
(row, frame, detector), where a frame of the counts is one view.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage, stats

from latentinv.errors import InputError
from latentinv.operators.rotation_axis import bridged

# A detector is dead if its flat signal is below this share of its neighbours', over so many.
DEAD_SHARE, NEIGHBOURS = 0.2, 11
# A signal stands out from noise if it exceeds so many standard deviations.
DISTINCT = 5.0
# More dead detectors than this share mean that the frames are not what they are said to be.
MOST_DEAD = 0.5
# The beam may be this many times brighter in the views than in the flat frames.
MOST_BRIGHTENING = 2.0
# Air is flat to this share of the object's contrast, over at least this share of each end.
AIR_CONTRAST, AIR_WIDTH = 0.05, 0.05
# Stripes are what a running median over so many detectors takes out.
STRIPE_WIDTH = 31


class LineIntegrals(NamedTuple):
    """The `values`, which are NaN where nothing was measured, their `std`, and what was done."""

    values: np.ndarray
    std: np.ndarray
    notes: list[str]


def line_integrals(counts: np.ndarray, flat: np.ndarray, dark: np.ndarray) -> LineIntegrals:
    """`flat` and `dark` may have one frame, and axes of length one that stand for all."""
    saturated = (counts == np.iinfo(counts.dtype).max) if counts.dtype.kind in "iu" else False
    whole = np.zeros((len(counts), 1, counts.shape[2]))
    counts, flat, dark = (
        np.where(np.isfinite(own), own + whole, np.nan) for own in (counts, flat, dark)
    )
    offset = _mean(dark)
    signal, beams, beam = counts - offset, flat - offset, _mean(flat) - offset
    read = _pooled_variance(dark - offset)
    dead = _dead(signal, beam, read)
    _check_levels(signal, beam, dead)
    beam = np.where(dead, 1.0, beam)
    empty = ~dead & ((signal <= 0) | saturated)
    ratio = np.where(dead | empty, np.nan, signal / beam)
    expected = beam * _expected(ratio)
    air, level = _air(-np.log(_bridged(ratio)))

    if flat.shape[1] > 1:
        # The whole beam may flicker between frames, which is not a detector's noise.
        shares = np.where(dead, np.nan, beams / beam)
        steady = (shares - _median(shares, 2)) * np.sqrt(beam)
        total, source = _pooled_variance(steady), "flat frames"
    else:
        rough = (ratio * beam - expected) / np.sqrt(1.5 * expected)
        # The errors of the flat frame are the same in all views, and cancel between two.
        rough = (rough - np.roll(rough, 1, 1)) / math.sqrt(2) if counts.shape[1] > 1 else rough
        # The object's own detail adds to the roughness, and is least at the detector's ends.
        ends = np.roll(rough, _air_width(rough), 2)[..., : 2 * _air_width(rough)]
        total, source = _robust_variance(rough[air] if air.any() else ends), "views' roughness"
    # Rounding alone adds a twelfth of a count squared, so noise-free frames still get a level.
    bright = float(np.median(beam[~dead]))
    gain = max(total - read / bright, 1 / 12 / bright)

    # A ray's own count would give low counts too little weight, and so bias the image. It counts
    # only where it shows its neighbours to be wrong, as at an edge.
    margin = DISTINCT * np.sqrt(gain * expected + read)
    own = np.where(np.isnan(ratio), expected, signal)
    expected = np.clip(expected, own - margin, own + margin)
    variance = (gain * expected + read) / expected**2
    # The logarithm of a noisy count is too low by half its relative variance, on average.
    values = -np.log(ratio + variance * expected / beam / 2)

    notes = [
        f"The counts became line integrals, with {_frames(flat, 'flat')} and "
        f"{_frames(dark, 'dark') if offset.any() else 'no dark signal'}.",
        f"From the {source}, a photon gives {gain:.3g} counts, and a ray through air has the "
        f"noise {math.sqrt(gain * bright + read) / bright:.2g}.",
    ]
    notes += _missing_notes(dead, empty)
    if air.any():
        # The median of n values has the variance π / 2n of theirs.
        usual = float(np.median(variance[air]))
        chance = usual * math.pi / 2 / (2 * _air_width(values))
        if np.nanmean(level**2) > 4 * chance:
            values -= level
            notes.append(
                f"The beam differed from the flat frames by up to {np.nanmax(abs(level)):.2%}, so "
                "each view was scaled to the air at its ends."
            )
        filled = np.where(air, values, np.nan_to_num(_median(np.where(air, values, np.nan), 2)))
        stripes = filled - ndimage.median_filter(filled, STRIPE_WIDTH, axes=2, mode="mirror")
        excess = max(_robust_variance(stripes[air & ~np.isnan(values)]) - usual, 0)
    else:
        excess = 0.0
    # A lone flat frame may be a mean of many, so only the air can tell its error.
    flat_error = gain / beam / flat.shape[1] if flat.shape[1] > 1 else 0.0
    if excess > 2 * np.median(flat_error) + 0.2 * gain / bright:
        notes.append(
            f"Rays through air stray by a further {math.sqrt(excess):.2g}, as stripes would make "
            "them, which was added to the noise of every ray."
        )
    return LineIntegrals(values, np.sqrt(variance + np.maximum(excess, flat_error)), notes)


def _frames(frames: np.ndarray, kind: str) -> str:
    return f"{frames.shape[1]} {kind} frame{'s' * (frames.shape[1] > 1)}"


def _mean(frames: np.ndarray) -> np.ndarray:
    return np.ma.masked_invalid(frames).mean(1, keepdims=True).filled(np.nan)


def _median(values: np.ndarray, axis: int) -> np.ndarray:
    """Of the values that are not NaN, or else NaN."""
    return np.ma.median(np.ma.masked_invalid(values), axis, keepdims=True).filled(np.nan)


def _bridged(values: np.ndarray) -> np.ndarray:
    return bridged(torch.from_numpy(values)).numpy()


def _robust_variance(values: np.ndarray) -> float:
    """That of normal values around zero, of which some are outliers or NaN."""
    return float(np.nanmedian(values**2) / stats.chi2.median(1))


def _pooled_variance(deviations: np.ndarray) -> float:
    """The variance between frames, as a median over detectors, so that stray hits do not count."""
    if not (freedom := deviations.shape[1] - 1):
        return 0.0
    squares = deviations.var(1) * (freedom + 1)
    return float(np.nanmedian(squares) / stats.chi2.median(freedom))


def _dead(signal: np.ndarray, beam: np.ndarray, read: float) -> np.ndarray:
    """The detectors (row, 1, detector) that do not answer the beam, or that are stuck."""
    least = DISTINCT * math.sqrt(read)
    around = ndimage.median_filter(np.nan_to_num(beam), NEIGHBOURS, axes=2, mode="mirror")
    low, high = (extreme.reduce(signal, 1, keepdims=True) for extreme in (np.fmin, np.fmax))
    # Without noise air is constant too, so a stuck detector has to lie between ones that vary.
    constant = low == high
    stuck = constant & ~ndimage.median_filter(constant, NEIGHBOURS, axes=2, mode="mirror")
    alive = (beam > np.maximum(DEAD_SHARE * around, least)) & (high > least)
    # In a few views, whole counts can be equal by chance.
    return ~alive | (stuck & (signal.shape[1] > 3))


def _check_levels(signal: np.ndarray, beam: np.ndarray, dead: np.ndarray) -> None:
    if dead.mean(2).max() > MOST_DEAD:
        raise InputError(
            f"at {dead.mean(2).max():.0%} of a row's detectors, the flat frames or the counts are "
            "no brighter than the dark frames; check that flat and dark are not swapped, and that "
            "the views are raw counts"
        )
    ratio = (signal / np.where(dead, np.nan, beam))[~np.isnan(signal) & ~dead]
    middle, top = np.quantile(ratio, [0.5, 0.99])
    if middle > MOST_BRIGHTENING:
        raise InputError(
            f"the counts are {middle:.3g} times the flat frames, and an object can only dim the "
            "beam; give flat frames of the same exposure"
        )
    if top < 1e-3 and np.nanmax(signal) < 20:
        raise InputError(
            f"the views are at most {np.nanmax(signal):.3g} and the flat frames "
            f"{np.nanmedian(beam):.3g}, so they look corrected already; give the raw counts, or "
            "line integrals without flat"
        )


def _expected(ratio: np.ndarray) -> np.ndarray:
    """The mean of each ray's two neighbours, whose noise is independent of its own."""
    means = ndimage.correlate1d(_bridged(ratio), [0.5, 0, 0.5], axis=2, mode="mirror")
    return np.nan_to_num(means, nan=1.0)


def _air_width(values: np.ndarray) -> int:
    return max(round(AIR_WIDTH * values.shape[2]), 2)


def _air(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rays outside the object's shadow, and each view's level (row, view, 1) at its ends.

    There are none unless both ends of the views are level with each other, and flat.
    """
    width = _air_width(values)
    level = _median(np.concatenate([values[..., :width], values[..., -width:]], 2), 2)
    smooth = ndimage.uniform_filter1d(np.nan_to_num(values - level), width, 2, mode="mirror")
    scatter = math.sqrt(_robust_variance(np.diff(values[..., :width])) / 2 / width)
    shadow = np.abs(smooth) > AIR_CONTRAST * np.quantile(smooth, 0.99) + DISTINCT * scatter
    outside = (shadow.cumsum(2) == 0) | (shadow[..., ::-1].cumsum(2)[..., ::-1] == 0)
    ends = outside[..., :width].all(2) & outside[..., -width:].all(2)
    if ends.mean() < 0.9:
        return np.zeros_like(outside), level
    return ndimage.minimum_filter1d(outside, width, 2) & ~np.isnan(values), level


def _missing_notes(dead: np.ndarray, empty: np.ndarray) -> list[str]:
    notes, columns = [], np.flatnonzero(dead.any((0, 1)))
    if len(columns):
        listed = ", ".join(map(str, columns[:8])) + (", ..." if len(columns) > 8 else "")
        notes.append(f"Dead or stuck detectors count as not measured: {listed}.")
    if empty.any():
        notes.append(
            f"{empty.sum():,} counts are saturated or no higher than the dark frames, and count as "
            "not measured."
        )
    return notes
