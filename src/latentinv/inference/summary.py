"""From one observation's image draws to the estimates and intervals that a `Posterior` stores."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from latentinv.arrays.tensors import spread_index
from latentinv.diagnostics.accuracy import Accuracy, Moments, accuracy
from latentinv.diagnostics.calibration import uncertain_pixels
from latentinv.inference.plan import Plan
from latentinv.inference.results import Images, KeptDraws
from latentinv.priors.families import AnyPrior

LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)
SHOWN_DRAWS = 8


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


def user_images(prior: AnyPrior, flat: Tensor) -> Tensor:
    """Images (..., pixel) in the internal unit as (..., *shape), in the user's unit and range."""
    return prior.clip(prior.units(flat)).unflatten(-1, prior.shape)


def image_accuracy(prior: AnyPrior, moments: Moments) -> Accuracy:
    """The Monte Carlo errors over the uncertain pixels, from `moments` in the internal unit."""
    mean = prior.units(moments.means.mean(0))
    return accuracy(moments, uncertain_pixels(mean, prior.scored_range))


def summarise(
    prior: AnyPrior,
    plan: Plan,
    draws: Tensor,
    mode: Tensor,
    mean_and_variance: tuple[Tensor, Tensor] | None = None,
    bounds: Tensor | None = None,
) -> tuple[Images, KeptDraws | None]:
    """A batch of one, from `draws` (draw, pixel) and the `mode` (pixel,) in the internal unit.

    The `mean_and_variance` of the clipped images, and the `bounds` (level, 2, pixel), are those of
    the draws unless the caller knows them more exactly. The draws are overwritten.
    """
    units = prior.units
    draws = draws.mul_(units.scale).add_(units.offset).unflatten(1, prior.shape)
    draws = draws.clamp_(*prior.value_range) if prior.value_range else draws
    if mean_and_variance is None:
        std, mean = torch.std_mean(draws.double(), 0)
    else:
        mean = user_images(prior, mean_and_variance[0])
        std = (mean_and_variance[1].sqrt() * units.scale).view(prior.shape)
    images = Images(
        mean=mean,
        map=user_images(prior, mode),
        std=std,
        bounds=central_intervals(draws, LEVELS) if bounds is None else user_images(prior, bounds),
        draws=draws[spread_index(len(draws), SHOWN_DRAWS)],
    ).combined(lambda image: image[None])
    if not plan.kept_draws:
        return images, None
    if len(draws) > plan.kept_draws:
        draws = draws[spread_index(len(draws), plan.kept_draws)]
    return images, (KeptDraws if plan.dense else KeptDraws.packed)(draws[None])
