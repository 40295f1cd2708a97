"""Saving unfinished work now and then, so that an interrupted job goes on where it was."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from latentinv.atomic import atomic_buffer

SECONDS = 5.0
# On a slow disk, the work between two saves takes this many times as long as one.
PATIENCE = 20


def save_plain(content: Any, path: Path | str) -> None:
    with atomic_buffer(path) as file:
        torch.save(content, file)


class Keeper:
    """The state at `path`. With no path, nothing is kept.

    Once it is loaded, `earlier` is the seconds that went into it.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.path, self.began, self.earlier = path, time.monotonic(), 0.0
        self.due = self.began + SECONDS

    def load(self, classes: Sequence[type] = ()) -> Any:
        """The state, which may hold tensors, plain values and `classes`; or None."""
        if self.path is None or not self.path.exists():
            return None
        with torch.serialization.safe_globals(list(classes)):
            state, self.earlier = torch.load(self.path, weights_only=True)
        return state

    def save(self, state: Any) -> None:
        if self.path is not None:
            start = time.monotonic()
            save_plain((state, self.earlier + start - self.began), self.path)
            self.due = start + max(SECONDS, PATIENCE * (time.monotonic() - start))

    def offer(self, state: Callable[[], Any]) -> None:
        """Save the state if the last save was a while ago."""
        if self.path is not None and time.monotonic() >= self.due:
            self.save(state())
