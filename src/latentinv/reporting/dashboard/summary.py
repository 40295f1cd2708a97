"""The table for a paper: means and standard errors, beside the baselines."""

import math
from collections.abc import Sequence
from decimal import ROUND_HALF_UP, Decimal, localcontext
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from latentinv.errors import InputError
from latentinv.reporting.dashboard.filtering import Catalogue
from latentinv.reporting.dashboard.pooling import NOT_SET, Replicate, Row, pairs, pooled
from latentinv.reporting.dashboard.runs import MARKS, Run, differing
from latentinv.reporting.dashboard.settings import grouped, is_group, short_keys, short_texts
from latentinv.reporting.dashboard.sheets import Sheet, as_csv
from latentinv.reporting.dashboard.statistics import Samples, estimates, samples_of
from latentinv.reporting.dashboard.table import HEADLINE, RunTables

DEFAULT_METRICS = ("psnr", "coverage", "interval_score", "seconds")
TITLES = HEADLINE | {"psnr": "PSNR (dB)", "coverage": "90% coverage", "seconds": "s / image"}
NAMES_IN_A_CAPTION = 5
KEYS_IN_A_NAME = 4
MOST_DECIMALS = 9

Estimate = tuple[float | None, float | None]
Term = tuple[int, ...]
"""The place of a replicate in its row and, for a difference, that of its partner in the other."""


class Counts(NamedTuple):
    """What a row's numbers rest on. The last two count inversions, and a baseline has none."""

    runs: int
    images: int
    unconverged: int | None
    misfitting: int | None


