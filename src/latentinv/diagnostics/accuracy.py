"""Whether a posterior's images are accurate enough, judged by groups that started independently."""

from typing import NamedTuple

import torch
from torch import Tensor

# All but this share of the pixels must be within so many times the tolerance.
WORST_SHARE, WORST_FACTOR = 0.01, 2.5
# A group whose draws vary by less than this share of the groups' mean variance is stuck.
LEAST_VARIANCE = 0.25


class Accuracy(NamedTuple):
    """Monte Carlo errors of the mean, in posterior standard deviations.

    `rms` and `worst` are over the pixels, and `total` is that of the total intensity. `moving` says
    that no group is frozen, or much narrower than the others.
    """

    rms: float
    worst: float
    total: float
    moving: bool

    def suffices(self, tolerance: float) -> bool:
        errors = self.rms, self.worst / WORST_FACTOR, self.total
        return self.moving and all(error <= tolerance for error in errors)


def accuracy(
    means: Tensor, variances: Tensor, std: Tensor, total_std: float, counted: Tensor
) -> Accuracy:
    """From each group's `means` and `variances` (group, *shape) over its draws.

    `std` (*shape) and `total_std` are the posterior's. The pixels that are `counted` (*shape) are
    judged, or all if there are none.
    """
    groups = len(means)
    ratios = (means.var(0) / groups).sqrt() / std
    ratios = (ratios[counted] if counted.any() else ratios).flatten().nan_to_num(0, torch.inf)
    worst = ratios.kthvalue(len(ratios) - int(WORST_SHARE * len(ratios))).values
    totals, spreads = (part.flatten(1).sum(1, dtype=torch.float64) for part in (means, variances))
    return Accuracy(
        rms=float(ratios.square().mean().sqrt()),
        worst=float(worst),
        total=float((totals.var() / groups).sqrt() / total_std),
        moving=bool(spreads.min() > LEAST_VARIANCE * spreads.mean()),
    )
