"""From the statistics of the fit check to one p-value for each observation."""

from typing import NamedTuple

import torch
from torch import Tensor

MISFIT_LEVEL = 0.01
# The tail is extrapolated from so many of the most extreme reference values.
TAIL = 10


class FitTest(NamedTuple):
    """A test's `share` of the false alarms, and what its failure tells the user."""

    share: float
    finding: str


# A measurement that is too bright also fits badly, and one with too little noise is seldom chance,
# so those two tests need only a small share.
TESTS = {
    "p_fit": FitTest(0.6, "no image of the prior explains it"),
    "p_faint": FitTest(0.3, "it is fainter than the prior's images would give"),
    "p_bright": FitTest(0.05, "it is brighter than the prior's images would give"),
    "p_noise": FitTest(0.05, "it has much less noise than stated"),
}


def adjusted_p_values(parts: dict[str, Tensor]) -> dict[str, Tensor]:
    """The p-values (observation,) of the tests in `parts`, after a weighted Bonferroni correction.

    The least of them is the p-value of the whole check.
    """
    return {
        name: (parts[name] / test.share).clamp_max(1)
        for name, test in TESTS.items()
        if name in parts
    }


def upper_tail(statistic: Tensor, reference: Tensor) -> Tensor:
    """The share of `reference` (image,) that is at least as large as `statistic` (observation,).

    Past the largest few reference values, the tail is an exponential fitted to their excesses.
    """
    ordered, count = reference.sort().values, len(reference)
    top = min(TAIL, count // 2)
    above = count - torch.searchsorted(ordered, statistic.contiguous())
    edge = ordered[-top - 1]
    excess = (statistic - edge) / (ordered[-top:] - edge).mean()
    return torch.where(statistic <= edge, above + 1, (top + 1) * (-excess).exp()) / (count + 1)
