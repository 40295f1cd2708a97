"""Preconditioned Crank-Nicolson samplers (Cotter et al., 2013), which need no gradient."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from latentinv.arrays.batch import Batch
from latentinv.arrays.tensors import normal
from latentinv.errors import InputError
from latentinv.samplers.annealing import powers
from latentinv.samplers.base import Record, Sampler
from latentinv.samplers.target import Target, metropolis, potential


@dataclass(frozen=True)
class LadderState(Batch):
    """Chains at rungs of rising likelihood power; the last rung is the posterior.

    `z` is (observation, rung, chain, latent), `log_likelihood` (observation, rung, chain), and
    `power` and `step` are (observation, rung, 1).
    """

    z: Tensor
    log_likelihood: Tensor
    power: Tensor
    step: Tensor


def _evaluate(target: Target, z: Tensor) -> Tensor:
    value = target.log_likelihood(z.flatten(1, 2)).view(z.shape[:3])
    return value.nan_to_num(-torch.inf, -torch.inf, -torch.inf)


def _propose(
    target: Target, state: LadderState, generator: torch.Generator
) -> tuple[LadderState, Tensor]:
    """The proposal keeps the prior, so only the likelihood enters the test."""
    step = state.step[..., None]
    z = (1 - step.square()).sqrt() * state.z + step * normal(state.z, generator)
    value = _evaluate(target, z)
    accept, chance = metropolis(state.power * (value - state.log_likelihood), generator)
    z, value = z.where(accept[..., None], state.z), value.where(accept, state.log_likelihood)
    return replace(state, z=z, log_likelihood=value), chance


def _swap(state: LadderState, parity: int, generator: torch.Generator) -> LadderState:
    """Offer an exchange to every other pair of neighbouring rungs."""
    rungs = torch.arange(state.z.shape[1], device=state.z.device)
    low = rungs[parity:-1:2]
    gap = state.log_likelihood[:, low] - state.log_likelihood[:, low + 1]
    accept, _ = metropolis((state.power[:, low + 1] - state.power[:, low]) * gap, generator)
    source = rungs[:, None].expand_as(state.log_likelihood).clone()
    source[:, low] += accept
    source[:, low + 1] -= accept.long()
    z = state.z.take_along_dim(source[..., None], 1)
    return replace(state, z=z, log_likelihood=state.log_likelihood.gather(1, source))


@dataclass(frozen=True, kw_only=True)
class PCN(Sampler[LadderState]):
    """pCN: propose sqrt(1 - s²) z + s ξ, with s the `step_size`. Every 32nd step is a draw."""

    anneal: bool = False

    moves: ClassVar[int] = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.step_size is not None and self.step_size > 1:
            raise InputError(f"step_size must be at most 1 for pCN, got {self.step_size}")

    def _rungs(self, log_likelihood: Tensor, dim: int) -> Tensor:
        """The likelihood powers (observation, rung), given its values at draws from the prior."""
        return torch.ones_like(log_likelihood[:, :1], dtype=torch.float32)

    def warm_up(
        self, target: Target, generator: torch.Generator, start: Tensor | None
    ) -> LadderState:
        z = target.prior_draws(self.chains, generator)
        value = target.log_likelihood(z)
        power = self._rungs(value, target.dim)[..., None]
        z = (z if start is None else start[:, :, -1])[:, None].expand(-1, power.shape[1], -1, -1)
        state = LadderState(z, _evaluate(target, z), power, torch.full_like(power, 0.3))
        if self.anneal and start is None:
            for ceiling in powers(value, ratio=1.4, most=80).T[..., None, None]:
                state = replace(state, power=power.minimum(ceiling))
                state = self._move(target, state, generator, rate=0.3)[0]
        return self.retune(target, state, z, generator)

    def retune(
        self, target: Target, state: LadderState, z: Tensor, generator: torch.Generator
    ) -> LadderState:
        for index in range(48):
            state = self._move(target, state, generator, rate=0.5 / math.sqrt(1 + index))[0]
        if self.step_size is None:
            return state
        return replace(state, step=(self.step_size / state.power.sqrt()).clamp_max(1))

    def draw(
        self, target: Target, state: LadderState, generator: torch.Generator
    ) -> tuple[LadderState, Record]:
        state, chance = self._move(target, state, generator, rate=0.0)
        z = state.z[:, -1].clone()
        return state, Record(z, potential(z, state.log_likelihood[:, -1]), chance[:, -1].clone())

    def _move(
        self, target: Target, state: LadderState, generator: torch.Generator, rate: float
    ) -> tuple[LadderState, Tensor]:
        """Make the steps of one draw, adapting their size at `rate`."""
        for index in range(self.moves):
            state, chance = _propose(target, state, generator)
            if rate:
                step = state.step * (rate * (chance.mean(2, keepdim=True) - 0.25)).exp()
                state = replace(state, step=step.clamp_max(1))
            if state.z.shape[1] > 1:
                state = _swap(state, index % 2, generator)
        return state, chance


@dataclass(frozen=True, kw_only=True)
class TemperedPCN(PCN):
    """pCN with parallel tempering (Geyer, 1991): each chain has copies that reach the prior."""

    moves: ClassVar[int] = 16

    def _rungs(self, log_likelihood: Tensor, dim: int) -> Tensor:
        return powers(log_likelihood, ratio=1 + 3 / math.sqrt(dim), most=24)
