"""The verdict: whether a posterior's mean is accurate enough, beside its own standard deviation.

Chains run in groups that started independently. The spread of the groups' means gives the Monte
Carlo error, so groups that lie in different modes fail.
"""

from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

# All but this share of the pixels must be within so many times the tolerance. With four groups,
# chance alone puts 1% of the estimated errors above twice the true one.
WORST_SHARE, WORST_FACTOR = 0.01, 2.5
# A chain whose draws have less than this share of the variance that they should have is too narrow.
LEAST_VARIANCE = 0.25


class Failure(IntEnum):
    """The first of the verdict's tests that an observation fails."""

    NONE = 0
    MEAN = 1
    WORST_PIXELS = 2
    TOTAL = 3
    POTENTIAL = 4
    NARROW_CHAIN = 5


FINDINGS = {
    Failure.WORST_PIXELS: "over 1% of the pixels are far worse",
    Failure.TOTAL: "that of the total intensity is too large",
    Failure.POTENTIAL: "that of the potential is too large",
    Failure.NARROW_CHAIN: "a chain is frozen or too narrow",
}
"""What to add to an RMS Monte Carlo error that is itself within the tolerance."""


class Moments(NamedTuple):
    """Each group's estimate of the posterior mean, `means` (group, pixel), the posterior's
    `variance` (pixel,), and the `total_variance` of the sum over all pixels."""

    means: Tensor
    variance: Tensor
    total_variance: Tensor


class Accuracy(NamedTuple):
    """Monte Carlo errors in posterior standard deviations: their `rms` over the pixels, the `worst`
    but for `WORST_SHARE` of them, and that of the `total` intensity."""

    rms: float
    worst: float
    total: float

    def failure(self, tolerance: float) -> Failure:
        errors = {
            Failure.MEAN: self.rms,
            Failure.WORST_PIXELS: self.worst / WORST_FACTOR,
            Failure.TOTAL: self.total,
        }
        return next(
            (test for test, error in errors.items() if not error <= tolerance), Failure.NONE
        )


def monte_carlo_error(means: Tensor, variance: Tensor) -> Tensor:
    """The standard error of the average of `means` (group, ...), in units of √`variance`."""
    squared = means.double().var(0) / len(means)
    # What the measurement fixes exactly has no variance and no error.
    return (squared / variance).sqrt().where(squared != 0, 0).nan_to_num(torch.inf, torch.inf)


def accuracy(moments: Moments, counted: Tensor | None = None) -> Accuracy:
    """The errors over the pixels that are `counted` (pixel,), or over all if there are none."""
    errors = monte_carlo_error(moments.means, moments.variance)
    errors = errors[counted] if counted is not None and counted.any() else errors
    worst = errors.kthvalue(len(errors) - int(WORST_SHARE * len(errors))).values
    total = monte_carlo_error(moments.means.sum(1, dtype=torch.float64), moments.total_variance)
    return Accuracy(float(errors.square().mean().sqrt()), float(worst), float(total))


def sample_moments(draws: Tensor) -> Moments:
    """Those of `draws` (group, draw, pixel)."""
    pooled = draws.flatten(0, 1)
    totals = pooled.sum(1, dtype=torch.float64)
    return Moments(draws.mean(1), pooled.var(0).double(), totals.var())


def explores(variances: Tensor, expected: Tensor | float) -> Tensor:
    """Whether no chain is frozen or too narrow, from each one's variance (..., chain)."""
    return variances.amin(-1) > LEAST_VARIANCE * expected
