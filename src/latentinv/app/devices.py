"""Checking, before a job starts, that torch can compute on the GPU that the job is to use."""

import os
import warnings

import torch

from latentinv.app.resources import VISIBLE_GPUS
from latentinv.app.schema import Trainer
from latentinv.errors import InputError, out_of_memory

REMEDY = (
    "Install a build of torch that suits the card and its driver (a card older than the T4, or a "
    "driver older than 580, needs one for CUDA 12.6), or set trainer.accelerator=cpu"
)


def require_usable_gpu(trainer: Trainer, given_gpu: bool) -> None:
    """Refuse a GPU that is asked for and missing, and one that is there but cannot be used.

    A job whose launcher has `given_gpu` does not fall back to the CPU, as `auto` otherwise does.
    """
    if trainer.accelerator == "cpu":
        return
    if given_gpu or trainer.accelerator != "auto":
        _require_present()
    if not torch.cuda.is_available():
        return
    if (count := torch.cuda.device_count()) < trainer.devices:
        raise InputError(f"trainer.devices is {trainer.devices}, and the job has {count} GPU(s)")
    try:
        # torch counts a card as available even if it has no kernels for it.
        torch.ones(1, device="cuda").sum().item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        remedy = f"Choose a free one with {VISIBLE_GPUS}" if out_of_memory(error) else REMEDY
        raise InputError(
            f"torch {torch.__version__} cannot compute on the GPU ({cause}). {remedy}"
        ) from None


def _require_present() -> None:
    # A warning is the only way in which torch tells of a driver that is too old.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return
    if (visible := os.environ.get(VISIBLE_GPUS)) in ("", "-1"):
        cause = (
            f"{VISIBLE_GPUS}={visible} hides them all. Set it to a card's number, and in a sweep "
            "use a launcher for GPUs, such as hydra/launcher=local_gpu"
        )
    elif caught:
        cause = f"{str(caught[0].message).split('. ')[0]}. {REMEDY}"
    elif not torch.backends.cuda.is_built():
        cause = f"torch {torch.__version__} is built for the CPU only. {REMEDY}"
    else:
        cause = f"see whether nvidia-smi lists a card there, and check {VISIBLE_GPUS}. {REMEDY}"
    raise InputError(f"this job is to run on a GPU, but torch finds no CUDA device: {cause}")
