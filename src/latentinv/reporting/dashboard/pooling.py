"""Which results form one row of the summary, and which of two rows' results are paired.

A row holds the results of one method that differ only in their seeds. No baseline is known here by
its name: whether one depends on our prior is read from its scores.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from latentinv.reporting.dashboard.runs import OURS, Run, metric_of
from latentinv.reporting.dashboard.settings import Settings, group_of, grouped, is_seed

# The groups of settings that describe our method, and not the problem that it is given.
OUR_GROUPS = ("model", "trainer", "prior", "sampler", "algebra", "checkpoint", "repeat", "version")
# PSNRs that are closer than this, in dB, are one result. A GPU's rounding stays below it.
SAME_PSNR = 1e-3
NOT_SET = ""


@dataclass(eq=False)
class Replicate:
    """A method's result under one choice of seeds.

    Several `runs` can hold it, as all samplers' runs hold the same baseline. The first gives the
    numbers.
    """

    runs: list[Run]

    @cached_property
    def seeds(self) -> Settings:
        return {key: value for key, value in self.runs[0].settings.items() if is_seed(key)}

    def has_seeds_of(self, other: "Replicate") -> bool:
        """Only seeds that both have count, since not every operator or prior takes one."""
        return all(other.seeds.get(key, value) == value for key, value in self.seeds.items())


@dataclass(eq=False)
class Row:
    """A `baseline`, or else our method, with the `settings` that its results depend on.

    `problem` has those of the settings that describe the inverse problem.
    """

    baseline: str | None
    replicates: list[Replicate]
    settings: Settings = field(default_factory=dict)
    problem: Settings = field(default_factory=dict)

    @property
    def method(self) -> str:
        if self.baseline is None:
            return OURS
        return self.baseline + " (baseline)" * (self.baseline == OURS)

    @property
    def runs(self) -> list[Run]:
        return [run for replicate in self.replicates for run in replicate.runs]


def pooled(finished: Sequence[Run], keys: Sequence[str]) -> list[Row]:
    """Our rows and then the baselines', for runs that differ in the settings `keys`."""
    keys = [key for key in keys if not is_seed(key)]
    rows = []
    for baseline in None, *dict.fromkeys(name for run in finished for name in run.baselines):
        having = [run for run in finished if baseline is None or baseline in run.baselines]
        rows += _rows_of(baseline, having, keys)
    order = {run: place for place, run in enumerate(finished)}
    return sorted(rows, key=lambda row: (row.baseline is not None, order[row.runs[0]]))


def _rows_of(baseline: str | None, runs: list[Run], keys: list[str]) -> list[Row]:
    ours = [key for key in keys if group_of(key) in OUR_GROUPS]
    problem = [key for key in keys if group_of(key) not in (*OUR_GROUPS, "baseline")]
    own = ours if baseline is None else [k for k in keys if k.startswith(f"baseline.{baseline}.")]
    rows = []
    for alike in _split(runs, problem + own):
        found: list[Row] = []
        for series in _split(alike, ours):
            parts = [series] if _is_consistent(baseline, series) else _split(series, keys)
            for part in parts:
                _add(found, Row(baseline, _replicates(part)))
        # Further settings name the rows only if the method has turned out to depend on them.
        telling = [key for key in keys if len({_value(row, key) for row in found}) > 1]
        for row in found:
            row.settings = {key: _value(row, key) for key in keys if key in problem + own + telling}
            row.problem = {key: row.settings[key] for key in problem}
        rows += found
    return rows


def _split(runs: Iterable[Run], keys: Sequence[str]) -> list[list[Run]]:
    return grouped(runs, lambda run: tuple(map(run.settings.get, keys)))


def _replicates(runs: list[Run]) -> list[Replicate]:
    seeds = [key for key in runs[0].settings if is_seed(key)]
    return [Replicate(own) for own in _split(runs, seeds)]


def _is_consistent(baseline: str | None, runs: list[Run]) -> bool:
    """Whether those of the `runs` that have the same seeds have the same result."""
    each = _replicates(runs)
    return all(_same_result(baseline, own.runs[0], run) for own in each for run in own.runs[1:])


def _same_result(baseline: str | None, one: Run, other: Run) -> bool:
    first, second = (run.each.get(metric_of(baseline, "psnr"), np.empty(0)) for run in (one, other))
    comparable = one.image_ids == other.image_ids and first.shape == second.shape
    return comparable and np.allclose(first, second, rtol=0, atol=SAME_PSNR, equal_nan=True)


def _add(rows: list[Row], new: Row) -> None:
    """Join `new` to a row that shares seeds with it and has the same results there, if one does."""
    for row in rows:
        shared = _matching(new, row, Replicate.has_seeds_of)
        both = [(new.replicates[i], row.replicates[j]) for i, j in shared]
        if both and all(_same_result(row.baseline, a.runs[0], b.runs[0]) for a, b in both):
            for own, known in both:
                known.runs += own.runs
            joined = {own for own, _ in both}
            row.replicates += [own for own in new.replicates if own not in joined]
            return
    rows.append(new)


def _value(row: Row, key: str) -> Any:
    """The row's value of a setting, or a list in words if its runs have several."""
    values = sorted({run.settings.get(key, NOT_SET) for run in row.runs}, key=str)
    return values[0] if len(values) == 1 else ", ".join(map(str, values))


def pairs(row: Row, reference: Row) -> list[tuple[int, int]]:
    """The replicates of `row` and of `reference` to subtract from each other, by their places.

    Pairs share all their seeds or, if none do, `seed`, which decides the noise. Rows with no seed
    in common are taken in order, and are paired by their images alone.
    """
    return (
        _matching(row, reference, Replicate.has_seeds_of)
        or _matching(row, reference, lambda a, b: a.seeds.get("seed") == b.seeds.get("seed"))
        or list(zip(range(len(row.replicates)), itertools.cycle(range(len(reference.replicates)))))
    )


def _matching(
    row: Row, other: Row, match: Callable[[Replicate, Replicate], bool]
) -> list[tuple[int, int]]:
    """Each replicate of `row` with the first of `other` that it matches."""
    found = []
    for place, own in enumerate(row.replicates):
        partners = (at for at, theirs in enumerate(other.replicates) if match(own, theirs))
        found += [(place, at) for at in itertools.islice(partners, 1)]
    return found
