"""From example images to a prior."""

import dataclasses
import json
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment
from torch import Tensor

from latentinv.dense import fast_bfloat16
from latentinv.errors import InputError
from latentinv.limits import check_pixels
from latentinv.priors.networks import BUILT_IN, Networks
from latentinv.priors.prior import checked_range
from latentinv.priors.trained import Fitted, TrainedPrior
from latentinv.priors.vae import VAE, Affine
from latentinv.tensors import Array, finite_tensor, image_shape, inference_device, normal, stream
from latentinv.training.augmentation import shifts_are_small
from latentinv.training.callbacks import Listening, Progress, Resumable
from latentinv.training.datamodule import Examples
from latentinv.training.module import VAEModule
from latentinv.training.residual import encoded, fit_residuals
from latentinv.training.settings import Settings
from latentinv.training.widening import fit_widening

ACTIVE_VARIANCE = 0.01
FILLED = 0.2


def train(
    images: Array,
    latent_dim: int = 32,
    *,
    model: str | type[Networks] = "mlp",
    value_range: Sequence[float] | None = None,
    accelerator: str = "auto",
    progress: bool = True,
    **settings: Any,
) -> TrainedPrior:
    """Train a prior on `images` (image, channel, height, width), in any unit.

    Give the `value_range` if the values have one: images come out sharper. It is (0, 255) for
    8-bit images. Further keywords are the fields of `Settings`, such as `max_epochs` or `seed`.
    """
    if isinstance(model, str) and model not in BUILT_IN:
        raise InputError(f"model must be one of {', '.join(BUILT_IN)}, got {model!r}")
    if unknown := settings.keys() - {field.name for field in dataclasses.fields(Settings)}:
        raise InputError(f"{min(unknown)} is not a training setting")
    if value_range is None and getattr(images, "dtype", None) in (np.dtype("uint8"), torch.uint8):
        value_range = (0, 255)
    chosen = Settings(
        architecture=BUILT_IN[model] if isinstance(model, str) else model,
        latent_dim=latent_dim,
        value_range=checked_range(value_range),
        **settings,
    )
    return fit(finite_tensor(images, "images").cpu(), chosen, accelerator, progress=progress)


def fit(
    images: Tensor,
    settings: Settings,
    accelerator: str = "auto",
    resume: Path | None = None,
    progress: bool = True,
    listener: Callable[[dict[str, float]], None] = lambda row: None,
) -> TrainedPrior:
    """Train the VAE, then fit its residual.

    Training keeps its state at `resume`, if given. `listener` gets each row of the curves.
    """
    if images.ndim != 4:
        raise InputError(
            f"images must be (image, channel, height, width), got {tuple(images.shape)}"
        )
    shape, device = image_shape(images.shape[1:]), inference_device(accelerator)
    check_pixels(shape)
    units, bounded = _units(images, settings.value_range)
    data = Examples(units.inverse(images).float(), settings.batch_size, settings.seed)
    # The checkpoint holds plain types only.
    options = json.loads(json.dumps(settings.options))
    with _quiet_and_seeded(settings.seed):
        vae = VAE(settings.architecture, options, shape, settings.latent_dim, bounded)
        augment = settings.architecture.augment and shifts_are_small(data.training)
        used = settings if augment else dataclasses.replace(settings, shift=0)
        module = VAEModule(vae, used, settings.steps(len(data.training)), units.scale)
        callbacks: list[Callback] = [Listening(listener)]
        callbacks += [Progress()] if progress else []
        callbacks += [Resumable(resume)] if resume else []
        _trainer(module, data, device, callbacks).fit(
            module, datamodule=data, ckpt_path=resume if resume and resume.exists() else None
        )
        vae.load_state_dict(module.best)
        vae.to(device).eval().requires_grad_(False)
        generator = stream(settings.seed, "residual", device=device)
        held_out = data.held_out.to(device)
        covariance, local = fit_residuals(
            vae, held_out, settings.residual_steps, generator, progress
        )
    mean, spread = encoded(vae, data.reserve.to(device))
    latents = (mean + spread * normal(mean, generator)).cpu()
    report = {
        "history": module.history,
        "validation_elbo": max(row["validation_elbo"] for row in module.history),
        "active_units": int((encoded(vae, held_out)[0].var(0) > ACTIVE_VARIANCE).sum()),
        "hash": settings.fingerprint(images),
    }
    prior = TrainedPrior(
        Fitted(
            vae=vae.cpu(),
            local=local,
            covariance=covariance,
            examples=data.reserve.flatten(1),
            latents=latents,
            offset=units.offset,
            scale=units.scale,
            latent_std=float(settings.latent_std),
            value_range=settings.value_range,
            report=report,
        )
    )
    local.widening.fill_(fit_widening(prior, settings.residual_steps // 16, accelerator, progress))
    return prior


def _units(images: Tensor, value_range: tuple[float, float] | None) -> tuple[Affine, bool]:
    """The map from the networks' unit to the user's, and whether it takes [0, 1] to the range.

    Images that use little of their range, as 16-bit ones often do, are scaled by their spread.
    """
    if value_range is not None:
        (low, high), (least, most) = value_range, images.aminmax()
        if least < low or most > high:
            raise InputError(
                f"the images run from {float(least):g} to {float(most):g}, "
                f"outside their value_range {value_range}"
            )
        contrast = images.flatten(1).amax(1).median() - images.flatten(1).amin(1).median()
        if contrast >= FILLED * (high - low):
            return Affine(low, high - low), True
    spread, mean = torch.std_mean(images)
    return Affine(float(mean), 4 * float(spread) or 1.0), False


def _trainer(
    module: VAEModule, data: Examples, device: torch.device, callbacks: list[Callback]
) -> Trainer:
    precision: Any = module.settings.precision
    if precision == "auto":
        precision = "bf16-mixed" if fast_bfloat16(device) else "32-true"
    return Trainer(
        accelerator=device.type,
        devices=1,
        precision=precision,
        max_steps=module.steps,
        limit_train_batches=min(len(data.train_dataloader()), module.steps),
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
            warnings.filterwarnings("ignore", module="pytorch_lightning")
            torch.manual_seed(seed)
            yield
    finally:
        logger.setLevel(level)
