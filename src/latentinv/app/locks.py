"""Locks between jobs. The system frees one when its holder dies, however that happens."""

import itertools
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from latentinv.system.progress import stage


@contextmanager
def held(path: Path, holder: str) -> Iterator[None]:
    """Hold the lock at `path`. If that means waiting, say for which `holder`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print(f"Waiting for {holder}", file=sys.stderr, flush=True)
        with stage("Waiting for another job"):
            lock.acquire(poll_interval=0.5)
    try:
        yield
    finally:
        lock.release()


@contextmanager
def one_of(folder: Path, count: int) -> Iterator[None]:
    """Hold whichever of `count` locks is free first."""
    for lock in itertools.cycle([FileLock(folder / f"{number}.lock") for number in range(count)]):
        with suppress(Timeout):
            lock.acquire(timeout=0.5 / count, poll_interval=0.5 / count)
            break
    try:
        yield
    finally:
        lock.release()
