"""The tables with a row for each run, and for each observation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from latentinv.reporting.dashboard.runs import OURS, PER_IMAGE, Run, differing, metric_of
from latentinv.reporting.dashboard.sheets import Sheet, as_csv

HEADLINE = {
    "psnr": "PSNR",
    "ssim": "SSIM",
    "coverage": "Coverage",
    "interval_score": "Interval score",
    "log_evidence": "Log evidence",
    "mc_error": "MC error",
    "rhat_max": "R-hat",
    "ess_min": "ESS",
    "seconds": "Seconds per image",
}
STYLES = {"psnr": ".2f", "log_evidence": ".1f", "ess_min": ".0f"}
# The size of these depends on the images, so they get three digits wherever the point is.
ANY_SIZE = ("interval_score", "seconds")
WARNINGS_IN_A_CELL = 3


def metric_names(runs: Sequence[Run]) -> list[str]:
    """All of them, headline ones first."""
    names = {name for run in runs for name in run.metrics}
    return [name for name in HEADLINE if name in names] + sorted(names - set(HEADLINE))


def number_text(name: str, value: float | None) -> str:
    if value is None:
        return ""
    if name in ANY_SIZE:
        return format(value, "#.3g" if abs(value) < 99.95 else ".0f")
    return format(value, STYLES.get(name, ".3f"))


@dataclass
class RunTables:
    """Tables whose columns are the settings `keys` and the `metrics`, for any choice of runs."""

    keys: list[str]
    metrics: list[str]

    @classmethod
    def of(cls, runs: Sequence[Run]) -> "RunTables":
        return cls(differing(runs), metric_names(runs))

    @property
    def headline_metrics(self) -> list[str]:
        return [name for name in self.metrics if name in HEADLINE]

    def csv_heading(self) -> str:
        return as_csv([["run", "status", "flags", *self.keys, *self.metrics, "note"]])

    def csv_line(self, run: Run) -> str:
        more = len(run.warnings) - WARNINGS_IN_A_CELL
        note = run.problems + run.warnings[:WARNINGS_IN_A_CELL] + [f"And {more} more."] * (more > 0)
        values = [*map(run.settings.get, self.keys), *map(run.metrics.get, self.metrics)]
        return as_csv([[run.name, run.status, " ".join(run.flags), *values, " ".join(note)]])

    def csv(self, runs: Sequence[Run]) -> str:
        """Every metric."""
        return self.csv_heading() + "".join(map(self.csv_line, runs))

    def observations_csv(self, runs: Sequence[Run]) -> str:
        """A row for each run, method and observation."""
        lines: list[list[Any]] = [["run", *self.keys, "method", "observation", *PER_IMAGE, "flags"]]
        for run in runs:
            settings = list(map(run.settings.get, self.keys))
            for baseline in None, *run.baselines:
                each = [run.each.get(metric_of(baseline, name)) for name in PER_IMAGE]
                for index in range(max((len(own) for own in each if own is not None), default=0)):
                    values = ["" if own is None else own[index] for own in each]
                    flags = "" if baseline else " ".join(run.flags_of(index))
                    lines.append([run.name, *settings, baseline or OURS, index, *values, flags])
        return as_csv(lines)

    def cells(self, run: Run) -> list[str]:
        """The settings and the headline metrics, as people read them."""
        settings = [str(run.settings.get(key, "")) for key in self.keys]
        return settings + [number_text(own, run.metrics.get(own)) for own in self.headline_metrics]

    def headline(self, runs: Sequence[Run], caption: Sequence[str] = ()) -> Sheet:
        rows = [["Run", "Status", *self.keys, *(HEADLINE[own] for own in self.headline_metrics)]]
        rows += [[run.name, ", ".join(run.flags) or run.status, *self.cells(run)] for run in runs]
        return Sheet(rows, 2 + len(self.keys), caption)
