"""The loop that all samplers share: draw in rounds until accurate enough or out of budget."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, NamedTuple, TypeAlias, TypeVar

import torch
from torch import Tensor

from latentinv.arrays.batch import Batch
from latentinv.arrays.tensors import spread_index
from latentinv.diagnostics.accuracy import (
    Accuracy,
    Failure,
    accuracy,
    explores,
    monte_carlo_error,
    sample_moments,
)
from latentinv.diagnostics.convergence import GROUPS, by_group, effective_size, normal_scores, rhat
from latentinv.errors import InputError, require_positive
from latentinv.samplers.subsets import forget_subsets
from latentinv.samplers.target import Target, take
from latentinv.system.checkpointing import Checkpointer
from latentinv.system.progress import report

State = TypeVar("State", bound=Batch)

Judge: TypeAlias = Callable[[list[int], Tensor], list[Accuracy]]
"""The Monte Carlo errors of some observations' results, from their numbers and their draws."""

# Independent draws would meet the tolerance with 1 / tolerance² of them. So many times that are
# kept, which leaves room for autocorrelation and gives the intervals' tails some draws.
OVERSAMPLING = 5.12
# A chain with fewer draws than this could seem too narrow by chance.
FEWEST_KEPT = 32
# Chains that have not converged after so many draws each, or three rounds, are tuned again.
PATIENCE = 192
# Split R-hat needs two draws in each half of a chain.
FEWEST_DRAWS = 4


class Record(NamedTuple):
    """One draw of every chain: `z` (observation, chain, latent), the rest (observation, chain)."""

    z: Tensor
    potential: Tensor
    acceptance: Tensor


@dataclass(frozen=True)
class Draws(Batch):
    """The kept draws, and diagnostics of exactly those.

    `z` is (observation, chain, draw, latent); `potential` and `acceptance` are (observation,
    chain, draw). The rest are (observation,): the latents' largest R-hat and smallest effective
    sample size, how many draws each chain made, the RMS Monte Carlo error, and any `Failure`.
    """

    z: Tensor
    potential: Tensor
    acceptance: Tensor
    rhat: Tensor
    ess: Tensor
    made: Tensor
    mc_error: Tensor
    failure: Tensor

    @property
    def converged(self) -> Tensor:
        return self.failure == Failure.NONE

    def repeated(self, count: int) -> "Draws":
        """Each draw repeated, so that a chain has `count`. The diagnostics stay as they are."""
        index = torch.arange(count, device=self.z.device) * self.z.shape[2] // count
        z, potential, acceptance = (
            part[:, :, index] for part in (self.z, self.potential, self.acceptance)
        )
        return replace(self, z=z, potential=potential, acceptance=acceptance)


def best_draws(draws: Draws) -> Tensor:
    """Each observation's draw of lowest potential, (observation, latent)."""
    return take(draws.z.flatten(1, 2), draws.potential.flatten(1).argmin(1, keepdim=True))[:, 0]


