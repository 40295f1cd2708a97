"""The reconstructions of 1-D signals, as curves inside their credible bands."""

import textwrap

from matplotlib.figure import Figure
from torch import Tensor

from latentinv.arrays.padding import cropped
from latentinv.inference.posterior import Posterior
from latentinv.reporting.canvas import ALARM, page

# With so few values, as of a handful of parameters, each gets a marker and an error bar.
FEW_VALUES = 16


def signal_reconstructions(
    posterior: Posterior, measured: list[Tensor], truth: Tensor | None, index: list[int]
) -> Figure:
    """A row for each of `index`, with its `measured` values (channel, row, column) if given."""
    titles = ["Measurement"] * bool(measured) + ["Mean, with its 90% interval", "Std"]
    figure, axes = page(len(index), len(titles), (3.6 * len(titles), 1.8 * len(index) + 0.5))
    columns, notes = (posterior.mean, *posterior.interval(0.9), posterior.std), posterior.concerns()
    for row, i in enumerate(index):
        *_, estimate, spread = panels = axes[row]
        shape = posterior.shapes[i].tolist()
        channels = zip(*(cropped(own[i], shape)[:, 0].numpy() for own in columns), strict=True)
        few, along = shape[-1] <= FEW_VALUES, range(shape[-1])
        for number, (mean, lower, upper, std) in enumerate(channels):
            colour = f"C{number}"
            if not posterior.misfit[i]:
                band = estimate.vlines if few else estimate.fill_between
                band(along, lower, upper, color=colour, alpha=0.3, linewidth=4 * few)
                spread.plot(std, ".-" if few else "-", color=colour, linewidth=1)
            estimate.plot(mean, "o" if few else "-", color=colour, linewidth=1)
        if truth is not None:
            true = cropped(truth[i], shape)[:, 0].T.numpy()
            lines = estimate.plot(true, "kx" if few else "k--", linewidth=0.8)
            if not row:
                estimate.legend(lines[:1], ["Truth"], fontsize=8, frameon=False)
        if measured:
            panels[0].plot(measured[row].flatten(0, -2).T.numpy(), ".", markersize=3)
        if notes[i]:
            note = textwrap.fill(notes[i], 40)
            spread.text(0.02, 0.05, note, color=ALARM, fontsize=8, transform=spread.transAxes)
        spread.set_ylim(bottom=0)
        panels[0].set_ylabel(posterior.labels[i][-24:], fontsize=8, parse_math=False)
    for panel, title in zip(axes[0], titles, strict=True):
        panel.set_title(title, fontsize=10)
    return figure
