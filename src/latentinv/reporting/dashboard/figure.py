"""The figure for a paper: each of the summary's metrics against one setting."""

import io
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from latentinv.errors import InputError
from latentinv.reporting import TRUE_TYPE
from latentinv.reporting.dashboard.pooling import Row, estimate
from latentinv.reporting.dashboard.runs import MARKS, OURS
from latentinv.reporting.dashboard.summary import Summary

# A user's text is not a formula.
STYLE = TRUE_TYPE | {"font.size": 8, "text.parse_math": False}
MARKERS = "osD^vP"
MOST_IN_LEGEND = 24


def as_pdf(summary: Summary, key: str | None) -> bytes:
    with matplotlib.rc_context(STYLE):
        figure(summary, key).savefig(file := io.BytesIO(), format="pdf", bbox_inches="tight")
    return file.getvalue()


def figure(summary: Summary, key: str | None) -> Figure:
    """Against `key`, or the setting with the most values. The best baselines are dashed."""
    values = {
        own: list(dict.fromkeys(row.settings[own] for row in summary.rows if own in row.settings))
        for own in summary.keys
    }
    if key is not None and key not in values:
        raise InputError(f"--against must be a setting that differs: {', '.join(values) or 'none'}")
    key = key or max(values, key=lambda own: len(values[own]), default="")
    places, lines = values.get(key, [""]), _lines(summary, key)
    if all(isinstance(place, int | float) for place in places):
        places.sort()
    count = max(len(summary.metrics), 1)
    drawn = Figure(figsize=(max(1.8 * count, 3.4), 2.1), layout="constrained")
    for axes, metric in zip(
        drawn.subplots(1, count, squeeze=False)[0], summary.metrics, strict=False
    ):
        for number, (name, rows) in enumerate(lines.items()):
            style = {"label": name, "color": f"C{number}", "marker": MARKERS[number % len(MARKERS)]}
            shift = 0.25 * (number / len(lines) - 0.5 + 0.5 / len(lines))
            _draw(axes, summary, metric, _placed(rows, key, places), shift, style)
        if metric == "coverage" and not summary.reference:
            axes.axhline(0.9, color="black", linestyle=":", linewidth=0.8)
        shown = range(0, len(places), -(-len(places) // 6))
        turned = any(len(str(place)) > 4 for place in places)
        axes.set_xticks(shown, [str(places[at]) for at in shown], rotation=30 * turned)
        axes.set(xlabel=key, ylabel=summary.title(metric), xlim=(-0.4, len(places) - 0.6))
    entries = {
        name: handle
        for axes in drawn.axes
        for handle, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if 1 < len(entries) <= MOST_IN_LEGEND:
        where: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": 3}
        drawn.legend(entries.values(), entries, frameon=False, **where)
    return drawn


def _lines(summary: Summary, key: str) -> dict[str, list[Row]]:
    """Our rows and each problem's best baseline, under the name of all settings but `key`."""
    best: dict[str, Row] = {}
    scored = [(estimate(row.samples("psnr"))[0], row) for row in summary.rows if row.method != OURS]
    for _, row in sorted((pair for pair in scored if pair[0] is not None), key=lambda p: p[0] or 0):
        best[repr(row.settings)] = row
    lines: dict[str, list[Row]] = {}
    for row in [*(row for row in summary.rows if row.method == OURS), *best.values()]:
        names = [
            value if isinstance(value, str) else f"{summary.label(own)}={value}"
            for own, value in row.settings.items()
            if own != key
        ]
        if row.method != OURS:
            names.insert(0, "best baseline" if key in row.settings else row.method)
        lines.setdefault(", ".join(names) or OURS, []).append(row)
    return lines


def _placed(rows: list[Row], key: str, places: list[Any]) -> dict[int, Row]:
    """A row that does not depend on `key` stands at every place."""
    return {
        at: row
        for at, place in enumerate(places)
        for row in rows
        if row.settings.get(key, place) == place
    }


def _draw(
    axes: Axes,
    summary: Summary,
    metric: str,
    rows: dict[int, Row],
    shift: float,
    style: dict[str, Any],
) -> None:
    found = np.array([summary.estimate(row, metric) for row in rows.values()], dtype=float)
    ours, x = next(iter(rows.values())).method == OURS, np.array(list(rows)) + shift
    if np.isnan(found[:, 0]).all():
        return
    axes.errorbar(x, *found.T, linestyle="-" if ours else "--", lw=1, markersize=3.5, **style)
    flagged = [
        ours and any(set(MARKS) & set(run.flags) for run in row.runs.values())
        for row in rows.values()
    ]
    hollow: dict[str, Any] = style | {
        "label": None,
        "markerfacecolor": "white",
        "markersize": 3.5,
        "zorder": 3,
    }
    axes.plot(x[flagged], found[flagged, 0], linestyle="", **hollow)
