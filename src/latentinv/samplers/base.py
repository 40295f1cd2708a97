"""The loop that all samplers share: draw in rounds until converged or out of budget."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import ClassVar, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from latentinv.diagnostics.convergence import GROUPS, converged, effective_size, nested_rhat
from latentinv.errors import InputError, require_positive
from latentinv.samplers.target import Batch, Target
from latentinv.tensors import spread_index

State = TypeVar("State", bound=Batch)

KEPT = 2048


class Record(NamedTuple):
    """One draw of every chain: `z` (observation, chain, latent), the rest (observation, chain)."""

    z: Tensor
    potential: Tensor
    acceptance: Tensor


@dataclass(frozen=True)
class Draws(Batch):
    """The kept draws, and diagnostics of exactly those.

    `z` is (observation, chain, draw, latent); `potential` and `acceptance` are (observation,
    chain, draw). The rest are (observation,): the largest R-hat, the smallest effective sample
    size, and how many draws each chain made.
    """

    z: Tensor
    potential: Tensor
    acceptance: Tensor
    rhat: Tensor
    ess: Tensor
    made: Tensor

    @property
    def converged(self) -> Tensor:
        return converged(self.rhat, self.ess)


@dataclass(frozen=True, kw_only=True)
class Sampler(ABC, Generic[State]):
    """A warm-up and a transition, run by the shared loop.

    `chains` run for each observation, in four groups. Each makes at most `max_draws` draws.
    `step_size` is tuned when it is None. `anneal` brings the likelihood in gradually.
    """

    chains: int = 32
    max_draws: int = 2048
    step_size: float | None = None
    anneal: bool = True

    adjusted: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.chains < GROUPS or self.chains % GROUPS:
            raise InputError(f"chains must be a positive multiple of {GROUPS}, got {self.chains}")
        if self.max_draws < 4:
            raise InputError(f"max_draws must be at least 4, got {self.max_draws}")
        if self.step_size is not None:
            require_positive(step_size=self.step_size)

    @abstractmethod
    def warm_up(self, target: Target, generator: torch.Generator, start: Tensor | None) -> State:
        """A tuned state, from the prior or from earlier draws `start`."""

    @abstractmethod
    def draw(
        self, target: Target, state: State, generator: torch.Generator
    ) -> tuple[State, Record]:
        """Move every chain to its next draw, with the tuning left as it is."""

    @abstractmethod
    def retune(self, target: Target, state: State, z: Tensor, generator: torch.Generator) -> State:
        """Tune again, given draws `z` (observation, chain, draw, latent) that will be discarded."""

    @torch.no_grad()
    def run(
        self,
        target: Target,
        generator: torch.Generator,
        start: Tensor | None = None,
    ) -> Draws:
        """Sample each observation until it converges.

        `start` (observation, chain, draw, latent) holds draws from a similar posterior.

        Kept draws always come from one fixed kernel: when slow chains are tuned again, all that
        they have drawn so far becomes warm-up.
        """
        kept = min(max(KEPT // self.chains, 64), self.max_draws)
        state = self.warm_up(target, generator, start)
        active = torch.arange(target.observations, device=target.device)
        window: list[Record] = []
        results: list[tuple[Tensor, Draws]] = []
        made, patience, stride = 0, 3 * kept, 1
        while True:
            count = max(kept - len(window), len(window) // 4)
            for number in range(min(count * stride, self.max_draws - made)):
                state, record = self.draw(target, state, generator)
                made += 1
                if (number + 1) % stride == 0:
                    window.append(record)
            draws = _thin(window, kept, made, target.guide.dim)
            done = draws.converged | (made == self.max_draws)
            results.append((active[done], draws.subset(done)))
            if done.all():
                return _merge(results)
            if done.any():
                rest = (~done).nonzero()[:, 0]
                active, target, state = active[rest], target.subset(rest), state.subset(rest)
                window = [Record(*(part[rest] for part in record)) for record in window]
            if patience <= len(window) * stride <= (self.max_draws - made) // 2:
                state = self.retune(target, state, draws.z[~done], generator)
                window, patience, stride = [], 4 * patience, 1
            elif len(window) >= 6 * kept:
                # Most of these would be thinned away in the end, so memory need not hold them.
                window, stride = window[1 - len(window) % 2 :: 2], 2 * stride


def _thin(window: list[Record], kept: int, made: int, dim: int) -> Draws:
    records = [window[index] for index in spread_index(len(window), kept).tolist()]
    z, potential, acceptance = (torch.stack(parts, 2) for parts in zip(*records, strict=True))
    watched = torch.cat([z[..., :dim], potential[..., None]], -1)
    rhat, ess = nested_rhat(watched).amax(1), effective_size(watched).amin(1)
    return Draws(z, potential, acceptance, rhat, ess, torch.full_like(ess, made).long())


def _merge(results: list[tuple[Tensor, Draws]]) -> Draws:
    order = torch.cat([index for index, _ in results]).argsort()
    parts = [torch.cat([getattr(d, field.name) for _, d in results]) for field in fields(Draws)]
    return Draws(*parts).subset(order)
