"""Rows of line plots, which are most of the experiments' figures."""

from dataclasses import dataclass, field
from typing import Any

from matplotlib.figure import Figure

from latentinv.reporting.canvas import page


@dataclass(frozen=True)
class Panel:
    """`lines` maps a label to x, y and optionally a Matplotlib format; `marks` to an x to mark.

    `log` names the axes that are logarithmic, and `level` is a height to show.
    """

    title: str
    xlabel: str
    ylabel: str
    lines: dict[str, tuple[Any, ...]]
    log: str = ""
    marks: dict[str, float] = field(default_factory=dict)
    level: float | None = None


def curves(*panels: Panel) -> Figure:
    figure, axes = page(1, len(panels), (3.9 * len(panels) + 0.5, 3.5))
    for plot, panel in zip(axes[0], panels, strict=True):
        for label, line in panel.lines.items():
            plot.plot(*line, label=label, markersize=3.5, linewidth=1.3)
        for number, (label, x) in enumerate(panel.marks.items(), len(panel.lines)):
            plot.axvline(x, label=label, color=f"C{number}", linestyle=":")
        if panel.level is not None:
            plot.axhline(panel.level, color="gray", linestyle="--", linewidth=1)
        plot.set(xlabel=panel.xlabel, ylabel=panel.ylabel)
        plot.set(**{f"{axis}scale": "log" for axis in panel.log})
        plot.set_title(panel.title, fontsize=10)
        if len(panel.lines) + len(panel.marks) > 1:
            plot.legend(frameon=False, fontsize=8)
    return figure
