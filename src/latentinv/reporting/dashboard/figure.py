"""The figure for a paper: each of the summary's metrics against one setting."""

import io
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from latentinv.errors import InputError
from latentinv.reporting import TRUE_TYPE
from latentinv.reporting.dashboard.pooling import NOT_SET, Replicate, Row
from latentinv.reporting.dashboard.runs import MARKS, OURS
from latentinv.reporting.dashboard.settings import grouped
from latentinv.reporting.dashboard.summary import Summary

# A user's text is not a formula.
STYLE = TRUE_TYPE | {"font.size": 8, "text.parse_math": False}
MARKERS = "osD^vPX"
# With Matplotlib's ten colours, so many lines look different. A legend for more would not help.
MOST_IN_LEGEND = 10 * len(MARKERS)
CHARACTERS_PER_INCH = 16

Line = dict[int, Row]
"""The row at each place of the axis."""


def as_pdf(summary: Summary, key: str | None) -> bytes:
    with matplotlib.rc_context(STYLE):
        figure(summary, key).savefig(file := io.BytesIO(), format="pdf", bbox_inches="tight")
    return file.getvalue()


def axis_key(summary: Summary, key: str | None) -> str:
    """The setting `key`, or else the one with the most values, numbers first. It may be empty."""
    if key is not None and key not in summary.keys:
        known = ", ".join(summary.keys) or "none"
        raise InputError(f"--against must be a setting that differs: {known}")

    def merit(own: str) -> tuple[int, bool]:
        places = places_of(summary, own)
        return len(places), not isinstance(places[0], str)

    return key or max(summary.keys, key=merit, default="")


def places_of(summary: Summary, key: str) -> list[Any]:
    """The values along the axis: numbers in rising order, and then the others as they came."""
    ours = [row.settings[key] for row in summary.rows if not row.baseline and key in row.settings]
    values = list(dict.fromkeys(ours)) or summary.values(key) or [NOT_SET]
    return sorted(values, key=lambda own: (1, own == NOT_SET) if isinstance(own, str) else (0, own))


def is_flagged(row: Row, replicates: Sequence[Replicate]) -> bool:
    """Whether a point is drawn hollow, because one of its runs has not converged or misfits."""
    flags = {flag for replicate in replicates for flag in replicate.runs[0].flags}
    return row.baseline is None and not flags.isdisjoint(MARKS)


def figure(summary: Summary, key: str | None) -> Figure:
    """Against `key`, or the setting with the most values. The best baselines are dashed."""
    key = axis_key(summary, key)
    places = places_of(summary, key)
    lines, count = _lines(summary, key, places), max(len(summary.metrics), 1)
    ticks = [summary.short_values[key][str(own)] or "not set" for own in places] if key else [""]
    turned, width = any(len(tick) > 4 for tick in ticks), max(1.8 * count, 3.4)
    height = 2.1 + turned * max(map(len, ticks)) / (2 * CHARACTERS_PER_INCH)
    drawn = Figure(figsize=(width, height), layout="constrained")
    panels = drawn.subplots(1, count, squeeze=False)[0]
    for axes, metric in zip(panels, summary.metrics, strict=False):
        for number, (name, line) in enumerate(lines):
            style = {"label": name, "color": f"C{number}", "marker": MARKERS[number % len(MARKERS)]}
            shift = 0.25 * (number / len(lines) - 0.5 + 0.5 / len(lines))
            _draw(axes, summary, metric, line, shift, style)
        if metric == "coverage" and not summary.reference:
            axes.axhline(0.9, color="black", linestyle=":", linewidth=0.8)
        shown = range(0, len(places), -(-len(places) // 6))
        turn: dict[str, Any] = {"rotation": 60, "ha": "right"} if turned else {}
        axes.set_xticks(shown, [ticks[at] for at in shown], **turn)
        axes.set(xlabel=key, ylabel=summary.title(metric), xlim=(-0.4, len(places) - 0.6))
    _explain(drawn, summary, int(width * CHARACTERS_PER_INCH))
    return drawn


def _explain(drawn: Figure, summary: Summary, characters: int) -> None:
    """A legend below and, unless these are the plain means of all runs, the caption above."""
    entries = {
        name: handle
        for axes in drawn.axes
        for handle, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if 1 < len(entries) <= MOST_IN_LEGEND:
        names = [textwrap.fill(name, characters) for name in entries]
        columns = min(max(characters // (max(map(len, entries)) + 8), 1), 3)
        where: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0)}
        drawn.legend(entries.values(), names, frameon=False, ncols=columns, **where)
    if summary.reference or summary.selection or summary.omissions:
        drawn.text(0, 1.02, textwrap.fill(" ".join(summary.caption), characters), va="bottom")


def _lines(summary: Summary, key: str, places: list[Any]) -> list[tuple[str, Line]]:
    """Our rows and each problem's best baseline, under the name of their settings but `key`.

    A row that does not depend on `key` stands at every place.
    """

    def psnr(row: Row) -> float | None:
        return summary.estimate(row, "psnr", paired=False)[0]

    def others(row: Row) -> tuple[tuple[str, Any], ...]:
        settings = row.problem if row.baseline else row.settings
        return tuple(item for item in settings.items() if item[0] != key)

    ours = [row for row in summary.rows if not row.baseline]
    scored = [row for row in summary.rows if row.baseline and psnr(row) is not None]
    lines, naming = [], summary.naming([own for own in summary.keys if own != key])
    for rows in *grouped(ours, others), *grouped(scored, others):
        line = {}
        for at, place in enumerate(places):
            if here := [row for row in rows if row.settings.get(key, place) == place]:
                line[at] = max(here, key=lambda row: psnr(row) or 0)
        phrases, methods = summary.phrases(rows[0]), {row.method for row in line.values()}
        names = [phrases[own] for own in naming if own in phrases and own in dict(others(rows[0]))]
        if rows[0].baseline:
            names.insert(0, methods.pop() if len(methods) == 1 else "best baseline")
        if line:
            # Matplotlib leaves a name out of the legend if it starts with an underscore.
            name = ", ".join(names) or OURS
            lines.append((" " * name.startswith("_") + name, line))
    return lines


def _draw(
    axes: Axes, summary: Summary, metric: str, line: Line, shift: float, style: dict[str, Any]
) -> None:
    rows, x = list(line.values()), np.array(list(line)) + shift
    found = np.array([summary.estimate(row, metric) for row in rows], dtype=float)
    if np.isnan(found[:, 0]).all():
        return
    dashes = "--" if rows[0].baseline else "-"
    axes.errorbar(x, *found.T, linestyle=dashes, lw=1, markersize=3.5, **style)
    flagged = [is_flagged(row, summary.used(row)) for row in rows]
    hollow: dict[str, Any] = style | {"label": None, "markerfacecolor": "white", "zorder": 3}
    axes.plot(x[flagged], found[flagged, 0], linestyle="", markersize=3.5, **hollow)
