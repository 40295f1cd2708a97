"""Means and standard errors over images and seeds, and paired differences."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from latentinv.reporting.dashboard.runs import Run, metric_of

# The "image" that holds a metric which has no value for each image, as the time has none.
WHOLE_RUN = None
# Later digits depend on the order of a sum, which is not the same for every choice of subsets.
DIGITS = 12


@dataclass(frozen=True)
class Samples:
    """`values` and `weights` (metric, run, image). Where there is no value, both are zero.

    `images` names the last axis.
    """

    values: np.ndarray
    weights: np.ndarray
    images: tuple[Hashable, ...]

    def of_runs(self, index: Sequence[int]) -> "Samples":
        return Samples(self.values[:, list(index)], self.weights[:, list(index)], self.images)

    def minus(self, reference: "Samples") -> "Samples":
        """The differences run by run, on the images that both have."""
        values, present = reference.values, reference.weights > 0
        if reference.images != self.images:
            places = {image: place for place, image in enumerate(reference.images)}
            index = np.array([places.get(image, -1) for image in self.images])
            values, present = values[..., index], present[..., index] & (index >= 0)
        weights = self.weights * present
        return Samples(np.where(weights > 0, self.values - values, 0), weights, self.images)


def samples_of(runs: Sequence[Run], baseline: str | None, metrics: Sequence[str]) -> Samples:
    """The `metrics` of a `baseline`, or else of our method."""
    places: dict[Hashable, int] = {WHOLE_RUN: 0}
    columns = [[places.setdefault(own, len(places)) for own in _distinct(run)] for run in runs]
    values = np.full((len(metrics), len(runs), len(places)), np.nan)
    weights = np.ones_like(values)
    for row, metric in enumerate(metrics):
        name = metric_of(baseline, metric)
        for number, (run, own) in enumerate(zip(runs, columns, strict=True)):
            if own and len(run.each.get(name, ())) == len(own):
                values[row, number, own] = run.each[name]
                if name.endswith("coverage"):
                    # Coverage is a share of pixels, so an image counts by its uncertain pixels.
                    pixels = name.removesuffix("coverage") + "uncertain_pixels"
                    weights[row, number, own] = run.each.get(pixels, 1)
            else:
                values[row, number, places[WHOLE_RUN]] = run.metrics.get(name, np.nan)
    known = np.isfinite(values) & (weights > 0)
    return Samples(np.where(known, values, 0), np.where(known, weights, 0), tuple(places))


def _distinct(run: Run) -> list[tuple[int, int]]:
    """An image that a run has twice counts twice."""
    seen, images = Counter[int](), []
    for image in run.image_ids:
        seen[image] += 1
        images.append((image, seen[image]))
    return images


def estimates(samples: Samples, subsets: np.ndarray) -> np.ndarray:
    """The mean and its standard error (subset, metric, 2), for boolean `subsets` (subset, run).

    The same images recur under each seed, so the error is clustered by both: the two variances
    add, less that of single values, which each of them holds (Cameron, Gelbach and Miller, "Robust
    inference with multiway clustering", 2011). The sum can be too small by chance, so it is at
    least either variance alone. No value gives a mean of NaN, and one value an error of NaN.
    """
    weights = samples.weights * subsets[:, None, :, None]
    present = weights > 0
    total = weights.sum((2, 3), keepdims=True)
    with np.errstate(invalid="ignore"):
        mean = (weights * samples.values).sum((2, 3), keepdims=True) / total
        gaps = weights * (samples.values - mean) / total

    def variance(sums: np.ndarray, clusters: np.ndarray) -> np.ndarray:
        return np.square(sums).sum(-1) * clusters / np.maximum(clusters - 1, 1) * (clusters > 1)

    count, mean = present.sum((2, 3)), mean[..., 0, 0]
    images = variance(gaps.sum(2), present.any(2).sum(-1))
    seeds = variance(gaps.sum(3), present.any(3).sum(-1))
    single = variance(gaps.reshape(*count.shape, gaps.shape[2] * gaps.shape[3]), count)
    error = np.sqrt(np.maximum(images + seeds - single, np.maximum(images, seeds)))
    error[error < 10.0**-DIGITS * np.abs(mean)] = 0
    found = np.stack([mean, np.where(count > 1, error, np.nan)], -1)
    scale = 10 ** (DIGITS - np.ceil(np.log10(np.maximum(np.abs(found), 1e-100))))
    return np.round(found * scale) / scale