@dataclass
class _Run:
    """How far a sampler has got with the `active` observations.

    The `window` holds every `stride`-th draw since the last tuning. `due` more draws come before
    the next review, and a window of `patience` draws that has not converged is tuned again.
    """

    state: Any
    active: Tensor
    due: int
    patience: int
    made: int = 0
    stride: int = 1
    window: list[Record] = field(default_factory=list)
    results: list[tuple[Tensor, Draws]] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Sampler(ABC, Generic[State]):
    """A warm-up and a transition, run by the shared loop.

    `chains` run for each observation, in four groups. Each makes at most `max_draws` draws.
    `step_size` is tuned when it is None. `anneal` brings the likelihood in gradually.
    They stop when the Monte Carlo error of the mean is below `tolerance`, in posterior standard
    deviations.

    The denoising prior runs one chain in each group, and takes only `max_draws` and `tolerance`.
    """

    chains: int = 16
    max_draws: int = 2048
    step_size: float | None = None
    anneal: bool = True
    tolerance: float = 0.1

    adjusted: ClassVar[bool] = True
    steered: ClassVar[bool] = False
    """Whether gradients guide the moves, so that a few draws already cross the posterior."""

    def __post_init__(self) -> None:
        if self.chains < GROUPS or self.chains % GROUPS:
            raise InputError(f"chains must be a positive multiple of {GROUPS}, got {self.chains}")
        if self.max_draws < FEWEST_DRAWS:
            raise InputError(f"max_draws must be at least {FEWEST_DRAWS}, got {self.max_draws}")
        require_positive(tolerance=self.tolerance)
        if self.step_size is not None:
            require_positive(step_size=self.step_size)

    @property
    def kept(self) -> int:
        """How many draws of each chain are kept, which is also the length of the first round."""
        wanted = round(OVERSAMPLING / self.tolerance**2 / self.chains)
        return min(max(wanted, FEWEST_KEPT), self.max_draws)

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
        checkpointer: Checkpointer | None = None,
        judge: Judge | None = None,
    ) -> Draws:
        """Sample each observation until it converges.

        `start` (observation, chain, draw, latent) holds draws from a similar posterior. A run goes
        on from what the `checkpointer` has, and ends just as it would have without the break. The
        `judge` says how accurate the results are, which by default are the latents themselves.

        Kept draws always come from one fixed kernel: when slow chains are tuned again, all that
        they have drawn so far becomes warm-up.
        """
        kept, checkpointer = self.kept, checkpointer or Checkpointer()
        forget_subsets(target)
        if saved := checkpointer.load([_Run, Record, *_family(Batch)]):
            run, position = saved
            generator.set_state(position)
        else:
            everything = torch.arange(target.observations, device=target.device)
            report("warm-up")
            state = self.warm_up(target, generator, start)
            run = _Run(state, everything, kept, max(PATIENCE, 3 * kept))
        while len(run.active):
            own = target if len(run.active) == target.observations else target.subset(run.active)
            while run.due > 0 and run.made < self.max_draws:
                run.state, record = self.draw(own, run.state, generator)
                run.made, run.due = run.made + 1, run.due - 1
                report(f"draw {run.made}")
                if run.due % run.stride == 0:
                    run.window.append(record)
                checkpointer.offer(lambda: (run, generator.get_state()))
            self._review(own, run, judge or _of_latents, generator)
        checkpointer.save((run, generator.get_state()))
        order = torch.cat([index for index, _ in run.results]).argsort()
        return Draws.concatenated([draws for _, draws in run.results]).subset(order)

    def _review(self, target: Target, run: _Run, judge: Judge, generator: torch.Generator) -> None:
        """Set the finished observations aside, and plan the next round for the rest."""
        kept, spare = self.kept, self.max_draws - run.made
        records = [run.window[index] for index in spread_index(len(run.window), kept).tolist()]
        z, potential, acceptance = (torch.stack(parts, 2) for parts in zip(*records, strict=True))
        latents = z[..., : target.guide.dim]
        failure, mc_error = self._verdict(run.active, z, latents, potential, judge, last=not spare)
        done = (failure == Failure.NONE) | (not spare)
        if done.any():
            watched = torch.cat([latents[done], potential[done, ..., None]], -1)
            worst, ess = rhat(watched).amax(1), effective_size(watched).amin(1)
            figures = worst, ess, torch.full_like(ess, run.made).long(), mc_error[done]
            draws = Draws(z[done], potential[done], acceptance[done], *figures, failure[done])
            run.results.append((run.active[done], draws))
        rest = (~done).nonzero()[:, 0]
        run.active, run.state = run.active[rest], run.state.subset(rest)
        run.window = [Record(*(part[rest] for part in record)) for record in run.window]
        waited = len(run.window) * run.stride
        if not len(rest):
            run.window = []
        elif run.patience <= waited <= spare // 2:
            run.state = self.retune(target.subset(rest), run.state, z[rest], generator)
            run.window, run.patience, run.stride = [], 4 * run.patience, 1
        elif self.steered and spare >= 2 * kept and frozen_chains(z[rest]).any():
            run.state = self.retune(target.subset(rest), run.state, z[rest], generator)
            run.window, run.stride = [], 1
        elif len(run.window) >= 6 * kept:
            # Most of these would be thinned away in the end, so memory need not hold them.
            run.window, run.stride = run.window[1 - len(run.window) % 2 :: 2], 2 * run.stride
        run.due = max(kept - len(run.window), len(run.window) // 2) * run.stride

    def _verdict(
        self,
        numbers: Tensor,
        z: Tensor,
        latents: Tensor,
        potential: Tensor,
        judge: Judge,
        last: bool,
    ) -> tuple[Tensor, Tensor]:
        """Each observation's `Failure`, and its Monte Carlo error.

        Judging is dear. So before the `last` round, it waits until the chains pass their own tests:
        each has to explore, and the groups have to agree on the potential.
        """
        # The normal scores of all the chains together have unit variance, whatever the posterior.
        narrow = ~explores(normal_scores(latents).var(2).mean(2), 1.0)
        means = potential.unflatten(1, (GROUPS, -1)).flatten(2).mean(2)
        agreed = monte_carlo_error(means.T, potential.flatten(1).var(1)) <= self.tolerance
        failure = (~agreed * int(Failure.POTENTIAL)).masked_fill(narrow, Failure.NARROW_CHAIN)
        judged = (failure == Failure.NONE) | last
        found = judge(numbers[judged].tolist(), z[judged]) if judged.any() else []
        mc_error = torch.full_like(failure, torch.nan, dtype=torch.float32)
        mc_error[judged] = mc_error.new_tensor([own.rms for own in found])
        of_images = failure.new_tensor([own.failure(self.tolerance) for own in found])
        failure[judged] = of_images.where(of_images != Failure.NONE, failure[judged])
        return failure, mc_error


def frozen_chains(z: Tensor) -> Tensor:
    """Which chains (observation, chain) never moved in `z` (observation, chain, draw, latent)."""
    return (z == z[:, :, :1]).flatten(2).all(2)


def _of_latents(numbers: list[int], z: Tensor) -> list[Accuracy]:
    return [accuracy(sample_moments(by_group(own))) for own in z]


def _family(base: type) -> list[type]:
    children: list[type] = base.__subclasses__()
    return [base, *(kind for child in children for kind in _family(child))]
