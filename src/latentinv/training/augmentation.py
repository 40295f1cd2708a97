"""Small shifts of the training images, which keep the networks from learning them by heart."""

import torch
from torch import Tensor, nn


def shifted(images: Tensor, most: int) -> Tensor:
    """Move each eighth of a batch by up to `most` pixels each way, repeating the edges."""
    height, width = images.shape[-2:]
    parts = nn.functional.pad(images, (most,) * 4, mode="replicate").chunk(8)
    corners = torch.randint(2 * most + 1, (len(parts), 2)).tolist()
    crops = zip(parts, corners, strict=True)
    return torch.cat([x[..., top : top + height, left : left + width] for x, (top, left) in crops])


def shifts_are_small(images: Tensor) -> bool:
    """Whether an image moved by a pixel stays much closer to itself than to another image."""
    moved = max(float(images.diff(dim=axis).square().sum()) for axis in (-1, -2))
    return moved < 0.5 * float((images - images.roll(1, 0)).square().sum())
