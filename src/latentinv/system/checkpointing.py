"""Saving unfinished work now and then, so that an interrupted job goes on where it was."""

import sys
import time
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from latentinv.errors import out_of_memory
from latentinv.system.atomic import atomic_buffer

SECONDS = 5.0
# On a slow disk, the work between two saves takes this many times as long as one.
PATIENCE = 20


def save_plain(content: Any, path: Path | str) -> None:
    with atomic_buffer(path) as file:
        torch.save(content, file)


def load_intact(path: Path, classes: Sequence[type] = (), device: str | None = None) -> Any:
    """What torch saved at `path`, or None if the file is missing or damaged.

    torch writes a checksum for every record and does not verify it, so a changed byte would load
    as a wrong number. Tensors go to `device`, or by default to where they were.
    """
    if not path.exists():
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is None:
                with torch.serialization.safe_globals(list(classes)):
                    return torch.load(path, map_location=device, weights_only=True)
    # Damaged bytes can make the two readers raise an error of almost any type.
    except Exception as error:
        if out_of_memory(error) or isinstance(error, PermissionError):
            raise
    print(f"{path} is damaged, so the work that it held is done again.", file=sys.stderr)
    return None


class Checkpointer:
    """The state at `path`. With no path, nothing is kept.

    Once it is loaded, `earlier` is the seconds that went into it.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.path, self.began, self.earlier = path, time.monotonic(), 0.0
        self.due = self.began + SECONDS

    def load(self, classes: Sequence[type] = ()) -> Any:
        """The state, which may hold tensors, plain values and `classes`; or None.

        A damaged file counts as none, so its work is done again.
        """
        if self.path is None:
            return None
        match load_intact(self.path, classes):
            case (state, float(seconds)):
                self.earlier = seconds
                return state
        return None

    def save(self, state: Any) -> None:
        if self.path is not None:
            start = time.monotonic()
            save_plain((state, self.earlier + start - self.began), self.path)
            self.due = start + max(SECONDS, PATIENCE * (time.monotonic() - start))

    def offer(self, state: Callable[[], Any]) -> None:
        """Save the state if the last save was a while ago."""
        if self.path is not None and time.monotonic() >= self.due:
            self.save(state())
