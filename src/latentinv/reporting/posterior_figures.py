"""Figures of an inversion."""

from collections.abc import Sequence
from typing import TypeAlias

import torch
from matplotlib.figure import Figure
from torch import Tensor

from latentinv.arrays.padding import cropped, padded
from latentinv.diagnostics.convergence import chain_groups
from latentinv.inference.posterior import Posterior
from latentinv.operators import ForwardMap
from latentinv.reporting.canvas import (
    ALARM,
    Album,
    cross_out,
    draw_grid,
    label_rows,
    limits,
    page,
)

ROWS = 8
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
    each = []
    for i in index:
        own = operator.of(torch.tensor([i])) if isinstance(operator, ForwardMap) else operator[i]
        each.append(own.picture(cropped(y[i], own.output_shape)))
    return padded(each), torch.tensor([own.shape for own in each])


def _annotate(figure: Figure, posterior: Posterior, index: list[int]) -> None:
    notes = posterior.concerns()
    label_rows(
        figure.axes[0], [posterior.labels[i][-24:] for i in index], [notes[i] for i in index]
    )
    if posterior.adjusted is False:
        figure.suptitle(UNADJUSTED, color=ALARM, fontsize=10)


def reconstructions(
    posterior: Posterior, operator: Operators, truth: Tensor | None, index: list[int]
) -> Figure:
    """Truth, measurement, mean, MAP, standard deviation and error, a row for each of `index`."""
    mean, std = posterior.mean[index], posterior.std[index]
    measured, measured_shapes = pictures(operator, posterior.y, index)
    shapes = posterior.shapes[index]
    errors = {} if truth is None else {"Error": (mean - truth[index]).abs()}
    grey, heat = posterior.prior.scored_range or limits(mean), (0, limits(std, *errors.values())[1])
    columns = {} if truth is None else {"Truth": (truth[index], grey, "gray")}
    columns["Measurement"] = (measured, limits(measured), "gray")
    columns["Mean"], columns["MAP"] = (mean, grey, "gray"), (posterior.map[index], grey, "gray")
    columns |= {name: (part, heat, "magma") for name, part in ({"Std": std} | errors).items()}
    margin = 1.4 if posterior.names or any(posterior.concerns()[i] for i in index) else 0.3
    figure, axes = page(1, len(columns), (1.25 * len(columns) + margin, 1.17 * len(index) + 0.6))
    for panel, (title, (images, scale, colours)) in zip(axes[0], columns.items(), strict=True):
        # A sinogram has no proportions of its own, so a measurement gets those of its image.
        own = measured_shapes if title == "Measurement" else shapes
        frames = shapes if (shapes[:, 1] > 1).all() else torch.ones_like(shapes)
        draw_grid(panel, images[:, None], scale, colours, True, own, frames)
        panel.set_title(title, fontsize=10)
        if title == "Std":
            cross_out(panel, posterior.misfit[index].nonzero()[:, 0].tolist())
    _annotate(figure, posterior, index)
    return figure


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
