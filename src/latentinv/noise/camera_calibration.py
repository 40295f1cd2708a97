"""Estimating a camera's noise from its frames, or from repeated and dark frames.

Frames are cut into blocks. A block's fine cosine waves hold noise and hardly any image, so their
power against the block's mean is the photon transfer curve, a line whose slope is the gain (as in
Ponomarenko et al., 2007, and Colom and Buades, 2013). Blocks with texture are left out. A wave that
is fine down the block may be coarse across it, so the noise's spectrum shows along the whole of
each axis, and with it the correlation between neighbours.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.fft import dct, dctn
from scipy.optimize import least_squares
from torch import Tensor

from latentinv.arrays.missing import with_missing
from latentinv.arrays.tensors import Array, spread_index
from latentinv.errors import InputError
from latentinv.noise.camera import CameraNoise

SIDE, SIGNAL_SIDE = 8, 32
FEWEST_BLOCKS, MOST_BLOCKS = 24, 2**15
# In shares of the highest frequency: waves above the first show noise, and those between the two
# show whether a block has texture.
FINE, COARSE = 0.62, 0.3
# A block has texture if those waves are too strong by so many standard deviations. The fine waves
# need a wider margin, since they give the estimate. The smoothest blocks are kept in any case.
TEXTURE_SCORE, EDGE_SCORE, KEPT_SHARE = 2.0, 4.0, 0.2
LEVEL_BINS = 16
# No real curve is a line to better than a few percent, so a bin counts for at most so many blocks.
# Otherwise a dark background alone would set the gain.
BIN_WEIGHT = 20
# Clipping lowers the variance of a bin in which over this share of the values is clipped.
MOST_CLIPPED = 0.02
LAGS = 2
HOT_SCORE = 5.0
# What is left of an image in the fine waves can pass for so much correlation.
LEAST_CORRELATION = 0.03
# With more correlation than this both ways, the finest waves have so little noise that rounding and
# clipping show there, as a white floor.
STRONG_CORRELATION = 0.25


@dataclass(frozen=True)
class _Blocks:
    """The mean `level` and the share of `clipped` values (block,), and each wave's `power` (block,
    down, across). If they are `pure`, the image has been subtracted."""

    level: np.ndarray
    clipped: np.ndarray
    power: np.ndarray
    pure: bool


def estimate_camera(
    frames: Array | list[Tensor],
    *,
    repeats: Array | None = None,
    dark: Array | None = None,
    gain: float | None = None,
    offset: float | None = None,
    read_std: float | None = None,
    ceiling: float | None = None,
    correlation: float | Sequence[float] | Sequence[Sequence[float]] | None = None,
) -> CameraNoise:
    """The noise of `frames` (..., height, width), or of a list of them. What is given is kept.

    `repeats` (frame, ..., height, width) show one still scene, and `dark` frames no light. Without
    dark frames or an `offset`, the offset stays in the image, as its `black_level`. The frames
    alone then fix the variance at each brightness, which is all that an inversion needs.
    """
    each = list(map(_values, frames)) if isinstance(frames, list) else [_values(frames)]
    floor, found = _clipping_levels(each)
    ceiling = found if ceiling is None else ceiling
    if dark is not None:
        offset, read_std = _from_dark(_values(dark), offset, read_std, floor)
    if gain is None or read_std is None or offset is None or correlation is None:
        blocks = _blocks(each, None if repeats is None else _values(repeats), floor, ceiling)
        # The variance is known at the offset only if both are.
        anchor = None if offset is None or read_std is None else (offset, read_std**2)
        fitted, point, lags = _fitted_curve(blocks, gain, anchor)
        gain, (level, variance) = gain or fitted, anchor or point
        correlation = lags if correlation is None else correlation
    else:
        level, variance = offset, read_std**2
    # The curve is followed down to the read noise, or to the offset, or as far as it was seen.
    if read_std is not None:
        level, variance = level + (read_std**2 - variance) / gain, read_std**2
    elif offset is not None:
        lower = max(offset, level - variance / gain)
        level, variance = lower, max(variance + gain * (lower - level), 0)
    return CameraNoise(
        gain,
        offset or 0.0,
        math.sqrt(variance),
        black_level=level - (offset or 0.0),
        floor=floor,
        ceiling=ceiling,
        correlation=correlation,
    )


def dark_pattern(dark: Tensor) -> Tensor:
    """How far each pixel's offset is from the mean one, from `dark` frames (frame, ...).

    Their mean is noisy too, so it is shrunk by the share of its variance that is noise. A pixel
    that stands out from that noise, as a hot one does, keeps its whole offset.
    """
    gaps = dark.nanmean(0).nan_to_num(float(dark.nanmean())) - dark.nanmean()
    if len(dark) < 2:
        return 0 * gaps
    noise = dark.var(0).nanmean() / len(dark)
    hot = gaps.abs() > HOT_SCORE * noise.sqrt()
    share = (1 - noise / gaps[~hot].square().mean()).nan_to_num(0).clamp_min(0)
    return gaps.where(hot, share * gaps)


def _values(given: Array) -> np.ndarray:
    return np.atleast_2d(with_missing(given).detach().cpu().numpy())


def _clipping_levels(frames: list[np.ndarray]) -> tuple[float | None, float | None]:
    """The least and the greatest value, each if it is clearly more common than the next one."""
    values, counts = np.unique(
        np.concatenate([f[~np.isnan(f)] for f in frames]), return_counts=True
    )
    if len(values) < 2:
        raise InputError("the frames are constant, so the camera's noise cannot be estimated")
    piled = counts[[0, -1]] > 2 * counts[[1, -2]] + 3 * np.sqrt(counts[[1, -2]])
    return float(values[0]) if piled[0] else None, float(values[-1]) if piled[1] else None


def _from_dark(
    dark: np.ndarray, offset: float | None, read_std: float | None, floor: float | None
) -> tuple[float, float]:
    """Where dark frames are clipped from below, their upper quantiles still give both numbers."""
    mean, spread = float(np.nanmean(dark)), float(np.nanstd(dark))
    share = 0.0 if floor is None else float(np.mean(dark <= floor))
    if MOST_CLIPPED < share < 0.95:
        shares = share + (1 - share) * np.linspace(0.1, 0.9, 17)
        scores = torch.special.ndtri(torch.from_numpy(shares)).numpy()
        spread, mean = map(float, np.polyfit(scores, np.nanquantile(dark, shares), 1))
    return mean if offset is None else offset, spread if read_std is None else read_std


def _blocks(
    frames: list[np.ndarray], repeats: np.ndarray | None, floor: float | None, ceiling: float | None
) -> _Blocks:
    if repeats is not None:
        if repeats.ndim < 3 or len(repeats) < 2 or not np.nanmax(np.abs(np.diff(repeats, axis=0))):
            raise InputError("repeats must be at least two different frames of one scene")
        first, second = _cut([repeats[:-1]]), _cut([repeats[1:]])
        values, noise = np.stack([first, second], 1), (first - second) / math.sqrt(2)
    else:
        values = noise = _cut(frames)
    values = values.reshape(len(noise), -1)
    # NaN fails this test too.
    usable = np.ptp(values, axis=1) >= 0
    if usable.sum() < FEWEST_BLOCKS:
        raise InputError(
            f"the frames have {usable.sum()} whole blocks of {math.prod(noise.shape[1:])} pixels, "
            f"and estimating the camera's noise takes {FEWEST_BLOCKS}; give its gain, offset, "
            "read_std and correlation"
        )
    values, noise = values[usable].astype(float), noise[usable].astype(float)
    ends = -np.inf if floor is None else floor, np.inf if ceiling is None else ceiling
    clipped = ((values <= ends[0]) | (values >= ends[1])).mean(1)
    power = dctn(noise, axes=(1, 2), norm="ortho") ** 2
    return _Blocks(values.mean(1), clipped, power, repeats is not None)


def _cut(frames: list[np.ndarray]) -> np.ndarray:
    """Blocks (block, down, across), evenly from all over the frames."""
    down, across = (SIDE, SIDE) if min(f.shape[-2] for f in frames) >= SIDE else (1, SIGNAL_SIDE)
    parts = []
    for own in frames:
        rows, columns = own.shape[-2] // down, own.shape[-1] // across
        whole = own[..., : rows * down, : columns * across]
        grid = whole.reshape(math.prod(own.shape[:-2]) * rows, down, columns, across)
        parts.append(grid.swapaxes(1, 2).reshape(-1, down, across))
    blocks = np.concatenate(parts)
    return blocks[spread_index(len(blocks), MOST_BLOCKS).numpy()]


def _wave_powers(side: int, lags: np.ndarray) -> np.ndarray:
    """The power (wave,) of noise with unit variance and these correlations, along one axis."""
    waves = dct(np.eye(side), axis=0, norm="ortho")
    overlaps = [(waves[:, step:] * waves[:, :-step]).sum(1) for step in range(1, LAGS + 1)]
    return np.maximum(1 + 2 * lags @ overlaps, 1e-3)


def _fitted_curve(
    blocks: _Blocks, gain: float | None, anchor: tuple[float, float] | None
) -> tuple[float, tuple[float, float], list[list[float]]]:
    """The gain, a level with its variance at the curve's dark end, and the correlations."""
    down, across = blocks.power.shape[1:]
    frequency = np.hypot(np.arange(down)[:, None] / down, np.arange(across) / across)
    # Between repeats the lamp's brightness changes, which shows in the coarsest waves.
    fine = frequency > (COARSE / 2 if blocks.pure else FINE)
    coarse = (frequency > COARSE) & ~fine
    bins, kept = _level_bins(blocks), _unclipped(blocks)
    usable, curve = kept, _Curve(blocks, fine, gain, anchor)
    for _ in range(3):
        curve.fit(bins, kept)
        if blocks.pure:
            break
        excess = blocks.power / curve.powers(blocks.level) - 1
        texture, edges = (
            excess[:, own].mean(1) * math.sqrt(own.sum() / 2) for own in (coarse, fine)
        )
        scores = np.maximum(texture / TEXTURE_SCORE, edges / EDGE_SCORE)
        kept = usable & (scores <= max(1, np.quantile(scores[usable], KEPT_SHARE)))
    # This is the standard error of a correlation from so many values, about doubled by the fit.
    significant = max(LEAST_CORRELATION, 6 / math.sqrt(kept.sum() * fine.sum()))
    curve.free_lags = np.abs(curve.lags) > significant
    curve.fit(bins, kept)
    total = 1 + curve.white
    lags = (curve.lags / total).round(3) * (np.abs(curve.lags) > significant)
    return total * curve.gain, (curve.darkest, total * curve.variance), lags.tolist()


