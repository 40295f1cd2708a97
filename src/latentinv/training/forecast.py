"""How long training will take, from the pace of its first steps."""

import copy
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import torch
from torch import nn

from latentinv.arrays.tensors import image_shape, stream
from latentinv.inference.forecast import seconds_of
from latentinv.priors.local import LocalResidual
from latentinv.priors.vae import VAE
from latentinv.training.pace import Pace
from latentinv.training.residual import BATCH, BATCH_VALUES, SETS
from latentinv.training.settings import Means

# The inversions that calibrate the residual's width take about half as long as its fit.
RESIDUAL_FACTOR = 1.5


class TrainingForecast(NamedTuple):
    """The `seconds` for all of training, and a copy of the `network` that a sampler will call."""

    seconds: float
    network: nn.Module


class _Rehearsed(Exception):
    """Carries a `Pace` out of Lightning's loop."""


def rehearsed(fit: Callable[[Means], object], accelerator: str, devices: int) -> Pace:
    """Begin the training that `fit` does, and drop it after a few steps without keeping a file.

    It runs on one device, and several `devices` count as sharing each step evenly.
    """

    def stop(pace: Pace) -> NoReturn:
        raise _Rehearsed(pace._replace(seconds=pace.seconds / devices))

    try:
        fit(Means(accelerator, progress=False, on_pace=stop))
    except _Rehearsed as found:
        return found.args[0]
    raise AssertionError("training made no step")


def training_forecast(pace: Pace, residual_steps: int, device: torch.device) -> TrainingForecast:
    """A VAE for one size also has its residual fitted, in so many steps at most."""
    seconds, network = pace.steps * pace.seconds, copy.deepcopy(pace.networks)
    if isinstance(network, VAE):
        seconds += RESIDUAL_FACTOR * residual_steps * _residual_step_seconds(network, device)
        network = nn.Sequential(network.field, network.link)
    return TrainingForecast(seconds, network.eval().requires_grad_(False))


@torch.enable_grad()
def _residual_step_seconds(vae: VAE, device: torch.device) -> float:
    generator, shape = stream(0, "forecast", device=device), image_shape(vae.shape)
    local, pixels = LocalResidual(shape, vae.bounded).to(device), torch.Size(shape).numel()
    size = min(max(BATCH_VALUES // pixels, 2), BATCH)
    field, images = torch.rand(2, size, pixels, generator=generator, device=device)
    return seconds_of(lambda: local.loss(field, images, SETS // size, generator).backward(), device)
