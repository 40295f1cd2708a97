"""Figures of a trained prior."""

from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.priors.trained import TrainedPrior
from latentinv.reporting.canvas import Album, draw_grid, limits, page

CURVES = {"elbo": "ELBO (nats an image)", "kl": "KL (nats an image)"}
DENOISING_CURVES = {"loss": "Loss", "psnr": "Denoising PSNR (dB)"}
# Each draw from a denoising prior takes dozens of passes of its network, so they are few and small.
SAMPLE_SIDE, SAMPLE_LENGTH = 64, 256


def write_prior_figures(prior: TrainedPrior | DenoisingPrior, album: Album) -> None:
    """The training curves, if latentinv trained the networks, and images drawn from the prior."""
    if isinstance(prior, DenoisingPrior):
        sides = (1, SAMPLE_LENGTH) if prior.denoiser.signal else (SAMPLE_SIDE, SAMPLE_SIDE)
        curves, images = DENOISING_CURVES, prior.at((prior.shape[0], *sides)).sample(8)[None]
    else:
        curves, images = CURVES, prior.sample(24).unflatten(0, (3, 8))

    if history := prior.report["history"]:
        _write_curves(history, curves, album)
    figure, axes = page(1, 1, (8, len(images) + 0.3))
    draw_grid(axes[0, 0], images, prior.scored_range or limits(images))
    axes[0, 0].set_title("Prior samples", fontsize=10)
    album.save(figure, "prior_samples")


def _write_curves(history: list[dict[str, float]], curves: dict[str, str], album: Album) -> None:
    figure, axes = page(1, 2, (8, 3))
    for panel, (name, label) in zip(axes[0], curves.items(), strict=True):
        for stage, colour in ("training", "C0"), ("validation", "C1"):
            if (key := f"{stage}_{name}") in history[0]:
                steps, values = ([row[own] for row in history] for own in ("step", key))
                panel.plot(steps, values, ".-", markersize=3, label=stage, color=colour)
        panel.set(xlabel="Step", ylabel=label)
    axes[0, 0].legend(frameon=False)
    album.save(figure, "training")
