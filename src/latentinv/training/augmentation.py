"""Changed copies of the training images, which keep the networks from learning them by heart."""

import torch
from torch import Tensor, nn


def shifted(images: Tensor, most: int) -> Tensor:
    """Move each eighth of a batch by up to `most` pixels each way, repeating the edges."""
    height, width = images.shape[-2:]
    parts = nn.functional.pad(images, (most,) * 4, mode="replicate").chunk(8)
    corners = torch.randint(2 * most + 1, (len(parts), 2)).tolist()
    crops = zip(parts, corners, strict=True)
    return torch.cat([x[..., top : top + height, left : left + width] for x, (top, left) in crops])


def turned(images: Tensor, flips: bool, rotations: bool) -> Tensor:
    """Mirror half of a batch left for right, and turn each quarter by its own quarter turns."""
    if not (flips or rotations):
        return images
    parts = []
    for number, part in enumerate(images.chunk(8), int(torch.randint(8, ()))):
        part = part.flip(-1) if flips and number % 2 else part
        parts.append(part.rot90(number // 2, (-2, -1)) if rotations else part)
    return torch.cat(parts)


def shifts_are_small(images: Tensor) -> bool:
    """Whether an image moved by a pixel stays much closer to itself than to another image."""
    moved = max(float(images.diff(dim=axis).square().sum()) for axis in (-1, -2))
    return moved < 0.5 * float((images - images.roll(1, 0)).square().sum())