def _level_bins(blocks: _Blocks) -> np.ndarray:
    """Each block's bin. They are evenly spaced in the root of the level, as photon noise is."""
    low, high = np.quantile(blocks.level, [0.002, 0.998])
    shares = np.clip((blocks.level - low) / max(high - low, 1e-300), 0, 1 - 1e-9)
    return (LEVEL_BINS * np.sqrt(shares)).astype(int)


def _unclipped(blocks: _Blocks) -> np.ndarray:
    """Whole bins are left out, since a choice between blocks would favour those of little noise.

    In a frame of very few photons, every bin has zeros. Those are not clipped, so all bins count.
    """
    bins = _level_bins(blocks)
    shares = np.bincount(bins, blocks.clipped) / np.maximum(np.bincount(bins), 1)
    kept = shares[bins] <= MOST_CLIPPED
    return kept if kept.sum() >= FEWEST_BLOCKS and len(set(bins[kept])) >= 4 else np.ones_like(kept)


class _Curve:
    """variance = `variance` + `gain` (level - `darkest`), with correlations `lags` (axis, step).

    It is fitted to the `fine` waves of the `blocks`, through the `anchor` if there is one.
    """

    def __init__(
        self,
        blocks: _Blocks,
        fine: np.ndarray,
        gain: float | None,
        anchor: tuple[float, float] | None,
    ) -> None:
        self.blocks, self.fine = blocks, fine
        self._unit = float(blocks.power[:, fine].mean())
        if not self._unit > 0:
            raise InputError("the frames show no noise, so the camera's cannot be estimated")
        self.darkest, self.variance = anchor or (
            float(np.quantile(blocks.level, 0.002)),
            self._unit,
        )
        self._slope = self._unit / max(float(blocks.level.mean()) - self.darkest, self._unit**0.5)
        self.gain, self.lags = gain or self._slope, np.zeros((2, LAGS))
        self.white = 0.0
        """The white floor, as a share of the variance."""
        self._free_line = np.array([gain is None, anchor is None])
        self.free_lags = np.array([[side > 1] * LAGS for side in blocks.power.shape[1:]])

    def powers(self, levels: np.ndarray) -> np.ndarray:
        """The power (level, down, across) that the curve gives each wave."""
        variances = self.variance + self.gain * np.maximum(levels - self.darkest, 0)
        down, across = map(_wave_powers, self.blocks.power.shape[1:], self.lags)
        shape = np.outer(down, across) + self.white
        return np.maximum(variances, 1e-6 * self._unit)[:, None, None] * shape

    def fit(self, bins: np.ndarray, kept: np.ndarray) -> None:
        """Whittle's likelihood of the `kept` blocks, as least squares in its deviance residuals."""
        members = [kept & (bins == own) for own in np.unique(bins[kept])]
        levels = np.array([self.blocks.level[own].clip(self.darkest).mean() for own in members])
        found = np.array([self.blocks.power[own][:, self.fine].mean(0) for own in members])
        weights = np.array([1 / (1 / own.sum() + 1 / BIN_WEIGHT) for own in members])[:, None]
        strong = np.abs(self.lags * self.free_lags)[:, 0].min() > STRONG_CORRELATION
        # The gain, the variance and the floor are fitted as logarithms, around a rough size.
        free = np.array([*self._free_line, strong, *self.free_lags.ravel()])
        sizes = np.array([self._slope, self._unit, 0.01])
        now = np.log(np.maximum([self.gain, self.variance, self.white or 0.01] / sizes, 1e-300))
        values = np.concatenate([now, self.lags.ravel() * self.free_lags.ravel()])
        limits = np.array([10, 10, 4, *[0.8] * self.lags.size])[free]

        def residuals(trial: np.ndarray) -> np.ndarray:
            values[free] = trial
            self.gain, self.variance, white = map(float, sizes * np.exp(values[:3]))
            self.white, self.lags = white * strong, values[3:].reshape(2, LAGS).copy()
            ratio = np.maximum(found / self.powers(levels)[:, self.fine], 1e-3)
            deviance = np.maximum(2 * (ratio - 1 - np.log(ratio)), 0)
            return (np.sign(ratio - 1) * np.sqrt(weights * deviance)).ravel()

        best = values[free].clip(-0.99 * limits, 0.99 * limits)
        residuals(least_squares(residuals, best, bounds=(-limits, limits)).x if len(best) else best)
