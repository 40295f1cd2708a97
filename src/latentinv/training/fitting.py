"""Running Lightning on any of our modules, so that an interrupted training goes on."""

import logging
import math
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import torch
from pytorch_lightning import Callback, LightningDataModule, LightningModule, Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment
from torch import Tensor, nn

from latentinv.arrays.tensors import stream
from latentinv.errors import InputError, require_positive
from latentinv.system.checkpointing import load_intact
from latentinv.system.devices import fast_bfloat16, inference_device
from latentinv.training.callbacks import Listening, Pacing, Progress, Resumable
from latentinv.training.settings import Means, Settings


class TrackedModule(LightningModule):
    """Trains for `steps`, and remembers its curves and the weights that validated best."""

    criterion: ClassVar[str]
    """The column of `history` that the best weights maximise."""

    def __init__(self, settings: Settings, steps: int) -> None:
        super().__init__()
        self.settings, self.steps = settings, steps
        self.history: list[dict[str, float]] = []
        self.best: dict[str, Tensor] = {}

    @property
    def networks(self) -> nn.Module:
        """What is trained: the module's only child."""
        return next(self.children())

    def on_train_epoch_start(self) -> None:
        """Seeding each epoch makes a resumed training equal to an uninterrupted one."""
        keys = "epoch", self.global_step, self.global_rank
        torch.manual_seed(stream(self.settings.seed, *keys).initial_seed())

    def record(self, row: dict[str, float]) -> None:
        """Add an epoch's figures to the curves."""
        if not all(map(math.isfinite, row.values())):
            raise InputError(
                f"training diverged by step {self.global_step}; lower the learning_rate"
            )
        if all(row[self.criterion] > earlier[self.criterion] for earlier in self.history):
            weights = self.networks.state_dict()
            self.best = {name: part.cpu().clone() for name, part in weights.items()}
        self.history.append({"step": float(self.global_step)} | row)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["latentinv"] = {"history": self.history, "best": self.best, "steps": self.steps}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history, self.best = (checkpoint["latentinv"][key] for key in ("history", "best"))


def training_device(means: Means) -> torch.device:
    """The kind of device to train on, once it is known that there are enough of them."""
    device = inference_device(means.accelerator)
    require_positive(devices=means.devices)
    if device.type == "cuda" and means.devices > (found := torch.cuda.device_count()):
        raise InputError(f"devices is {means.devices}, and torch finds {found} GPUs")
    return device


def run_training(
    module: TrackedModule, data: LightningDataModule, epoch_steps: int, means: Means
) -> None:
    """Train, and leave the module's networks frozen at their best weights, on the device."""
    device = training_device(means)
    callbacks: list[Callback] = [Progress()] if means.progress else []
    callbacks += [Listening(means.listener)] if means.listener and means.devices == 1 else []
    callbacks += [Pacing(means.on_pace)] if means.on_pace and means.devices == 1 else []
    with quiet_and_seeded(module.settings.seed), tempfile.TemporaryDirectory() as spare:
        state = means.kept("last.ckpt") or Path(spare, "last.ckpt")
        # This also keeps Lightning from unpickling anything but plain values.
        if state.exists() and (saved := load_intact(state, device="cpu")) is not None:
            # The default length can depend on the device, so training keeps its first one.
            module.steps = saved["latentinv"].get("steps", module.steps)
        elif state.exists():
            # A residual that was begun belongs to the networks that are lost.
            state.with_name("local-residual.pt").unlink(missing_ok=True)
            state.unlink()
        callbacks.append(Resumable(state))
        trainer = _trainer(module, epoch_steps, device, means.devices, callbacks)
        try:
            trainer.fit(module, datamodule=data, ckpt_path=state if state.exists() else None)
        except SystemExit:
            # Lightning would end with status 0 after SIGTERM, as if it had finished.
            if trainer.received_sigterm:
                raise SystemExit(143) from None
            if trainer.interrupted:
                raise KeyboardInterrupt from None
            raise
        # With several devices, the curves and the best weights are in other processes.
        module.on_load_checkpoint(torch.load(state, map_location="cpu", weights_only=True))
    module.networks.load_state_dict(module.best)
    module.networks.to(device).eval().requires_grad_(False)


def _trainer(
    module: TrackedModule,
    epoch_steps: int,
    device: torch.device,
    devices: int,
    callbacks: list[Callback],
) -> Trainer:
    precision: Any = module.settings.precision
    if precision == "auto":
        precision = "bf16-mixed" if fast_bfloat16(device) else "32-true"
    return Trainer(
        accelerator=device.type,
        devices=devices,
        # Lightning's default way starts the script again, which would replay a sweep.
        strategy="ddp_spawn" if devices > 1 else "auto",
        use_distributed_sampler=False,
        precision=precision,
        max_steps=module.steps,
        limit_train_batches=min(epoch_steps, module.steps),
        callbacks=callbacks,
        plugins=[LightningEnvironment()],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        inference_mode=False,
    )


@contextmanager
def quiet_and_seeded(seed: int) -> Iterator[None]:
    """Seed torch and silence Lightning's banners and tips, and put both back afterwards."""
    logger = logging.getLogger("pytorch_lightning")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with torch.random.fork_rng(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            torch.manual_seed(seed)
            yield
    finally:
        logger.setLevel(level)
