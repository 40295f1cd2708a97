"""What the solver needs of an algebra: targets for the latent, and conditionals for the image."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import torch
from torch import Tensor

from latentinv.inference.fixed_size.conditional import Conditional, GaussianConditional
from latentinv.inference.fixed_size.linear_gaussian import LinearGaussian
from latentinv.inference.fixed_size.model import Model
from latentinv.inference.plan import Plan
from latentinv.inference.results import Locality, Verdict
from latentinv.problem.problem import Problem
from latentinv.samplers import Draws, Target

ShortRun: TypeAlias = Callable[[Target, Tensor], Draws]
"""Samples a target with the pilot's budget, starting from earlier draws."""


class Group(ABC):
    """Linear Gaussian observations that are alike, under the global residual or none.

    `data` is (observation, row). Where rows that no image can affect have been left out, `leftover`
    (observation,) is their squared norm. `measured` counts those rows too.
    """

    data: Tensor
    leftover: Tensor
    measured: int

    def __init__(self, model: Model) -> None:
        self.model = model

    @property
    @abstractmethod
    def system(self) -> LinearGaussian[Any]: ...

    @abstractmethod
    def target(self, data: Tensor) -> Target:
        """The posteriors π(z | y) for any `data` (observation, row)."""

    @abstractmethod
    def simulate(self, images: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Noisy `data` of `images` (image, pixel), and their `leftover`."""

    def conditional(self, row: int) -> GaussianConditional:
        return GaussianConditional(self.system, self.data[row], self.model.decode)


OwnGroup = TypeVar("OwnGroup", bound=Group)


class Member(NamedTuple, Generic[OwnGroup]):
    """One observation: its group, and its row there."""

    group: OwnGroup
    row: int


@dataclass(frozen=True)
class LatentPosterior:
    """A block's posteriors: the `target` π(z | y), and each observation's p(x | z, y).

    Chains `start` from these draws (observation, chain, draw, latent), or else from the prior.
    """

    target: Target
    conditionals: list[Conditional]
    start: Tensor | None = None
    locality: Locality | None = None
    settled: Tensor | None = None
    """Whether expectation propagation converged for each observation, if it was used."""


class Algebra(ABC, Generic[OwnGroup]):
    def __init__(self, model: Model, plan: Plan, seed: int) -> None:
        self.model, self.plan, self.seed = model, plan, seed

    @abstractmethod
    def group(self, problem: Problem) -> OwnGroup:
        """That of a linear Gaussian problem whose observations are alike."""

    @abstractmethod
    def pilot(self, members: list[Member[OwnGroup]]) -> LatentPosterior:
        """The posterior under the global residual or none."""

    @property
    def needs_second_pass(self) -> bool:
        """Whether the `final` posterior differs from the `pilot`."""
        return self.model.local is not None

    @abstractmethod
    def final(
        self,
        members: list[Member[OwnGroup]],
        pilot: Draws,
        short_run: ShortRun,
        generator: torch.Generator,
    ) -> LatentPosterior:
        """The posterior under the prior's own residual, which the `pilot`'s draws place."""

    def checked(self, verdict: Verdict, posterior: LatentPosterior, draws: Draws) -> Verdict:
        """The `verdict`, with this algebra's checks of its own approximations."""
        return replace(verdict, settled=posterior.settled)
