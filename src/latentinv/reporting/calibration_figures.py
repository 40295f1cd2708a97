"""Figures that show whether error bars hold."""

from typing import Any

from matplotlib.figure import Figure
from torch import Tensor

from latentinv.reporting.canvas import page

RANK_BINS = 8


def calibration_figure(curves: dict[str, Any]) -> Figure:
    """Coverage against level, and error against predicted spread. Both should be diagonal."""
    figure, ((left, right),) = page(1, 2, (7.5, 3.5))
    left.plot(curves["levels"], curves["coverage"], "o-")
    left.set(xlabel="Level of the interval", ylabel="Coverage of uncertain pixels", ylim=(0, 1.02))
    right.plot(curves["predicted_std"], curves["rms_error"], "o-")
    right.set(xlabel="Predicted standard deviation", ylabel="RMS error")
    right.locator_params(nbins=5)
    for panel, start in (left, 0.5), (right, 0):
        panel.axline((start, start), slope=1, color="gray", linestyle="--", linewidth=1)
    return figure


def rank_figure(ranks: dict[str, Tensor], p_values: dict[str, float]) -> Figure:
    """A histogram for each quantity's ranks in [0, 1], on the band that holds 99% of flat bins."""
    from scipy.stats import binom  # Slow to import, and most runs never need it.

    rows = -(-len(ranks) // 6)
    figure, axes = page(rows, 6, (11, 1.4 * rows + 0.4))
    for panel in axes.flat:
        panel.set_axis_off()
    for panel, (name, values) in zip(axes.flat, ranks.items(), strict=False):
        panel.axhspan(*binom.interval(0.99, len(values), 1 / RANK_BINS), color="0.85")
        panel.stairs(values.histc(RANK_BINS, 0, 1).numpy(), fill=True, alpha=0.6)
        panel.set_title(f"{name}, p = {p_values[name]:.2g}", fontsize=8)
    figure.suptitle("Rank of the truth among posterior draws", fontsize=10)
    return figure
