"""Carrying the uncertainty of an operator's parameters into the images.

By the law of total variance, the images' covariance is that at the estimate, plus that of their
mean over the parameters. To first order the second part is Σ d d', where each shift d is the change
of the mean under one independent error of one standard deviation.
"""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor
from torch.special import ndtri

from latentinv.arrays.tensors import normal
from latentinv.inference.results import Images
from latentinv.inference.summary import LEVELS
from latentinv.operators.uncertain import Estimated
from latentinv.priors.families import AnyPrior


def shifted(draws: Tensor, shifts: Tensor, prior: AnyPrior, generator: torch.Generator) -> Tensor:
    """`draws` (draw, *shape), each with its own errors along the `shifts` (error, *shape)."""
    errors = normal(draws, generator, len(draws), len(shifts))
    return prior.clip(draws + torch.tensordot(errors, shifts.to(draws), 1))


def widened(images: Images, shifts: Tensor, prior: AnyPrior, generator: torch.Generator) -> Images:
    """`images` with the variance of the `shifts` (observation, error, *shape) added.

    An interval's half-width adds to the shifts' in quadrature, which is exact for a Gaussian. The
    n-th draws of all observations get the same errors, as they share the operator.
    """
    variance, bounds = shifts.square().sum(1), images.bounds.clone()
    for level, (lower, upper) in zip(LEVELS, bounds.movedim(0, 2), strict=True):
        half, quantile = (upper - lower) / 2, float(ndtri(torch.tensor((1 + level) / 2)))
        extra = (half.square() + quantile**2 * variance).sqrt() - half
        lower -= extra
        upper += extra
    # A skewed pixel's narrow interval could otherwise outgrow a wider one.
    bounds[:, :, 0], bounds[:, :, 1] = bounds[:, :, 0].cummin(1)[0], bounds[:, :, 1].cummax(1)[0]
    pairs = zip(images.draws, shifts, strict=True)
    draws = [shifted(own, along, prior, generator.clone_state()) for own, along in pairs]
    std = (images.std.square() + variance).sqrt()
    return replace(images, std=std, bounds=prior.clip(bounds), draws=torch.stack(draws))


def undetermined(parameters: Mapping[str, Estimated]) -> list[str]:
    """A warning for each parameter that the data do not determine."""
    return [
        f"The data do not determine the operator's {name}: {own.value:g} ± {own.std:g} rests "
        "largely on its start and spread, and the intervals hold only if those are right. Give a "
        "better start, more observations, or the value itself."
        for name, own in parameters.items()
        if not own.determined
    ]
