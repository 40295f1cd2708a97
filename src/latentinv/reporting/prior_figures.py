"""Figures of a trained prior."""

from latentinv.priors.trained import TrainedPrior
from latentinv.reporting.canvas import Album, draw_grid, limits, page


def write_prior_figures(prior: TrainedPrior, album: Album) -> None:
    """The training curves, and images decoded from random latents."""
    history = prior.report["history"]
    figure, axes = page(1, 2, (8, 3))
    for panel, (name, label) in zip(axes[0], {"elbo": "ELBO", "kl": "KL"}.items(), strict=True):
        for stage in "training", "validation":
            values = [row[f"{stage}_{name}"] for row in history]
            panel.plot([row["step"] for row in history], values, ".-", markersize=3, label=stage)
        panel.set(xlabel="Step", ylabel=f"{label} (nats an image)")
    axes[0, 0].legend(frameon=False)
    album.save(figure, "training")

    images = prior.sample(24).unflatten(0, (3, 8))
    figure, axes = page(1, 1, (8, 3.3))
    draw_grid(axes[0, 0], images, prior.scored_range or limits(images))
    axes[0, 0].set_title("Prior samples", fontsize=10)
    album.save(figure, "prior_samples")
