"""A plain autoencoder with the prior's networks, for the baseline of that name."""

from pathlib import Path

import torch
from torch import Tensor, nn

from latentinv.atomic import atomic_path
from latentinv.baselines import Autoencoder
from latentinv.priors.trained import load_plain
from latentinv.priors.vae import VAE, Terms
from latentinv.training.networks import Recipe
from latentinv.training.residual import encoded
from latentinv.training.settings import Settings

CODES = 2000


class _Plain(VAE):
    """No noise in the latent, and no prior on it."""

    def terms(self, x: Tensor, white: Tensor) -> Terms:
        error = nn.functional.mse_loss(self.link(self.field(self.encode(x)[0])), x)
        return Terms(error, torch.zeros_like(error))


def fit_autoencoder(
    images: Tensor,
    settings: Settings,
    accelerator: str = "auto",
    progress: bool = True,
    home: Path | None = None,
) -> Autoencoder:
    """Train on `images` (image, *shape), unless the folder `home` has the weights already."""
    recipe = Recipe(images, settings, accelerator)
    path, state = (home / "autoencoder.pt", home / "autoencoder.last") if home else (None, None)
    if path and path.exists():
        networks = recipe.untrained(_Plain)
        networks.load_state_dict(load_plain(path, "autoencoder", 1)["weights"])
    else:
        networks = recipe.trained(_Plain, state, progress).vae.cpu()
        if path and state:
            with atomic_path(path) as partial, partial.open("wb") as file:
                torch.save({"format": 1, "weights": networks.state_dict()}, file)
            state.unlink(missing_ok=True)
    codes = encoded(networks.eval(), recipe.data.training[:CODES])[0]
    spread, centre = torch.std_mean(codes, 0)
    scaling = nn.Linear(len(centre), len(centre), device="meta")
    scaling.load_state_dict({"weight": spread.diag(), "bias": centre}, assign=True)
    decoder = nn.Sequential(scaling, networks.field, networks.link, recipe.units)
    return Autoencoder(decoder, ((codes - centre) / spread).nan_to_num(0))
