"""A plain autoencoder with the prior's networks, for the baseline of that name."""

from typing import Any

import torch
from torch import Tensor, nn

from latentinv.baselines import Autoencoder
from latentinv.data.streamed import Images
from latentinv.priors.latent import StandardCodes
from latentinv.priors.stuck import restoring
from latentinv.priors.vae import VAE, Terms
from latentinv.system.checkpointing import Checkpointer
from latentinv.training.networks import Recipe
from latentinv.training.residual import encoded
from latentinv.training.settings import Means, Settings

CODES = 2000
WEIGHTS = "weights.pt"


class _Plain(VAE):
    """No noise in the latent, and no prior on it."""

    title = "the autoencoder"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.codes = StandardCodes()

    def terms(self, x: Tensor, white: Tensor) -> Terms:
        error = nn.functional.mse_loss(self.link(self.field(self.encode(x)[0])), x)
        return Terms(error, torch.zeros_like(error))


def fit_autoencoder(images: Images, settings: Settings, means: Means) -> Autoencoder:
    """Train on `images` (image, *shape), unless `means.resume` has the weights already."""
    recipe, checkpointer = Recipe(images, settings, means), Checkpointer(means.kept(WEIGHTS))
    if weights := checkpointer.load():
        networks = recipe.untrained(_Plain)
        networks.load_state_dict(weights)
    else:
        networks = recipe.trained(_Plain).vae.cpu()
        checkpointer.save(networks.state_dict())
    codes = encoded(networks.eval(), recipe.data.training[:CODES])[0]
    spread, centre = torch.std_mean(codes, 0)
    scaling = nn.Linear(len(centre), len(centre), device="meta")
    scaling.load_state_dict({"weight": spread.diag(), "bias": centre}, assign=True)
    decoder = nn.Sequential(
        scaling, networks.field, restoring(networks.link, recipe.stuck), recipe.units
    )
    return Autoencoder(decoder, ((codes - centre) / spread).nan_to_num(0))
