"""The images that show what a measurement looks like when nothing is wrong."""

from typing import NamedTuple

import torch
from torch import Tensor

from latentinv.priors.prior import Prior
from latentinv.priors.trained import TrainedPrior

FEWEST_EXAMPLES = 10
# A decoder fits some real images far better than others, which a Gaussian residual does not show.
# So a learned residual is drawn with a log-normal scale of this spread. It keeps false alarms under
# 2% on validation digits and phantoms.
SCALE_SPREAD = 0.45


class Reference(NamedTuple):
    """`images` (image, pixel) in the internal unit, with a standard latent for each.

    They are `real` examples, or else draws from the prior.
    """

    images: Tensor
    latents: Tensor
    real: bool


@torch.no_grad()
def reference_images(prior: Prior) -> Reference:
    """The prior's held-out examples where they are at hand, and otherwise draws from it."""
    examples = prior.unit_examples()
    if examples is not None and len(examples[0]) >= FEWEST_EXAMPLES:
        return Reference(*examples, real=True)
    # Real images have a residual, even where the inversion leaves it out.
    prior = prior.with_covariance("local") if isinstance(prior, TrainedPrior) else prior
    if prior.local is None:
        x, z = prior.draws_with_residual()
        x = prior.clip(x)
    else:
        # A learned residual has the moments of images that are within the range already.
        x, z = prior.draws_with_residual(SCALE_SPREAD)
    return Reference(prior.units.inverse(x).flatten(1), z, real=False)
