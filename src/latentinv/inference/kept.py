"""Image draws that a posterior keeps, where it has no cheap way to make fresh ones."""

import torch
from torch import Tensor

KEPT = ("kept", "kept_ends")


def packed(draws: Tensor) -> dict[str, Tensor]:
    """Draws (draw, *shape) in a byte a value: 256 levels between each pixel's least and most."""
    low, high = draws.aminmax(dim=0)
    levels = ((draws - low) * (255 / (high - low))).nan_to_num(0, 0, 0).round()
    return {"kept": levels.byte(), "kept_ends": torch.stack([low, high])}


def unpacked(details: dict[str, Tensor], index: int) -> Tensor:
    """The kept draws (draw, *shape) of one observation."""
    kept = details["kept"][index]
    if kept.is_floating_point():
        return kept
    low, high = details["kept_ends"][index]
    return low.lerp(high, kept.to(low) / 255)
