"""The folder in which an inversion keeps its finished blocks and its running chains."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from torch import Tensor

from latentinv.errors import InputError
from latentinv.inference.solver import Solver
from latentinv.operators import ForwardMap, LinearOperator
from latentinv.operators.base import probe_images, testable_copy
from latentinv.problem.problem import Problem
from latentinv.system.checkpointing import Checkpointer
from latentinv.system.fingerprint import fingerprint


@contextmanager
def saved_work(folder: Path, key: str) -> Iterator[Path]:
    """A subfolder that holds work on the problem with this `key`, or none.

    It is locked meanwhile, or another inversion could put its own blocks there.
    """
    home = folder / "inversion-state"
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "inversion-state.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"another inversion is keeping its work in {folder}; give each its own resume folder"
        ) from None
    try:
        checkpointer = Checkpointer(home / "problem.pt")
        if checkpointer.load() != key:
            if home.exists():
                shutil.rmtree(home)
            checkpointer.save(key)
        yield home
    finally:
        lock.release()


@torch.no_grad()
def problem_key(solver: Solver[Any], problem: Problem, first: int) -> str:
    """A hash of everything that decides the results of the `solver`'s blocks.

    It covers what the parts of the problem hold, and how they respond to probes, which shows state
    that Python cannot see. No difference is too small to count: where another kind of processor
    rounds differently, the work is done again.
    """
    y, operator, noise, sampler = problem.y, problem.operator, problem.noise, solver.sampler
    settings = [version("latentinv"), vars(solver.plan), solver.seed, first, solver.device.type]
    settings += [type(sampler).__qualname__, vars(sampler)]
    with _one_thread():
        prior, x = solver.identity()
        parts = y, operator, noise, prior
        on_cpu, dtype = testable_copy(operator)
        each = (on_cpu.of(index) for index in _probed(operator, len(y)))
        clean = torch.cat([own(x.to(dtype)) for own in each]).nan_to_num(0, 0, 0)
        responses = clean, noise.log_kernel(y.nan_to_num(0), clean.to(y).expand_as(y))
        return fingerprint((settings, parts, responses), _linear_response)


def _probed(operator: ForwardMap, count: int) -> tuple[Tensor, ...]:
    """The index of each of `count` observations, or of the first if they share their map."""
    return torch.arange(count if operator.individual or operator.mask_count else 1).split(1)


def _linear_response(value: Any) -> Any:
    """One linear operator's response to a random image, and any other `value` as it is.

    Two different matrices agree on a random vector with probability zero (Freivalds' test). So the
    response identifies the operator, whatever it has cached.
    """
    if not isinstance(value, LinearOperator) or value.individual or value.mask_count:
        return value
    return testable_copy(value)[0](probe_images(value, 1))


@contextmanager
def _one_thread() -> Iterator[None]:
    """Sums round differently with another number of threads, which a requeued job may have."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
