"""The device that inference runs on, and the precision of its products."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from latentinv.errors import InputError


def inference_device(accelerator: str) -> torch.device:
    """The device for a Lightning accelerator name. Inversion needs float64, which MPS lacks."""
    if accelerator not in ("auto", "cpu", "gpu", "cuda"):
        raise InputError(f"accelerator must be auto, cpu, gpu or cuda, got {accelerator!r}")
    if accelerator != "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    if accelerator in ("gpu", "cuda"):
        raise InputError(f"accelerator is {accelerator}, but torch finds no CUDA device")
    return torch.device("cpu")


def fast_bfloat16(device: torch.device) -> bool:
    """Whether the device has bfloat16 products in hardware."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    cpu: Any = torch.cpu
    if hasattr(cpu, "get_capabilities"):
        return bool(cpu.get_capabilities().get("avx512_bf16", False))
    # Older releases of torch tell only through a private function. Without it, float32 is safe.
    try:
        return bool(cpu._is_avx512_bf16_supported())
    except (AttributeError, TypeError, RuntimeError):
        return False


@contextmanager
def full_float32(device: torch.device) -> Iterator[None]:
    """Keep CUDA from rounding float32 to TF32, which would bias slopes and the Metropolis test."""
    cudnn: Any = torch.backends.cudnn
    # torch 2.9 renamed the switches, and refuses the old ones once the new ones have been set.
    name, off = ("fp32_precision", "ieee") if hasattr(cudnn, "conv") else ("allow_tf32", False)
    switches = [getattr(cudnn, "conv", cudnn), torch.backends.cuda.matmul]
    before = {own: getattr(own, name) for own in switches if device.type == "cuda"}
    try:
        for switch in before:
            setattr(switch, name, off)
        yield
    finally:
        for switch, value in before.items():
            setattr(switch, name, value)
