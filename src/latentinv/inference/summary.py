"""From one observation's latent draws to its images."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from latentinv.arrays.tensors import spread_index, thinned
from latentinv.inference.fixed_size.conditional import Conditional, Moments
from latentinv.inference.fixed_size.model import Model

LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)
SHOWN_DRAWS = 8


def image_moments(
    model: Model, conditional: Conditional, z: Tensor, generator: torch.Generator
) -> Moments:
    """Conditional moments and image draws, for latents (chain, draw, latent).

    A clipped conditional is dear, so it takes fewer latents and draws four times from each.
    """
    latents, repeats = (256, 4) if model.censored else (2048, 1)
    return conditional.moments(model.field(thinned(z, latents)), repeats, generator)


def central_intervals(values: Tensor, levels: Sequence[float]) -> Tensor:
    """(level, 2, ...): the lower and upper bounds from `values` (draw, ...)."""
    rows = values.movedim(0, -1).contiguous()
    # NumPy's sort is vectorised, and over ten times as fast as torch's on a CPU.
    rows = torch.from_numpy(np.sort(rows.numpy())) if rows.is_cpu else rows.sort().values
    ordered = rows.movedim(-1, 0)
    tails = values.new_tensor([[(1 - level) / 2, (1 + level) / 2] for level in levels])
    # This plotting position makes the expected coverage exact.
    place = (tails * (len(values) + 1) - 1).clamp(0, len(values) - 1)
    share = place.frac().view(*place.shape, *[1] * (values.ndim - 1))
    return ordered[place.floor().long()].lerp(ordered[place.ceil().long()], share)


def described(draws: Tensor) -> dict[str, Tensor]:
    """What a `Posterior` stores of one observation's image draws (draw, *shape)."""
    std, mean = torch.std_mean(draws.double(), 0)
    shown = draws[spread_index(len(draws), SHOWN_DRAWS)]
    return {"mean": mean, "std": std, "bounds": central_intervals(draws, LEVELS), "draws": shown}


def conditional_mean(
    model: Model, conditional: Conditional, z: Tensor, generator: torch.Generator
) -> Tensor:
    """The mean image given one latent, in the user's unit."""
    return model.images(conditional.moments(model.field(z[None]), 0, generator).mean[0])


def summarise(
    model: Model, conditional: Conditional, z: Tensor, mode: Tensor, generator: torch.Generator
) -> dict[str, Tensor]:
    """The images that a `Posterior` stores for one observation, in the user's unit.

    Averaging the conditional moments gives `mean` and `std` with less Monte Carlo error than the
    draws do. But those moments know nothing of a value range that is applied to the draws
    afterwards, so the draws' own moments serve there.
    """
    moments, prior = image_moments(model, conditional, z, generator), model.prior
    parts = described(model.images(moments.draws))
    if prior.value_range is None or model.censored:
        variance = moments.variance.mean(0) + moments.mean.var(0, correction=0)
        parts["mean"] = model.images(moments.mean.mean(0))
        parts["std"] = (variance.sqrt() * prior.units.scale).view(prior.shape)
    return parts | {"map": conditional_mean(model, conditional, mode, generator)}
