"""What happens around the training steps: progress, live curves and a state to resume from."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from latentinv.system.atomic import atomic_path
from latentinv.system.checkpointing import SECONDS
from latentinv.system.progress import progress_bar


class Progress(Callback):
    """One bar for the whole of training, with the latest validation score."""

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        total, shown = trainer.max_steps, trainer.is_global_zero
        self.bar = progress_bar("Training the prior", total, shown, "step", trainer.global_step)

    def on_train_batch_end(self, *_: Any) -> None:
        self.bar.update()

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        name, value = (
            module.criterion.removeprefix("validation_"),
            module.history[-1][module.criterion],
        )
        self.bar.set_postfix({name: f"{value:.2f}"}, refresh=False)

    def on_train_end(self, *_: Any) -> None:
        self.bar.close()

    def on_exception(self, *_: Any) -> None:
        if hasattr(self, "bar"):
            self.bar.close()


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
