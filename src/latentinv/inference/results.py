"""What an inversion finds. Every tensor has the observation as its first axis."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from latentinv.arrays.batch import Batch
from latentinv.inference.fit.p_values import FitTests


@dataclass(frozen=True)
class Images(Batch):
    """In the user's unit: `mean`, `map` and `std` are (observation, *shape), the central intervals'
    `bounds` (observation, level, 2, *shape), and a few `draws` (observation, draw, *shape)."""

    mean: Tensor
    map: Tensor
    std: Tensor
    bounds: Tensor
    draws: Tensor


@dataclass(frozen=True)
class KeptDraws(Batch):
    """Image draws (observation, draw, *shape), for a posterior that cannot cheaply make new ones.

    With `kept_ends` (observation, 2, *shape), each value is one byte: one of 256 levels between its
    pixel's least and greatest value.
    """

    kept: Tensor
    kept_ends: Tensor | None = None

    @classmethod
    def packed(cls, draws: Tensor) -> "KeptDraws":
        low, high = draws.amin(1, keepdim=True), draws.amax(1, keepdim=True)
        gain = (255 / (high - low)).nan_to_num(0, 0, 0)
        # One draw at a time stays in the processor's cache, and needs no second copy of them all.
        levels = [(draw - low).mul_(gain).round_().byte() for draw in draws.split(1, 1)]
        return cls(torch.cat(levels, 1), torch.cat([low, high], 1))

    def unpacked(self) -> Tensor:
        if self.kept_ends is None:
            return self.kept
        low, high = self.kept_ends.chunk(2, 1)
        return low.lerp(high, self.kept.to(low) / 255)


@dataclass(frozen=True)
class Chains(Batch):
    """The latent draws `z` (observation, chain, draw, latent), with their `potential` and chance of
    `acceptance` (observation, chain, draw); the largest `rhat`, the smallest effective sample size
    `ess`, and how many draws each chain `made`."""

    z: Tensor
    potential: Tensor
    acceptance: Tensor
    rhat: Tensor
    ess: Tensor
    made: Tensor


@dataclass(frozen=True)
class Evidence(Batch):
    """log p(y), and its standard error."""

    log_evidence: Tensor
    log_evidence_error: Tensor

    @classmethod
    def unknown(cls, count: int) -> "Evidence":
        return cls(*torch.full((2, count), math.nan, dtype=torch.float64))


@dataclass(frozen=True)
class Verdict(Batch):
    """The chains' `failure`, which is a `Failure`, and the Monte Carlo error that they reached.

    The other fields are there if the method rests on what they describe: expectation propagation
    that has `settled`, iterative algebra that is `solved` and whose likelihood has a small `drift`,
    a linearised likelihood whose `stand_in_holds` over the posterior, and no `missed_modes`.
    """

    failure: Tensor
    mc_error: Tensor
    settled: Tensor | None = None
    solved: Tensor | None = None
    drift: Tensor | None = None
    stand_in_holds: Tensor | None = None
    missed_modes: Tensor | None = None

    def faults(self) -> dict[str, Tensor]:
        """For each further reason against a result, the observations that it applies to."""
        passed = {
            "fit to the value range": self.settled,
            "iterative algebra": self.solved,
            "the Gaussian stand-in does not hold": self.stand_in_holds,
            "a mode was left out": None if self.missed_modes is None else ~self.missed_modes,
        }
        return {reason: ~fine for reason, fine in passed.items() if fine is not None}


@dataclass(frozen=True)
class Locality(Batch):
    """Local residuals of small images: few values, and enough to rebuild each p(x | z, y).

    `offset` is (observation, pixel) and `scales` (observation, component, pixel). With a value
    range, `active` marks the pixels that may lie inside it, `resting` holds the others' values and
    zero elsewhere, and `sites` (observation, 5, pixel) are those of expectation propagation.
    """

    offset: Tensor
    scales: Tensor
    active: Tensor
    resting: Tensor
    sites: Tensor


@dataclass(frozen=True)
class Results(Batch):
    """All of the above. `tau` is the noise level of a denoising prior's latent.

    `operator_shifts` (observation, error, *shape) are the changes of the mean under the errors of
    an estimated operator. `images` includes their variance, and `kept_draws` does not.
    """

    images: Images
    chains: Chains
    evidence: Evidence
    verdict: Verdict
    fit: FitTests
    locality: Locality | None = None
    kept_draws: KeptDraws | None = None
    tau: Tensor | None = None
    operator_shifts: Tensor | None = None
