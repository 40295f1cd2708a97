"""What happens around the training steps: progress, live curves and a state to resume from."""

import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from latentinv.system.atomic import atomic_path
from latentinv.system.checkpointing import SECONDS
from latentinv.system.progress import progress_bar
from latentinv.training.pace import Pace

# The pace is that of the most steps, or of the fewest once they have taken so long.
FEWEST_TIMED, MOST_TIMED, TIMING_SECONDS = 6, 24, 1.0


class Progress(Callback):
    """One bar for the whole of training, with the latest validation score.

    Networks that are not the prior's name themselves in a `title`.
    """

    def __init__(self) -> None:
        self.open = ExitStack()

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        label = f"Training {getattr(module.networks, 'title', 'the prior')}"
        given = trainer.max_steps, trainer.is_global_zero, "step", trainer.global_step
        self.bar = self.open.enter_context(progress_bar(label, *given))

    def on_train_batch_end(self, *_: Any) -> None:
        self.bar.update()

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        name = module.criterion.removeprefix("validation_").upper()
        self.bar.detail = f"{name} {module.history[-1][module.criterion]:.2f}"

    def on_train_end(self, *_: Any) -> None:
        self.open.close()

    def on_exception(self, *_: Any) -> None:
        self.open.close()


class Pacing(Callback):
    """Times the first few steps, and hands their `Pace` to a function."""

    def __init__(self, listener: Callable[[Pace], None]) -> None:
        self.listener, self.times, self.told = listener, list[float](), False

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.times, self.left = [time.perf_counter()], trainer.max_steps - trainer.global_step

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if self.told:
            return
        if module.device.type == "cuda":
            torch.cuda.synchronize(module.device)
        self.times.append(time.perf_counter())
        steps = [later - earlier for earlier, later in pairwise(self.times)]
        enough = FEWEST_TIMED if sum(steps) > TIMING_SECONDS else MOST_TIMED
        if len(steps) >= min(enough, self.left):
            self.told = True
            # The median leaves out the first steps, which fill caches, and any validation.
            self.listener(Pace(self.left, statistics.median_low(steps), module.networks))


class Resumable(Callback):
    """Writes the trainer's state atomically after an epoch every few seconds, and at the end."""

    def __init__(self, path: Path) -> None:
        self.path, self.written = path, -float("inf")

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        due = time.monotonic() - self.written > SECONDS
        due |= trainer.global_step >= trainer.max_steps
        if trainer.strategy.broadcast(due):
            # Every process takes part, and the first one writes.
            if trainer.is_global_zero:
                with atomic_path(self.path) as partial:
                    trainer.save_checkpoint(partial)
            else:
                trainer.save_checkpoint(self.path)
            self.written = time.monotonic()


class Listening(Callback):
    """Hands each new row of the training curves to a function."""

    def __init__(self, listener: Callable[[dict[str, float]], None]) -> None:
        self.listener, self.handed = listener, 0

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        # Training that is resumed starts with the rows of its earlier attempts.
        for row in module.history[self.handed :]:
            self.listener(row)
        self.handed = len(module.history)
