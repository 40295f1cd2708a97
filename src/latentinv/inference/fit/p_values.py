"""From the statistics of the fit check to one p-value for each observation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from latentinv.arrays.batch import Batch

MISFIT_LEVEL = 0.01
# Users round a noise level up, which is harmless. So only this much of its variance has to show.
NOISE_SHARE = 0.5
# The tail is extrapolated from so many of the most extreme reference values.
TAIL = 10
# A sequential test starts with so many reference values, and multiplies them by `GROWTH` until
# `EXCEEDANCES` of them are more extreme than the observation.
FIRST_REFERENCES, GROWTH, EXCEEDANCES = 16, 4, 4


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


@dataclass(frozen=True)
class FitTests(Batch):
    """The `p_value` (observation,) of the whole check, and that of each test that applies."""

    p_value: Tensor
    p_fit: Tensor | None = None
    p_faint: Tensor | None = None
    p_bright: Tensor | None = None
    p_noise: Tensor | None = None

    @classmethod
    def of(cls, **tests: Tensor | None) -> "FitTests":
        return cls(torch.stack(list(_corrected(tests).values())).amin(0), **tests)

    def changed(self, **tests: Tensor | None) -> "FitTests":
        """With further `tests`, and without those that are None."""
        return self.of(**{name: getattr(self, name) for name in TESTS} | tests)

    def findings(self, index: int) -> list[str]:
        """What the failed tests tell of one observation."""
        corrected = _corrected({name: getattr(self, name) for name in TESTS})
        return [TESTS[name].finding for name, p in corrected.items() if p[index] < MISFIT_LEVEL]


def _corrected(tests: dict[str, Tensor | None]) -> dict[str, Tensor]:
    """The p-values after a weighted Bonferroni correction. The least is that of the whole check."""
    return {
        name: (p / TESTS[name].share).clamp_max(1) for name, p in tests.items() if p is not None
    }


def with_margin(noise: Tensor) -> Tensor:
    """A sum of squared noise, raised by the margin for a level that was rounded up.

    The added one keeps a few values, or none that shows the noise, from raising the alarm.
    """
    return noise / NOISE_SHARE + 1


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


def sequential_tail(statistic: Tensor, reference: Callable[[int], Tensor], most: int) -> Tensor:
    """`upper_tail` against `reference(count)`, with the least count up to `most` that will do.

    A few reference values already show that an ordinary observation is ordinary. Only a small
    p-value needs them all (Besag and Clifford, 1991). Each observation stops by itself, so its
    result does not depend on the others.
    """
    count, p = min(FIRST_REFERENCES, most), torch.ones_like(statistic)
    undecided = torch.ones_like(statistic, dtype=torch.bool)
    while True:
        usual = reference(count)
        p = upper_tail(statistic, usual).where(undecided, p)
        undecided &= (usual >= statistic[:, None]).sum(1) < EXCEEDANCES
        if count == most or not undecided.any():
            return p
        count = min(GROWTH * count, most)
