"""What all ways of inverting share: blocks of observations, and a clock."""

import shutil
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

import torch
from torch import Tensor

from latentinv.arrays.tensors import stream
from latentinv.noise import Noise
from latentinv.operators import ForwardMap
from latentinv.samplers import Sampler
from latentinv.system.checkpointing import Checkpointer
from latentinv.system.memory import capacity

Parts: TypeAlias = dict[str, Tensor]
"""Fields of a `Posterior`, with the observation first."""


Setting = TypeVar("Setting")


class Solver(ABC, Generic[Setting]):
    """Inverts `size` observations at a time. That depends on the prior and the device alone."""

    size: int

    def __init__(self, device: torch.device, sampler: Sampler[Any], seed: int) -> None:
        self.device, self.sampler, self.seed = device, sampler, seed
        self.seconds = defaultdict[str, float](float)
        self._home: Path | None = None
        self._runs, self._brief = 0, False
        self._ready: tuple[Tensor, Setting] | None = None

    @property
    def name(self) -> str:
        """What tells this solver's unfinished work from another's."""
        return f"{type(self).__name__} {self.size}"

    @abstractmethod
    def identity(self) -> tuple[Any, Tensor]:
        """What tells the prior from any other, and an image (1, *shape) to probe operators with."""

    def screen(self, y: Tensor, operator: ForwardMap, noise: Noise) -> tuple[Parts, Tensor]:
        """The tests of fit that need no inversion, and which of `y` are gross misfits by them."""
        return {}, torch.zeros(len(y), dtype=torch.bool)

    @abstractmethod
    def prepare(self, group: Tensor) -> Setting:
        """What all the observations at `group`, which are alike, have in common."""

    @abstractmethod
    def solve(
        self, setting: Setting, group: Tensor, rows: Tensor, generator: torch.Generator
    ) -> Parts:
        """The results of the observations `group[rows]`."""

    def block(
        self, group: Tensor, rows: Tensor, number: int, home: Path | None, brief: bool = False
    ) -> Parts:
        """`solve`, with the random stream `number`, and its progress kept under `home`.

        If `brief`, the chains make only a few draws, which are repeated to the usual number.
        """
        self._brief = brief
        self._home, self._runs, before = home and home / str(number), 0, dict(self.seconds)
        checkpointer = Checkpointer(home and home / f"{number}.pt")
        if saved := checkpointer.load():
            parts, seconds = saved
            self.seconds.update({k: self.seconds[k] + spent for k, spent in seconds.items()})
            return parts
        if self._ready is None or self._ready[0] is not group:
            with self.timed("setup"):
                self._ready = group, self.prepare(group)
        generator = stream(self.seed, "block", number, device=self.device)
        parts = self.solve(self._ready[1], group, rows, generator)
        checkpointer.save(
            (parts, {k: total - before.get(k, 0) for k, total in self.seconds.items()})
        )
        if self._home and self._home.exists():
            shutil.rmtree(self._home)
        return parts

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - start


def block_size(room: int, most: int, device: torch.device) -> int:
    """A power of two, so that shards can start where blocks do.

    `room` observations fit in about 2 GiB. A GPU needs many more than `most` to be kept busy.
    """
    if device.type == "cuda":
        room, most = room * capacity(device) // 2**32, 8 * most
    return min(2 ** (max(room, 1).bit_length() - 1), most)


def stacked(each: Sequence[Parts]) -> Parts:
    """One batch from the tensors of single observations."""
    return {name: torch.stack([one[name] for one in each]) for name in (each[0] if each else ())}
