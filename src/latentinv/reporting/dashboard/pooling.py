"""Runs that differ only in seed as one row, with means and standard errors over their images."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from latentinv.reporting.dashboard.runs import OURS, Run, metric_of

SEEDS = ("seed", "trainer.seed", "operator.seed")
# Baselines do not depend on these, beyond the examples that tune them.
OUR_GROUPS = ("model", "trainer", "prior", "sampler", "algebra", "checkpoint")


class Sample(NamedTuple):
    value: float
    weight: float


Estimate = tuple[float | None, float | None]
Samples = dict[tuple[Any, Any], Sample]
"""By the run's seeds and the true image, which is None for a figure of the whole run."""


@dataclass
class Row:
    """One method under one choice of `settings`, with a run for each choice of seeds."""

    method: str
    settings: dict[str, Any]
    runs: dict[tuple[Any, ...], Run] = field(default_factory=dict)

    def samples(self, metric: str) -> Samples:
        name = metric_of(self.method, metric)
        found: Samples = {}
        for seeds, run in self.runs.items():
            if name in run.each:
                values, weights = run.each[name], np.ones(len(run.each[name]))
                if metric == "coverage":
                    weights = run.each.get(metric_of(self.method, "uncertain_pixels"), weights)
                each = zip(_distinct(run.keys or [0] * len(values)), values, weights, strict=True)
                found |= {(seeds, key): Sample(float(v), float(w)) for key, v, w in each}
            elif name in run.metrics:
                # A baseline's seconds are those of all images.
                whole = metric == "seconds" and self.method != OURS
                found[seeds, None] = Sample(run.metrics[name] / (len(run.keys) if whole else 1), 1)
        return {key: own for key, own in found.items() if np.isfinite(own.value) and own.weight}

    def count(self, flag: str) -> int | None:
        """How many inversions are `unconverged` or `misfitting`."""
        counts = (len(run.marked.get(flag, ())) for run in self.runs.values())
        return sum(counts) if self.method == OURS else None

    @property
    def size(self) -> int:
        return sum(len(run.keys) for run in self.runs.values())


def _distinct(keys: list[int]) -> list[tuple[int, int]]:
    """An image that a run has twice counts twice."""
    seen: defaultdict[int, Iterator[int]] = defaultdict(itertools.count)
    return [(key, next(seen[key])) for key in keys]


def pooled(finished: list[Run], keys: list[str]) -> list[Row]:
    """Our rows, told apart by the settings `keys`, and then each baseline once for each problem."""
    ours = [key for key in keys if key not in SEEDS]
    theirs = [key for key in ours if key.partition(".")[0] not in OUR_GROUPS]
    rows: dict[str, Row] = {}
    for run in finished:
        for method in OURS, *run.baselines:
            # DPIR runs the network of our prior, so it depends on our settings.
            own = ours if method in (OURS, "dpir") else theirs
            settings = {key: run.settings[key] for key in own if key in run.settings}
            row = rows.setdefault(repr((method, settings)), Row(method, settings))
            seeds = tuple(map(run.settings.get, SEEDS))
            if method == OURS and seeds in row.runs:
                # Its files or its code may differ, so a repeat is neither pooled nor dropped.
                row = rows[run.name] = Row(method, settings)
            row.runs.setdefault(seeds, run)
    return sorted(rows.values(), key=lambda row: row.method != OURS)


def differences(samples: Samples, reference: Samples) -> Samples:
    """For the images that both have: under the same seeds, or else under the reference's first."""
    first = {image: own for (_, image), own in reversed(reference.items())}
    return {
        key: own._replace(value=own.value - reference.get(key, first[key[1]]).value)
        for key, own in samples.items()
        if key[1] in first
    }


def estimate(samples: Samples) -> Estimate:
    """The mean and its standard error, as `estimate` of the page's `data.js` has them.

    Images recur under each seed, so the error is clustered by both: the two variances add, less
    that of single values, which each of them holds.
    """
    if not samples:
        return None, None
    values, weights = np.array(list(samples.values())).T
    mean = float(np.average(values, weights=weights))
    gaps = weights * (values - mean) / weights.sum()

    def variance(labels: Any) -> float:
        numbers: dict[Any, int] = {}
        sums = np.bincount([numbers.setdefault(label, len(numbers)) for label in labels], gaps)
        return float(sums @ sums) * len(sums) / (len(sums) - 1) if len(sums) > 1 else 0.0

    seeds, images = map(variance, zip(*samples, strict=True))
    error = max(images + seeds - variance(samples), images, seeds) ** 0.5
    return mean, error if len(samples) > 1 else None
