"""Running Lightning on an encoder and a decoder."""

import dataclasses
import json
import logging
import math
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment

from latentinv.data.streamed import CHUNK_VALUES, Images, outliers_in
from latentinv.dense import fast_bfloat16
from latentinv.errors import InputError, require_positive
from latentinv.keeping import load_intact
from latentinv.limits import check_pixels
from latentinv.memory import retain_freed_memory
from latentinv.priors.vae import VAE
from latentinv.tensors import image_shape, inference_device
from latentinv.training.augmentation import shifts_are_small
from latentinv.training.callbacks import Listening, Progress, Resumable
from latentinv.training.datamodule import Examples
from latentinv.training.module import VAEModule
from latentinv.training.settings import Means, Settings
from latentinv.training.units import chosen_units, stuck_in_units


class Recipe:
    """Examples in the networks' unit, and the settings to train on them with."""

    def __init__(self, images: Images, settings: Settings, means: Means) -> None:
        if len(images.shape) != 4:
            raise InputError(
                f"images must be (image, channel, height, width), got {tuple(images.shape)}"
            )
        self.shape, self.device = image_shape(images.shape[1:]), inference_device(means.accelerator)
        check_pixels(self.shape)
        retain_freed_memory()
        if settings.rotations and self.shape[1] != self.shape[2]:
            raise InputError(f"rotations need square images, and these are {self.shape}")
        outliers = outliers_in(images)
        self.units, self.bounded = chosen_units(images, settings.value_range, outliers)
        self.stuck = stuck_in_units(outliers, self.units)
        self.data = Examples(images, self.units, settings.batch_size, settings.seed, outliers)
        self.settings, self.means = settings, means
        require_positive(devices=means.devices)
        if self.device.type == "cuda" and means.devices > (found := torch.cuda.device_count()):
            raise InputError(f"devices is {means.devices}, and torch finds {found} GPUs")

    def untrained(self, kind: type[VAE]) -> VAE:
        settings = self.settings
        # The checkpoint holds plain types only.
        options = json.loads(json.dumps(settings.options))
        with _quiet_and_seeded(settings.seed):
            return kind(
                settings.architecture, options, self.shape, settings.latent_dim, self.bounded
            )

    def trained(self, kind: type[VAE]) -> VAEModule:
        """The module with its best weights."""
        settings, data, means = self.settings, self.data, self.means
        augment = settings.architecture.augment and shifts_are_small(
            data.training[: min(1000, CHUNK_VALUES // math.prod(self.shape) + 2)]
        )
        used = settings if augment else dataclasses.replace(settings, shift=0)
        steps = settings.steps(len(data.training), self.shape)
        module = VAEModule(self.untrained(kind), used, steps, self.units.scale)
        callbacks: list[Callback] = [Progress()] if means.progress else []
        callbacks += [Listening(means.listener)] if means.listener and means.devices == 1 else []
        with _quiet_and_seeded(settings.seed), tempfile.TemporaryDirectory() as spare:
            state = means.kept("last.ckpt") or Path(spare, "last.ckpt")
            # This also keeps Lightning from unpickling anything but plain values.
            if state.exists() and load_intact(state, device="cpu") is None:
                # A residual that was begun belongs to the networks that are lost.
                state.with_name("residual.pt").unlink(missing_ok=True)
                state.unlink()
            trainer = _trainer(
                module, data, self.device, means.devices, [*callbacks, Resumable(state)]
            )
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
        module.vae.load_state_dict(module.best)
        module.vae.to(self.device).eval().requires_grad_(False)
        return module


def _trainer(
    module: VAEModule, data: Examples, device: torch.device, devices: int, callbacks: list[Callback]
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
        limit_train_batches=min(math.ceil(len(data.training) / data.batch_size), module.steps),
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
def _quiet_and_seeded(seed: int) -> Iterator[None]:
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
