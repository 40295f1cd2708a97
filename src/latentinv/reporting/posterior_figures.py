"""Figures of an inversion."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from latentinv.arrays.padding import cropped, padded
from latentinv.arrays.tensors import Array
from latentinv.diagnostics.convergence import chain_groups
from latentinv.errors import InputError
from latentinv.inference.posterior import Posterior
from latentinv.inference.truth import true_images
from latentinv.operators import ForwardMap
from latentinv.reporting.canvas import (
    ALARM,
    CELL_PIXELS,
    SPREAD_COLOURS,
    Album,
    cross_out,
    draw_grid,
    label_rows,
    limits,
    page,
    spread_limits,
)
from latentinv.reporting.signal_figures import signal_reconstructions

ROWS = 8
# The width of a column in inches, and that for large images or for few.
CELL, LARGE_CELL = 1.25, 2.0
UNADJUSTED = "Unadjusted sampler: these results are biased"

Operators: TypeAlias = ForwardMap | Sequence[ForwardMap]
"""That of all observations, or one for each."""


def write_posterior_figures(
    posterior: Posterior, operator: Operators, truth: Tensor | None, album: Album
) -> None:
    """Show the first observations and, on further pages, every one that raised a concern."""
    notes = posterior.concerns()
    shown = [index for index, note in enumerate(notes) if index < ROWS or note]
    for number, start in enumerate(range(0, len(shown), ROWS)):
        figure = reconstructions(posterior, operator, truth, shown[start : start + ROWS])
        album.save(figure, f"reconstructions{f'_{number + 1}' if number else ''}")
    album.save(_draws(posterior, shown[:ROWS]), "draws")
    if posterior.made.any():
        errors = posterior.mc_error + ~posterior.converged
        album.save(_traces(posterior, errors.argsort(descending=True)[:3].tolist()), "traces")


def pictures(operator: Operators, y: Tensor, index: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The measurements at `index` as images, padded to one size, and their own shapes."""
    each = _each_picture(operator, y, index)
    return padded(each), torch.tensor([own.shape for own in each])


def _each_picture(operator: Operators, y: Tensor, index: Sequence[int]) -> list[Tensor]:
    each = []
    for i in index:
        own = operator.of(torch.tensor([i])) if isinstance(operator, ForwardMap) else operator[i]
        each.append(own.picture(cropped(y[i], own.output_shape)))
    return each


def _annotate(figure: Figure, posterior: Posterior, index: list[int]) -> None:
    notes = posterior.concerns()
    label_rows(
        figure.axes[0], [posterior.labels[i][-24:] for i in index], [notes[i] for i in index]
    )
    _mark_unadjusted(figure, posterior)


def _mark_unadjusted(figure: Figure, posterior: Posterior) -> None:
    if posterior.adjusted is False:
        figure.suptitle(UNADJUSTED, color=ALARM, fontsize=10)


def posterior_figure(
    posterior: Posterior, truth: Array | Sequence[Array] | None, index: int | Sequence[int] | None
) -> Figure:
    """`Posterior.plot`: the `reconstructions`, from a user's arguments."""
    count = len(posterior)
    rows = np.ravel(range(min(count, ROWS)) if index is None else index)
    if not (len(rows) and rows.dtype.kind in "iu" and -count <= rows.min() <= rows.max() < count):
        raise InputError(f"index must number some of the {count} observations, got {index!r}")
    true = None if truth is None else true_images(truth, posterior.shapes)
    return reconstructions(posterior, posterior.operator, true, (rows % count).tolist())


