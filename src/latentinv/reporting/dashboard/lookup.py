"""Every mean and paired difference that the page can be asked for, worked out in advance.

The page computes no statistic. A filter can hide any of a row's seeds, so each mean is stored for
each subset of them. Where that would be too many, the page has the subsets that keep or drop only a
few seeds, and the first and the last so many. For any other it shows the command that gives the
number.
"""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from latentinv.reporting.dashboard.pooling import Row
from latentinv.reporting.dashboard.statistics import estimates
from latentinv.reporting.dashboard.summary import Summary, Term

# So many estimates take 3 MB of the page and a few seconds, for the means and for the differences.
MOST_ESTIMATES = 150_000
# An estimate from more values than this counts as several, since it takes longer.
VALUES_OF_AN_ESTIMATE = 500
# Subsets are worked out together, in arrays of at most about so many values.
VALUES_AT_ONCE = 2**20


def lookup(
    summary: Summary, references: Sequence[Row | None], metrics: Sequence[str]
) -> tuple[dict[str, Any], np.ndarray]:
    """An index, and the means and errors (estimate, 2) that it points into.

    A reference of None stands for the rows' own means. Later `references` are left out if even
    their estimates over all seeds are too many. For the row `i` and the reference `j`, the index's
    `blocks["i j"]` has the `terms`, and the `start` of an array (subset, metric). Its subsets are
    `subsets[len(terms)]`, each with a 1 for every term that it holds.
    """
    costs = {row: _cost(row) * max(len(metrics), 1) for row in summary.rows}
    affordable = references[: max(int(MOST_ESTIMATES / max(sum(costs.values()), 1)), 1)]
    blocks = {(row, own): summary.terms(row, own) for own in affordable for row in summary.rows}
    cost_by_size: Counter[int] = Counter()
    for (row, _), terms in blocks.items():
        cost_by_size[len(terms)] += costs[row]
    depth = _affordable_depth(cost_by_size)
    places: dict[Row | None, Any] = {None: ""} | {own: at for at, own in enumerate(summary.rows)}
    index, numbers, start = {}, [np.empty((0, 2))], 0
    for (row, reference), terms in blocks.items():
        index[f"{places[row]} {places[reference]}"] = {"terms": terms, "start": start}
        numbers.append(_block(summary, row, reference, terms, tuple(metrics), depth))
        start += len(numbers[-1])
    subsets = {
        size: ["".join(map(str, own)) for own in _subsets(size, depth).astype(int)]
        for size in cost_by_size
    }
    return {"metrics": metrics, "blocks": index, "subsets": subsets}, np.concatenate(numbers)


def _cost(row: Row) -> int:
    values = sum(replicate.runs[0].size for replicate in row.replicates)
    return max(round(values / VALUES_OF_AN_ESTIMATE), 1)


def _block(
    summary: Summary,
    row: Row,
    reference: Row | None,
    terms: Sequence[Term],
    metrics: tuple[str, ...],
    depth: int,
) -> np.ndarray:
    samples, subsets = summary.samples(row, reference, terms, metrics), _subsets(len(terms), depth)
    step = max(VALUES_AT_ONCE // max(samples.values.size, 1), 1)
    parts = [estimates(samples, subsets[at : at + step]) for at in range(0, len(subsets), step)]
    return np.concatenate(parts).reshape(-1, 2)


def _kept_counts(size: int, depth: int) -> list[int]:
    """A subset of this `depth` keeps all of `size` terms but so many, or only so many."""
    return [kept for kept in range(1, size) if min(kept, size - kept) <= depth] + [size]


def _affordable_depth(cost_by_size: Counter[int]) -> int:
    def cost(depth: int) -> int:
        return sum(
            each * (2 * size + sum(math.comb(size, kept) for kept in _kept_counts(size, depth)))
            for size, each in cost_by_size.items()
        )

    depths = range(1, max(cost_by_size, default=0) // 2 + 1)
    return max(itertools.takewhile(lambda own: cost(own) <= MOST_ESTIMATES, depths), default=0)


@cache
def _subsets(size: int, depth: int) -> np.ndarray:
    """Booleans (subset, term)."""
    each = (itertools.combinations(range(size), kept) for kept in _kept_counts(size, depth))
    cuts = range(1, size) if depth else ()
    ends = [tuple(part) for cut in cuts for part in (range(cut), range(cut, size))]
    distinct = dict.fromkeys(itertools.chain(*each, ends))
    return np.array([[term in own for term in range(size)] for own in distinct], bool)
