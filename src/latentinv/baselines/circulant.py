"""Periodic convolutions that stand in for A'A and ∇'∇, as preconditioners.

Such a matrix is diagonal in waves, and is given by its `response` (channel, *frequency) on the grid
of a real Fourier transform. Blurs and projections are close to one, so dividing by it makes all
frequencies converge at about the same rate (Chan and Ng, SIAM Review 38, 1996).
"""

import functools
import math

import torch
from torch import Tensor

from latentinv.arrays.tensors import Shape, normal, stream
from latentinv.linalg.krylov import Product

# So many probes give each frequency's response to about 20%, and a convolution's exactly.
PROBES = 8
# Larger images go through the operator one after another, to bound the memory.
PROBED_VALUES = 2**22


def response_of(times: Product, shape: Shape, device: torch.device) -> Tensor:
    """The RMS response of a matrix over flat images to probes that have every wave equally."""
    sides = shape[1:]
    white = normal(torch.empty(0), stream(0, "circulant"), PROBES, *shape).to(device)
    probes = torch.fft.irfftn(torch.fft.rfftn(white, sides).sgn(), sides).flatten(1)
    found = torch.cat([times(own) for own in probes.split(PROBED_VALUES // white[0].numel() or 1)])
    return torch.fft.rfftn(found.view_as(white).double(), sides).abs().square().mean(0).sqrt()


def laplacian(shape: Shape) -> Tensor:
    """The response of ∇'∇ with periodic edges, which bounds that with free edges from above."""
    frequencies = [*map(torch.fft.fftfreq, shape[1:-1]), torch.fft.rfftfreq(shape[-1])]
    values = [4 * (math.pi * own.double()).sin().square() for own in frequencies]
    return functools.reduce(lambda outer, own: outer[..., None] + own, values)[None]


def convolution(response: Tensor, shape: Shape) -> Product:
    """The product with images, flat or of `shape`. The `response` may have a batch axis."""

    def times(x: Tensor) -> Tensor:
        waves = torch.fft.rfftn(x.view(-1, *shape), shape[1:])
        return torch.fft.irfftn(waves.mul_(response.to(x)), shape[1:]).reshape(x.shape)

    return times
