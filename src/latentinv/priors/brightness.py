"""Bringing a prior into the unit of a measurement that has none, such as a scanner's k-space."""

from dataclasses import replace
from typing import Any, TypeVar

from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.priors.families import AnyPrior
from latentinv.priors.trained import TrainedPrior
from latentinv.priors.vae import Affine

# Where the examples' brightest tissue lies in the internal unit. That unit is either their value
# range, or starts at their mean and spans four standard deviations.
BRIGHT_IN_RANGE, BRIGHT_ABOVE_MEAN = 0.9, 0.75
# Within this factor the units may well be the same, and a network bears the difference.
SAME_UNIT = 1.5

Given = TypeVar("Given", bound=AnyPrior)


def in_unit_of(prior: Given, brightness: float | None) -> Given:
    """The trained prior for images whose brightest tissue is at `brightness`, if that is known.

    A denoising prior loses its value range, since clipping at an estimated level would dim the
    brightest spots. A prior that the user built by hand stays as it is.
    """
    if brightness is None or not isinstance(prior, DenoisingPrior | TrainedPrior):
        return prior
    return _scaled(prior, brightness)


def _scaled(prior: DenoisingPrior | TrainedPrior, brightness: float) -> Any:
    bounded = prior.bounded if isinstance(prior, DenoisingPrior) else prior.fitted.vae.bounded
    offset, scale = prior.units.offset, prior.units.scale
    factor = brightness / abs(offset + scale * (BRIGHT_IN_RANGE if bounded else BRIGHT_ABOVE_MEAN))
    factor = 1.0 if 1 / SAME_UNIT <= factor <= SAME_UNIT else factor
    if isinstance(prior, DenoisingPrior):
        return replace(prior, units=Affine(factor * offset, factor * scale), value_range=None)
    ends = prior.value_range and (factor * prior.value_range[0], factor * prior.value_range[1])
    fitted = replace(prior.fitted, offset=factor * offset, scale=factor * scale, value_range=ends)
    return TrainedPrior(fitted, prior.covariance)
