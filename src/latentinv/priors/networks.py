"""Encoder and decoder architectures."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import ClassVar

from torch import nn

from latentinv.arrays.tensors import Shape
from latentinv.errors import InputError, require_positive


class Networks(nn.Module):
    """An `encoder` and a `decoder`. A subclass's constructor takes `shape` and `latent_dim` first.

    The encoder maps (batch, *shape) to (batch, 2 * latent): means, then log variances. The
    decoder maps (batch, latent) to (batch, *shape), with no output activation.
    """

    encoder: nn.Module
    decoder: nn.Module

    squash: ClassVar[bool] = True
    """Whether the decoder's output is bent into the value range, where there is one."""
    augment: ClassVar[bool] = True
    """Whether the networks gain from training on shifted copies of the images."""
    spatial: ClassVar[bool] = False
    """Whether each latent describes one place, so that their correlations have to be learned."""


def _stack(widths: Sequence[int]) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [nn.Linear(before, after), nn.SiLU()]
    return layers[:-1]


class MLP(Networks):
    """Dense layers of the `hidden` widths. The encoder mirrors the decoder."""

    def __init__(self, shape: Shape, latent_dim: int, hidden: Sequence[int] = (512, 512)) -> None:
        super().__init__()
        require_positive(hidden=min(hidden, default=1))
        pixels = math.prod(shape)
        self.encoder = nn.Sequential(nn.Flatten(), *_stack([pixels, *hidden[::-1], 2 * latent_dim]))
        self.decoder = nn.Sequential(*_stack([latent_dim, *hidden, pixels]), nn.Unflatten(1, shape))


class Linear(MLP):
    """One linear map each way: probabilistic PCA, whose posterior is Gaussian."""

    squash: ClassVar[bool] = False
    augment: ClassVar[bool] = False

    def __init__(self, shape: Shape, latent_dim: int) -> None:
        super().__init__(shape, latent_dim, hidden=())


class Conv(Networks):
    """Strided convolutions that halve the image once for each entry of `channels`."""

    def __init__(self, shape: Shape, latent_dim: int, channels: Sequence[int] = (16, 32)) -> None:
        super().__init__()
        if not channels or min(channels) < 1:
            raise InputError(f"channels must be a list of positive numbers, got {list(channels)}")
        down: list[nn.Module] = []
        up: list[nn.Module] = []
        _, height, width = shape
        for fine, coarse in pairwise([shape[0], *channels]):
            # An odd side needs a kernel of three, and an even one of four, to come back as it was.
            kernel = (4 - height % 2, 4 - width % 2)
            down += [nn.Conv2d(fine, coarse, kernel, 2, 1), nn.SiLU()]
            up = [nn.SiLU(), nn.ConvTranspose2d(coarse, fine, kernel, 2, 1), *up]
            height, width = (height + 1) // 2, (width + 1) // 2
        core = (channels[-1], height, width)
        size = math.prod(core)
        self.encoder = nn.Sequential(*down, nn.Flatten(), *_stack([size, 256, 2 * latent_dim]))
        self.decoder = nn.Sequential(*_stack([latent_dim, 256, size]), nn.Unflatten(1, core), *up)
