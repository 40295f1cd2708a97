"""Figures of a prior."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.priors.families import AnyPrior
from latentinv.priors.trained import TrainedPrior
from latentinv.reporting.canvas import Album, Page, draw_grid, limits, page

CURVES = {"elbo": "ELBO (nats an image)", "kl": "KL (nats an image)"}
DENOISING_CURVES = {"loss": "Loss", "psnr": "Denoising PSNR (dB)"}
# Each draw from a denoising prior takes dozens of passes of its network, so they are few and small.
SAMPLE_SIDE, SAMPLE_LENGTH = 64, 256
# In inches. A sample takes one inch each way.
WIDTH, CURVES_HEIGHT, TITLE_HEIGHT = 8, 3, 0.3


def write_prior_figures(prior: TrainedPrior | DenoisingPrior, album: Album) -> None:
    """The training curves, if latentinv trained the networks, and images drawn from the prior."""
    if prior.report["history"]:
        figure, axes = page(1, 2, (WIDTH, CURVES_HEIGHT))
        _draw_curves(axes[0], prior)
        album.save(figure, "training")
    album.save(_samples_alone(prior, _samples(prior, 0)), "prior_samples")


def prior_figure(prior: AnyPrior, seed: int) -> Figure:
    """The same two, on one page."""
    images = _samples(prior, seed)
    if not (isinstance(prior, TrainedPrior | DenoisingPrior) and prior.report["history"]):
        return _samples_alone(prior, images)
    heights = len(images) + TITLE_HEIGHT, CURVES_HEIGHT
    figure = Page((WIDTH, sum(heights)))
    grid = figure.add_gridspec(2, 2, height_ratios=heights)
    _draw_samples(figure.add_subplot(grid[0, :]), prior, images)
    _draw_curves([figure.add_subplot(grid[1, column]) for column in range(2)], prior)
    return figure


def _samples(prior: AnyPrior, seed: int) -> Tensor:
    """(row, column, *shape). A denoising prior models volumes by their planes, and draws those."""
    if not isinstance(prior, DenoisingPrior):
        return prior.sample(24, seed).unflatten(0, (3, 8))
    sides = (1, SAMPLE_LENGTH) if prior.denoiser.signal else (SAMPLE_SIDE, SAMPLE_SIDE)
    return prior.at((prior.shape[0], *sides)).sample(8, seed)[None]


def _samples_alone(prior: AnyPrior, images: Tensor) -> Figure:
    figure, axes = page(1, 1, (WIDTH, len(images) + TITLE_HEIGHT))
    _draw_samples(axes[0, 0], prior, images)
    return figure


def _draw_samples(axes: Axes, prior: AnyPrior, images: Tensor) -> None:
    draw_grid(axes, images, prior.scored_range or limits(images))
    axes.set_title("Prior samples", fontsize=10)


def _draw_curves(panels: Sequence[Axes], prior: TrainedPrior | DenoisingPrior) -> None:
    history = prior.report["history"]
    curves = DENOISING_CURVES if isinstance(prior, DenoisingPrior) else CURVES
    for panel, (name, label) in zip(panels, curves.items(), strict=True):
        for stage, colour in ("training", "C0"), ("validation", "C1"):
            if (key := f"{stage}_{name}") in history[0]:
                steps, values = ([row[own] for row in history] for own in ("step", key))
                panel.plot(steps, values, ".-", markersize=3, label=stage, color=colour)
        panel.set(xlabel="Step", ylabel=label)
    panels[0].legend(frameon=False)
