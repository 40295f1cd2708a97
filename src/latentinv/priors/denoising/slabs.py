"""Slabs (batch, channel, plane, height, width): a volume's plane with its neighbours on each side.

A network that is trained on volumes denoises the middle plane of a slab. Planes beyond the ends of
the volume are NaN.
"""

import torch
from torch import Tensor, nn

# So many planes on each side span the finest details of a stack that is sampled as Nyquist asks.
CONTEXT = 3


def slabs_of(volumes: Tensor, context: int) -> Tensor:
    """A view (volume, depth, channel, plane, height, width) of the slab around every plane."""
    padded = nn.functional.pad(volumes, (0, 0, 0, 0, context, context), value=torch.nan)
    return padded.unfold(2, 2 * context + 1, 1).permute(0, 2, 1, 5, 3, 4)


def slab_at(volume: Tensor, plane: int, context: int) -> Tensor:
    """The slab (channel, plane, height, width) around one `plane` of a volume."""
    first = max(plane - context, 0)
    return slabs_of(volume[None, :, first : plane + context + 1], context)[0, plane - first]


def middle(x: Tensor) -> Tensor:
    """The middle planes of slabs. Images are returned as they are."""
    return x[:, :, x.shape[2] // 2] if x.ndim == 5 else x


def noised(x: Tensor, tau: Tensor, noise: Tensor) -> Tensor:
    """x + τ ε for images or slabs, with `tau` (batch, 1, 1, 1)."""
    return x + tau.view(-1, *[1] * (x.ndim - 1)) * noise
