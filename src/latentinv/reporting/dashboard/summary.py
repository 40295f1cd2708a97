"""The table for a paper: means and standard errors, beside the baselines."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from latentinv.errors import InputError
from latentinv.reporting.dashboard.pooling import Estimate, Row, differences, estimate, pooled
from latentinv.reporting.dashboard.runs import MARKS, OURS, Run
from latentinv.reporting.dashboard.sheets import Sheet, as_csv
from latentinv.reporting.dashboard.table import HEADLINE, differing, metric_names

DEFAULT_METRICS = ("psnr", "coverage", "interval_score", "seconds")
TITLES = HEADLINE | {"psnr": "PSNR (dB)", "coverage": "90% coverage", "seconds": "s / image"}


class Summary:
    """With a `reference`, which names a run, the `metrics` are differences from that run's row."""

    def __init__(
        self, runs: list[Run], metrics: Sequence[str] | None, reference: str | None
    ) -> None:
        known, finished = metric_names(runs), [run for run in runs if run.status == "finished"]
        for name in metrics or ():
            if name not in known:
                raise InputError(f"no run has the metric {name}; runs.csv has those there are")
        self.metrics = list(metrics or (name for name in DEFAULT_METRICS if name in known))
        keys = differing(finished)
        self.rows = pooled(finished, keys)
        self.keys = [key for key in keys if any(key in row.settings for row in self.rows)]
        self.reference = None if reference is None else self._row_of(reference)

    def _row_of(self, name: str) -> Row:
        for row in self.rows:
            if any(run.name == name for run in row.runs.values()):
                return row
        raise InputError(f"--reference must name a finished run as the table does, got {name}")

    def title(self, metric: str) -> str:
        return ("Δ " if self.reference else "") + TITLES.get(metric, metric)

    def estimate(self, row: Row, metric: str) -> Estimate:
        samples = row.samples(metric)
        if self.reference:
            samples = differences(samples, self.reference.samples(metric))
        return estimate(samples)

    def label(self, key: str) -> str:
        """The end of a setting's name, unless another has it too."""
        ends = [own.rpartition(".")[2] for own in self.keys]
        end = key.rpartition(".")[2]
        return end if ends.count(end) == 1 else key

    def csv(self) -> str:
        names = [name for metric in self.metrics for name in (metric, f"{metric}_se")]
        lines: list[list[Any]] = [["method", *self.keys, "runs", "images", *MARKS, *names]]
        for row in self.rows:
            numbers = [part for metric in self.metrics for part in self.estimate(row, metric)]
            counts = len(row.runs), row.size, *map(row.count, MARKS)
            lines.append([row.method, *map(row.settings.get, self.keys), *counts, *numbers])
        return as_csv(lines)

    @cached_property
    def sheet(self) -> Sheet:
        columns = [["Method", *map(_method, self.rows)]]
        for key in self.keys:
            columns.append([self.label(key), *(str(r.settings.get(key, "")) for r in self.rows)])
        for metric in self.metrics:
            found = [self.estimate(row, metric) for row in self.rows]
            columns.append([self.title(metric), *_rounded(found)])
        columns.append(["Converged", *map(_converged, self.rows)])
        if any(counts := [row.count("misfitting") for row in self.rows]):
            columns.append(["Misfits", *("" if own is None else str(own) for own in counts)])
        return Sheet([list(line) for line in zip(*columns, strict=True)], 1 + len(self.keys))


def _method(row: Row) -> str:
    biased = row.method == OURS and any("unadjusted" in run.flags for run in row.runs.values())
    return row.method + " (unadjusted)" * biased


def _converged(row: Row) -> str:
    failed = row.count("unconverged")
    return "" if failed is None or not row.size else f"{row.size - failed}/{row.size}"


def _rounded(found: list[Estimate]) -> list[str]:
    """With the decimals that give a typical error two digits, or else the largest value three."""
    sizes = sorted(error for _, error in found if error)
    sizes = sizes or [max((abs(mean) / 10 for mean, _ in found if mean), default=1.0)]
    style = f"z.{min(max(1 - math.floor(math.log10(sizes[len(sizes) // 2])), 0), 9)}f"
    return [" ± ".join(format(part, style) for part in own if part is not None) for own in found]
