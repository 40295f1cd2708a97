"""What both ways of inverting share: blocks of observations, and a clock."""

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import torch
from torch import Tensor

from latentinv.inference.model import Model
from latentinv.samplers import Draws, Sampler

Parts: TypeAlias = dict[str, Tensor]
"""Fields of a `Posterior`, with the observation first."""


class Solver(ABC):
    """Inverts `size` observations at a time. That depends on the prior alone, so results repeat."""

    size: int

    def __init__(self, model: Model, sampler: Sampler[Any], seed: int) -> None:
        self.model, self.sampler, self.seed = model, sampler, seed
        self.seconds = defaultdict[str, float](float)

    @abstractmethod
    def solve(self, group: Tensor, rows: Tensor, generator: torch.Generator) -> Parts:
        """The results of the observations `group[rows]`. All of `group` are `alike`."""

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - start

    def chains(self, draws: Draws, pilot: Draws) -> Parts:
        """The latent draws. A local residual rests on the `pilot`, so both have to converge."""
        prior = self.model.prior
        return vars(draws) | {
            "z": draws.z[..., : prior.latent_dim] * prior.latent_std,
            "rhat": draws.rhat.maximum(pilot.rhat),
            "ess": draws.ess.minimum(pilot.ess),
        }


def stacked(each: Sequence[Parts]) -> Parts:
    """One batch from the tensors of single observations."""
    return {name: torch.stack([one[name] for one in each]) for name in (each[0] if each else ())}