def reconstructions(
    posterior: Posterior, operator: Operators | None, truth: Tensor | None, index: list[int]
) -> Figure:
    """Truth, measurement, mean, MAP, standard deviation and error, a row for each of `index`."""
    measured, shapes = _measurements(posterior, operator, index), posterior.shapes[index]
    if shapes.shape[1] == 3 and (shapes[:, 1] == 1).all():
        figure = signal_reconstructions(posterior, measured, truth, index)
        _mark_unadjusted(figure, posterior)
        return figure
    mean, misfit = posterior.mean[index], posterior.misfit[index]
    grey = posterior.prior.scored_range or limits(mean)
    columns = {} if truth is None else {"Truth": (truth[index], grey, "gray")}
    if measured:
        columns["Measurement"] = (shown := padded(measured), limits(shown), "gray")
    columns["Mean"], columns["MAP"] = (mean, grey, "gray"), (posterior.map[index], grey, "gray")
    errors = {} if truth is None else {"Error": (mean - truth[index]).abs()}
    for name, spread in ({"Std": posterior.std[index]} | errors).items():
        if spread.shape[1] == 3:
            # Three colours side by side would each be too small to read.
            spread = spread.square().mean(1, keepdim=True).sqrt()
        scale = spread_limits(spread if misfit.all() else spread[~misfit])
        columns[name] = spread, scale, SPREAD_COLOURS
    margin = 1.4 if posterior.names or any(posterior.concerns()[i] for i in index) else 0.3
    cell = LARGE_CELL if shapes.max() > CELL_PIXELS or len(index) <= 2 else CELL
    size = cell * len(columns) + margin, (cell - 0.08) * len(index) + 0.7
    figure, axes = page(1, len(columns), size)
    for panel, (title, (images, scale, colours)) in zip(axes[0], columns.items(), strict=True):
        own, frames = shapes[:, 1:], None
        if title == "Measurement":
            # A sinogram has no proportions of its own, so a measurement gets those of its image.
            own, frames = torch.tensor([picture.shape for picture in measured]), shapes
        draw_grid(panel, images[:, None], scale, colours, True, own, frames)
        panel.set_title(title, fontsize=10)
        if title == "Std":
            cross_out(panel, misfit.nonzero()[:, 0].tolist())
    _annotate(figure, posterior, index)
    return figure


def _measurements(
    posterior: Posterior, operator: Operators | None, index: Sequence[int]
) -> list[Tensor]:
    """Those at `index` as pictures. With no `operator`, only any that are pictures already."""
    if operator is not None:
        return _each_picture(operator, posterior.y, index)
    y = posterior.y[index]
    if y.shape[1:] == posterior.mean.shape[1:]:
        return [posterior.crop(posterior.y)[i] for i in index]
    # A last axis of two holds complex values.
    return list(y) if y.ndim == posterior.mean.ndim and y.shape[-1] > 2 else []


def _draws(posterior: Posterior, index: list[int]) -> Figure:
    draws = posterior.draws[index]
    figure, axes = page(1, 1, (draws.shape[1] + 0.5, len(index) + 0.4))
    scale = posterior.prior.scored_range or limits(draws)
    draw_grid(axes[0, 0], draws, scale, shapes=posterior.shapes[index])
    axes[0, 0].set_title("Posterior draws", fontsize=10)
    _annotate(figure, posterior, index)
    return figure


def _traces(posterior: Posterior, index: list[int]) -> Figure:
    """Two chains of each group, for the observations that converged worst."""
    chains, notes = posterior.z.shape[1], posterior.concerns()
    figure, axes = page(len(index), 2, (9, 1.8 * len(index) + 0.5), sharex=True)
    for panels, i in zip(axes, index, strict=True):
        widest = posterior.z[i].mean(1).var(0).argsort(descending=True)[:2].tolist()
        series = {f"z[{own}]": posterior.z[i, ..., own] for own in widest}
        verdict = f"Monte Carlo error {posterior.mc_error[i]:.2g}"
        if posterior.adjusted is not None:
            series = {"potential": posterior.potential[i]} | dict(list(series.items())[:1])
        for panel, (name, values) in zip(panels, series.items(), strict=True):
            for chain in range(0, chains, max(chains // 8, 1)):
                panel.plot(values[chain], color=f"C{chain_groups(chains)[chain]}", linewidth=0.6)
            panel.set_ylabel(name)
        title = f"Observation {i}: {notes[i] or verdict}"
        panels[0].set_title(title, loc="left", fontsize=9, color=ALARM if notes[i] else "black")
    figure.supxlabel("Kept draw (one colour for each group of chains)", fontsize=10)
    return figure
