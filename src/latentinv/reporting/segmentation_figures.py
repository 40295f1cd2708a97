"""Measured scans: the baselines, the probability of being solid, and where that is in doubt."""

import torch
from matplotlib.figure import Figure
from torch import Tensor

from latentinv.inference.posterior import Posterior
from latentinv.reporting.canvas import draw_grid, label_rows, limits, page

TITLES = {"fbp": "FBP", "tv": "Total variation"}


def scans_figure(
    posterior: Posterior,
    rows: slice,
    baselines: dict[str, Tensor],
    probability: Tensor,
    truths: list[Tensor],
) -> Figure:
    """A row for each of the `rows`, to which the other arguments are already cut."""
    columns = {TITLES.get(k, k): (own, limits(own), "gray") for k, own in baselines.items()}
    columns["latentinv: P(acrylic)"] = probability[:, None], (0, 1), "gray"
    columns["Standard deviation"] = posterior.std[rows], (0, 0.5), "magma"
    if truths:
        columns["Truth"] = torch.stack(truths)[:, None].float(), (0, 1), "gray"
    figure, axes = page(1, len(columns), (2 * len(columns) + 1.7, 1.95 * len(probability) + 0.65))
    for panel, (title, (images, scale, colours)) in zip(axes[0], columns.items(), strict=True):
        draw_grid(panel, images[:, None], scale, colours, bar=True)
        panel.set_title(title, fontsize=10)
    labels = [name.removeprefix("htc2022_")[-28:] for name in posterior.labels[rows]]
    label_rows(axes[0, 0], labels, posterior.concerns()[rows])
    return figure