class Summary:
    """The `rows` of those `runs` that the filter `where` keeps.

    With a `reference`, which names a run, the `metrics` are differences from that run's row.
    Rows and pairs are formed before the filter applies, so it only ever leaves terms out of a
    mean. That lets the page, which filters later, show the same numbers.
    """

    def __init__(
        self,
        runs: Sequence[Run],
        metrics: Sequence[str] | None = None,
        reference: str | None = None,
        where: str = "",
    ) -> None:
        self.tables, self.catalogue, self.where = RunTables.of(runs), Catalogue.of(runs), where
        self.places = [place for place, own in enumerate(self.catalogue.matching(where)) if own]
        self.runs = [runs[place] for place in self.places]
        if not self.runs:
            raise InputError(f"none of the {len(runs)} runs matches the filter {where}")
        for name in metrics or ():
            if name not in self.tables.metrics:
                raise InputError(f"no run has the metric {name}; runs.csv has those there are")
        usual = [name for name in DEFAULT_METRICS if name in self.tables.metrics]
        self.metrics, self._kept = list(metrics or usual), set(self.runs)
        finished = [run for run in runs if run.finished]
        keys = differing(finished)
        self.rows = [row for row in pooled(finished, keys) if self.kept(row.runs)]
        self.labels = short_keys(keys)
        self.keys = [key for key in keys if len(self.values(key)) > 1]
        self.reference = None if reference is None else self._row_of(reference)
        self._samples: dict[tuple[Row, tuple[str, ...]], Samples] = {}
        self._estimates: dict[tuple[Row, Row | None, str], Estimate] = {}

    def _row_of(self, name: str) -> Row:
        for row in self.rows:
            if row.baseline is None and any(run.name == name for run in row.runs):
                return row
        raise InputError(
            f"--reference must name a finished run as the table does, and one that the filter "
            f"keeps, got {name}"
        )

    def kept(self, runs: Sequence[Run]) -> list[Run]:
        return [run for run in runs if run in self._kept]

    def values(self, key: str) -> list[Any]:
        """The different values of a setting among the rows that depend on it."""
        return list(dict.fromkeys(row.settings[key] for row in self.rows if key in row.settings))

    def terms(self, row: Row, reference: Row | None) -> list[Term]:
        """What the mean of `row`, or its mean difference from `reference`, is taken over."""
        if reference is None:
            return [(at,) for at, own in enumerate(row.replicates) if self.kept(own.runs)]
        return [
            (own, theirs)
            for own, theirs in pairs(row, reference)
            if self.kept(row.replicates[own].runs) and self.kept(reference.replicates[theirs].runs)
        ]

    def samples(
        self, row: Row, reference: Row | None, terms: Sequence[Term], metrics: tuple[str, ...]
    ) -> Samples:
        """The values of `metrics`, with a run for each of the `terms`."""

        def side(of: Row, position: int) -> Samples:
            if (of, metrics) not in self._samples:
                runs = [replicate.runs[0] for replicate in of.replicates]
                self._samples[of, metrics] = samples_of(runs, of.baseline, metrics)
            return self._samples[of, metrics].of_runs([term[position] for term in terms])

        return side(row, 0) if reference is None else side(row, 0).minus(side(reference, 1))

    def estimate(self, row: Row, metric: str, paired: bool = True) -> Estimate:
        """The mean and its standard error: of the differences, if `paired` with a reference."""
        reference = self.reference if paired else None
        if (key := (row, reference, metric)) not in self._estimates:
            terms = self.terms(row, reference)
            samples = self.samples(row, reference, terms, (metric,))
            found = estimates(samples, np.ones((1, len(terms)), bool))[0, 0].tolist()
            mean, error = (None if math.isnan(part) else part for part in found)
            self._estimates[key] = mean, error
        return self._estimates[key]

    def used(self, row: Row) -> list[Replicate]:
        """The replicates behind the row's numbers."""
        return [row.replicates[term[0]] for term in self.terms(row, self.reference)]

    def names(self, row: Row) -> list[str]:
        """The name of one run for each of them."""
        return [self.kept(replicate.runs)[0].name for replicate in self.used(row)]

    def title(self, metric: str) -> str:
        return ("Δ " if self.reference else "") + TITLES.get(metric, metric)

    @cached_property
    def short_values(self) -> dict[str, dict[str, str]]:
        return {key: short_texts(map(str, self.values(key))) for key in self.keys}

    @cached_property
    def choices(self) -> list[str]:
        """The keys that are groups, such as `operator`."""
        return [key for key in self.keys if any(is_group(key, run.settings) for run in self.runs)]

    def naming(self, keys: Sequence[str]) -> list[str]:
        """The `keys` for a legend. Of many, only those that it takes to tell the rows apart."""
        if len(keys) <= KEYS_IN_A_NAME:
            return list(keys)

        def different(chosen: list[str]) -> int:
            return len({(row.baseline, *map(row.settings.get, chosen)) for row in self.rows})

        needed: list[str] = []
        for key in sorted(keys, key=lambda own: own not in self.choices):
            needed += [key] * (different([*needed, key]) > different(needed))
        return needed

    def phrases(self, row: Row) -> dict[str, str]:
        """Each of the row's settings for a legend. The name of a choice needs no key before it."""
        found = {}
        for key in self.keys:
            if (value := row.settings.get(key, NOT_SET)) != NOT_SET:
                text = self.short_values[key][str(value)]
                found[key] = text if key in self.choices else f"{self.labels[key]}={text}"
        return found

    @property
    def selection(self) -> list[str]:
        return [f"Only runs that match the filter: {self.where}."] if self.where else []

    @property
    def omissions(self) -> list[str]:
        """A sentence for each kind of run that the summary lacks, or cannot describe."""
        lacking = grouped((run for run in self.runs if not run.finished), lambda run: run.status)
        sentences = [f"Left out as {runs[0].status}: {_listed(runs)}." for runs in lacking]
        if unknown := [run for run in self.runs if run.finished and "config" in run.settings]:
            sentences.append(f"Not pooled, for want of a config: {_listed(unknown)}.")
        return sentences

    @property
    def caption(self) -> list[str]:
        what = "Means ± one standard error over images and seeds."
        if self.reference:
            phrases = self.phrases(self.reference)
            named = [phrases[key] for key in self.naming(self.keys) if key in phrases]
            described = f"{self.reference.method} with {', '.join(named)}".removesuffix(" with ")
            what = (
                f"Paired differences (Δ) ± one standard error: each row minus the reference, "
                f"{described} ({_listed(self.kept(self.reference.runs))}), on the same images."
            )
        return [what, *self.selection, *self.omissions]

    def csv(self) -> str:
        difference = "_difference" if self.reference else ""
        numbers = [f"{name}{difference}{end}" for name in self.metrics for end in ("", "_se")]
        reference = [" ".join(self.names(self.reference))] if self.reference else []
        last = ["run_names"] + ["reference"] * len(reference)
        lines: list[list[Any]] = [["method", *self.keys, *Counts._fields, *numbers, *last]]
        for row in self.rows:
            found = [part for metric in self.metrics for part in self.estimate(row, metric)]
            counts, names = counts_of(row, self.used(row)), " ".join(self.names(row))
            settings = map(row.settings.get, self.keys)
            lines.append([row.method, *settings, *counts, *found, names, *reference])
        return as_csv(lines)

    @cached_property
    def sheet(self) -> Sheet:
        names = (self.method_name(r) + " (reference)" * (r is self.reference) for r in self.rows)
        columns = [["Method", *names]]
        for key in self.keys:
            columns.append([self.labels[key], *(str(r.settings.get(key, "")) for r in self.rows)])
        for metric in self.metrics:
            found = [self.estimate(row, metric) for row in self.rows]
            columns.append([self.title(metric), *_rounded(found)])
        counts = [counts_of(row, self.used(row)) for row in self.rows]
        columns.append(["Converged", *map(_converged, counts)])
        if any(misfits := [own.misfitting for own in counts]):
            columns.append(["Misfits", *("" if own is None else str(own) for own in misfits)])
        rows = [list(line) for line in zip(*columns, strict=True)]
        return Sheet(rows, 1 + len(self.keys), self.caption)

    def method_name(self, row: Row) -> str:
        biased = row.baseline is None and "unadjusted" in row.runs[0].flags
        return row.method + " (unadjusted)" * biased


