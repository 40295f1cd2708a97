"""The same images by several methods, side by side."""

import torch
from matplotlib.figure import Figure
from torch import Tensor

from latentinv.reporting.canvas import draw_grid, page


def side_by_side(
    columns: dict[str, Tensor], scale: tuple[float, float], shapes: Tensor | None = None
) -> Figure:
    """A column for each title's images (row, *shape), all on one grey scale.

    `shapes` (row, 3) are those of padded images.
    """
    images = torch.stack([part.float() for part in columns.values()], 1)
    figure, axes = page(1, 1, (1.15 * len(columns) + 0.2, 1.15 * len(images) + 0.6))
    draw_grid(axes[0, 0], images, scale, shapes=shapes)
    axes[0, 0].set_xticks(range(len(columns)), list(columns), fontsize=9)
    axes[0, 0].tick_params(length=0, labeltop=True, labelbottom=False)
    return figure
