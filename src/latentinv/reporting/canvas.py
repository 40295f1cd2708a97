"""What all figures share: a page, and columns of images on one colour scale."""

import io
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from latentinv.arrays.outliers import without_outliers
from latentinv.arrays.padding import cropped
from latentinv.arrays.tensors import is_volume
from latentinv.reporting import TRUE_TYPE
from latentinv.reporting.projections import projections
from latentinv.system.atomic import atomic_buffer

ALARM = "#c1121f"
# A value that was not measured must not look like a bright or a dark one.
MISSING_COLOUR = "#7fa6c9"
CELL_PIXELS = 128
NOTE_WIDTH = 26
SCREEN_DPI = 110
# The colours of a spread. Its low values stay apart in them, which they do not near black.
SPREAD_COLOURS = "viridis"
# This share of the pixels lie within a spread's colour scale.
SPREAD_SHARE = 0.995


class Page(Figure):
    """A figure of `size` inches that a notebook shows once, with no help from pyplot."""

    def __init__(self, size: tuple[float, float]) -> None:
        super().__init__(figsize=size, layout="constrained")

    def _repr_png_(self) -> bytes:
        self.savefig(file := io.BytesIO(), format="png", dpi=SCREEN_DPI)
        return file.getvalue()


def page(rows: int, columns: int, size: tuple[float, float], **shared: Any) -> tuple[Figure, Any]:
    """A figure of `size` inches and its axes, as an array (row, column)."""
    figure = Page(size)
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


@dataclass(frozen=True)
class Album:
    """A folder of figures, as PNG and perhaps as PDF too."""

    folder: Path
    pdf: bool = False

    def save(self, figure: Figure, name: str) -> None:
        for kind in ["png"] + ["pdf"] * self.pdf:
            with atomic_buffer(self.folder / f"{name}.{kind}") as file, rc_context(TRUE_TYPE):
                figure.savefig(file, format=kind, dpi=SCREEN_DPI if kind == "png" else 300)


def limits(*images: Tensor) -> tuple[float, float]:
    """The smallest and largest finite values, apart from outliers such as a stuck pixel's."""
    images = tuple(
        without_outliers(part.flatten(0, -4))
        if part.ndim >= 4 and part.numel() and part.isfinite().all()
        else part
        for part in images
    )
    values = torch.cat([part[part.isfinite()] for part in images] + [images[0].new_zeros(0)])
    return (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)


def spread_limits(images: Tensor) -> tuple[float, float]:
    """A scale from zero for standard deviations or errors (row, *shape), as they are drawn.

    Their few largest values are many times the usual one, and would leave the rest in one colour.
    """
    if is_volume(images.shape[1:]):
        images = torch.from_numpy(np.stack([projections(own) for own in images.numpy()]))
    values = images[images > 0].numpy()
    return 0.0, float(np.quantile(values, SPREAD_SHARE)) if len(values) else 1.0


def draw_grid(
    axes: Axes,
    images: Tensor,
    scale: tuple[float, float],
    colours: str = "gray",
    bar: bool = False,
    shapes: Tensor | None = None,
    frames: Tensor | None = None,
) -> None:
    """Tile `images` (row, column, channel, height, width), one unit of the axes to each.

    Three channels on a grey scale show as colour; otherwise channels stand side by side.
    `shapes` (row, 3) are those of padded images. An image keeps its proportions, unless `frames`
    (row, 3) has other shapes to stretch it to. A volume is shown by its `projections`.
    """
    coloured = images.shape[2] == 3 and colours == "gray"
    # In a volume's projections, NaN is only the gap between them.
    missing = "none" if is_volume(images.shape[2:]) else MISSING_COLOUR
    drawn, table = None, colormaps[colours].with_extremes(bad=missing)
    for (row, column), _ in np.ndenumerate(np.empty(images.shape[:2])):
        image = images[row, column]
        image = image if shapes is None else cropped(image, shapes[row].tolist())
        if is_volume(image.shape):
            image = torch.from_numpy(projections(image.numpy()))
        if image.shape[1] == 1 and image.shape[2] > 1:
            # A signal is a curve, which fills the cell where it spans the scale.
            share = ((image[:, 0] - scale[0]) / (scale[1] - scale[0] or 1)).clamp(-0.02, 1.02)
            along = np.linspace(column - 0.47, column + 0.47, image.shape[2])
            axes.plot(along, (row + 0.45 - 0.9 * share).T.numpy(), color="C0", linewidth=0.8)
            continue
        if coloured:
            shown = ((image - scale[0]) / (scale[1] - scale[0] or 1)).nan_to_num(0.5).clamp(0, 1)
            shown = shown.permute(1, 2, 0)
        else:
            shown = image.transpose(0, 1).flatten(1)
        channels, height, width = (
            image.shape if frames is None or frames.shape[1] > 3 else frames[row].tolist()
        )
        width *= 1 if coloured else channels
        across, down = (0.48 * side / max(width, height) for side in (width, height))
        extent = (column - across, column + across, row + down, row - down)
        # Picking single pixels of a large image would draw patterns that it does not have.
        sampling = "nearest" if max(shown.shape) <= CELL_PIXELS else "antialiased"
        drawn = axes.imshow(shown.numpy(), table, extent=extent, interpolation=sampling)
        drawn.set_clim(*scale)
    axes.set(xlim=(-0.5, images.shape[1] - 0.5), ylim=(len(images) - 0.5, -0.5))
    axes.set(xticks=[], yticks=[], aspect="equal", frame_on=False)
    if bar and drawn is None:
        axes.set_xlabel(f"{scale[0]:.3g} to {scale[1]:.3g}", fontsize=8)
    elif drawn is not None and bar:
        colourbar = axes.figure.colorbar(
            drawn,
            cax=axes.inset_axes((0.05, -0.06 / len(images) - 0.01, 0.9, 0.06 / len(images))),
            orientation="horizontal",
            extend="max" if bool((images > scale[1]).any()) and colours != "gray" else "neither",
        )
        colourbar.ax.tick_params(labelsize=7)
        colourbar.ax.locator_params(nbins=3 if colours == "gray" else 4)


def label_rows(axes: Axes, labels: Sequence[str], notes: Sequence[str]) -> None:
    """Name the rows of a grid. A row with a note is marked in red."""
    texts = []
    for label, note in zip(labels, notes, strict=True):
        findings = note.replace(" (", "; (").split("; ")
        texts.append(
            "\n".join([label, *(textwrap.fill(own, NOTE_WIDTH) for own in findings)]).strip()
        )
    axes.set_yticks(range(len(texts)), texts, fontsize=8, parse_math=False)
    axes.tick_params(length=0)
    for tick, note in zip(axes.get_yticklabels(), notes, strict=True):
        if note:
            tick.set(color=ALARM, fontweight="bold")


def cross_out(axes: Axes, rows: Sequence[int], columns: int = 1) -> None:
    """Strike through rows of a grid that must not be read as results."""
    for row in rows:
        for sign in 1, -1:
            axes.plot([-0.48, columns - 0.52], [row - 0.48 * sign, row + 0.48 * sign], color=ALARM)