def counts_of(row: Row, replicates: Sequence[Replicate]) -> Counts:
    runs = [replicate.runs[0] for replicate in replicates]
    marked = [sum(len(run.marked[mark]) for run in runs) for mark in MARKS]
    return Counts(
        len(runs), sum(run.size for run in runs), *([None] * 2 if row.baseline else marked)
    )


def _listed(runs: Sequence[Run]) -> str:
    names, more = [run.name for run in runs[:NAMES_IN_A_CAPTION]], len(runs) - NAMES_IN_A_CAPTION
    return f"run{'s' * (len(runs) > 1)} {', '.join(names)}" + f" and {more} more" * (more > 0)


def _converged(counts: Counts) -> str:
    if counts.unconverged is None or not counts.images:
        return ""
    return f"{counts.images - counts.unconverged}/{counts.images}"


def _rounded(found: Sequence[Estimate]) -> list[str]:
    """With the decimals that give a typical error two digits, or else the largest value three.

    A cell that would then show hardly a digit gets more. `rounded` in `summary.js` prints the
    page's table in the same way.
    """
    sizes = sorted(error for _, error in found if error)
    sizes = sizes or [max((abs(mean) / 10 for mean, _ in found if mean), default=1.0)]

    def cell(parts: list[float]) -> str:
        size = min(sizes[len(sizes) // 2], max(map(abs, parts), default=0) or math.inf)
        decimals = min(max(1 - math.floor(math.log10(size)), 0), MOST_DECIMALS)
        return " ± ".join(format(Decimal(part), f"z.{decimals}f") for part in parts)

    # JavaScript rounds an exact half away from zero.
    with localcontext(rounding=ROUND_HALF_UP):
        return [cell([part for part in own if part is not None]) for own in found]
