"""What both families of prior share: working through the observations in blocks."""

import shutil
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from latentinv.arrays.tensors import stream
from latentinv.inference.fit.amplitude import Amplitudes
from latentinv.inference.plan import Plan
from latentinv.inference.results import Results
from latentinv.problem.grouping import alike_groups
from latentinv.problem.problem import Problem
from latentinv.samplers import Sampler
from latentinv.system import progress
from latentinv.system.checkpointing import Checkpointer

Shared = TypeVar("Shared")


@dataclass
class Block:
    """The observations at `rows` of a prepared set, which are inverted together.

    Each block has a random stream of its own, which is why resumed and sharded runs repeat. Its
    unfinished work is saved in `folder`. In a `brief` block, the chains make only a few draws.
    """

    rows: Tensor
    generator: torch.Generator
    folder: Path | None
    brief: bool
    _runs: int = field(default=0, init=False)

    def checkpointer(self) -> Checkpointer:
        """Where the block's next run of a sampler saves its state."""
        self._runs += 1
        return Checkpointer(self.folder and self.folder / f"{self._runs}.pt")


class Solver(ABC, Generic[Shared]):
    """Inverts under one prior. `seconds` holds the time that each stage has taken."""

    def __init__(self, plan: Plan, sampler: Sampler[Any], seed: int, device: torch.device) -> None:
        self.plan, self.sampler, self.seed, self.device = plan, sampler, seed, device
        self.seconds = defaultdict[str, float](float)

    @abstractmethod
    def identity(self) -> tuple[Any, Tensor]:
        """What tells the prior from any other, and an image (1, *shape) to probe operators with."""

    def screen(self, problem: Problem) -> Amplitudes | None:
        """The tests of fit that need no inversion, for observations that are alike."""
        return None

    @abstractmethod
    def prepare(self, problem: Problem) -> Shared:
        """What observations that are alike have in common."""

    @property
    def most_groups(self) -> int:
        """How many different masks or noise levels the observations of one block can have."""
        return 1

    def prepare_together(self, problems: list[Problem]) -> Shared:
        """`prepare` for the groups of one block, of which there are at most `most_groups`."""
        (problem,) = problems
        return self.prepare(problem)

    @abstractmethod
    def solve(self, shared: Shared, block: Block) -> Results:
        """Invert one block of those observations."""

    def blocks(
        self, problem: Problem, first: int, folder: Path | None
    ) -> Iterator[tuple[Tensor, Results]]:
        """Each block's indices among the observations, and its results, saved under `folder`.

        A gross misfit has a narrow posterior far from the prior, which would hold up its neighbours
        for a result that means nothing. So it gets a brief block of its own.
        """
        groups = alike_groups(problem.y, problem.operator, problem.noise)
        for parts in _packed(groups, self.plan.block_size, self.most_groups):
            group, problems = torch.cat(parts), [problem.alike(part) for part in parts]
            screened = [found for own in problems if (found := self.screen(own))]
            amplitudes = Amplitudes.concatenated(screened) if screened else None
            shared = cache(partial(self.prepare_together, problems))
            gross = amplitudes.gross if amplitudes else torch.zeros(len(group), dtype=torch.bool)
            for together in torch.arange(len(group)).split(self.plan.block_size):
                for brief in False, True:
                    if not len(rows := together[gross[together] == brief]):
                        continue
                    results = self._finished(
                        shared, rows, first + int(group[rows[0]]), folder, brief
                    )
                    if amplitudes:
                        faint, bright = amplitudes.p_faint[rows], amplitudes.p_bright[rows]
                        fit = results.fit.changed(p_faint=faint, p_bright=bright)
                        results = replace(results, fit=fit)
                    yield group[rows], results

    def _finished(
        self, shared: Any, rows: Tensor, number: int, folder: Path | None, brief: bool
    ) -> Results:
        """The results of the block with this `number`: saved ones, or else new ones."""
        checkpointer, before = Checkpointer(folder and folder / f"{number}.pt"), dict(self.seconds)
        if saved := checkpointer.load():
            tensors, seconds = saved
            self.seconds.update({k: self.seconds[k] + spent for k, spent in seconds.items()})
            return Results.from_tensors(tensors)
        with self.timed("setup"):
            prepared = shared()
        generator = stream(self.seed, "block", number, device=self.device)
        block = Block(rows, generator, folder and folder / str(number), brief)
        results = self.solve(prepared, block).combined(Tensor.cpu)
        seconds = {stage: total - before.get(stage, 0) for stage, total in self.seconds.items()}
        checkpointer.save((results.tensors(), seconds))
        if block.folder and block.folder.exists():
            shutil.rmtree(block.folder)
        return results

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        """Count the time towards this `stage`, apart from that of any stages within it."""
        start = time.perf_counter() - sum(self.seconds.values())
        with progress.stage(stage.replace("_", " ")):
            yield
        spent = time.perf_counter() - sum(self.seconds.values()) - start
        self.seconds[stage] += max(spent, 0.0)


def _packed(groups: list[Tensor], size: int, most: int) -> list[list[Tensor]]:
    """The `groups`, with at `most` so many neighbours put together, up to `size` indices in all."""
    packs: list[list[Tensor]] = []
    for group in groups:
        if packs and len(packs[-1]) < most and sum(map(len, packs[-1])) + len(group) <= size:
            packs[-1].append(group)
        else:
            packs.append([group])
    return packs
