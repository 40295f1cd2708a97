"""Convolutional networks with a latent for each place, for images of 64 x 64 and more."""

import math
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from latentinv.arrays.tensors import Shape
from latentinv.decoding import Spatial
from latentinv.errors import InputError
from latentinv.priors.networks import Networks

PATCH = 4
Pair = tuple[int, int]


class _Spread(nn.Module):
    """Turns channels into patches of `factor`. Images are channels-last, and stay so."""

    def __init__(self, factor: Pair) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, x: Tensor) -> Tensor:
        (batch, _, height, width), (down, right) = x.shape, self.factor
        x = x.permute(0, 2, 3, 1).reshape(batch, height, width, down, -1).transpose(2, 3)
        return x.reshape(batch, height * down, width * right, -1).permute(0, 3, 1, 2)


class _Gather(_Spread):
    """The inverse of `_Spread`."""

    def forward(self, x: Tensor) -> Tensor:
        (batch, _, height, width), (down, right) = x.shape, self.factor
        x = x.permute(0, 2, 3, 1).reshape(batch, height // down, down, width // right, -1)
        return x.transpose(2, 3).flatten(3).permute(0, 3, 1, 2)


class _Block(nn.Module):
    def __init__(self, width: int, bend: nn.Module) -> None:
        super().__init__()
        self.bend, self.mix = bend, nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.mix(self.bend(x))


class _Place(nn.Module):
    """A learned bias for each place, which convolutions alone cannot tell apart."""

    def __init__(self, width: int, grid: Pair) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(*grid, width))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.bias.to(x.dtype).permute(2, 0, 1)


class _Layout(nn.Module):
    """`latent_dim` values on a `grid`: equally many at each place, and the rest for all places."""

    def __init__(self, latent_dim: int, grid: Pair) -> None:
        super().__init__()
        self.grid, (self.own, self.shared) = grid, divmod(latent_dim, math.prod(grid))

    def forward(self, z: Tensor) -> Tensor:
        own, shared = z.tensor_split([z.shape[1] - self.shared], 1)
        shared = shared[:, None, None].expand(-1, *self.grid, -1)
        return torch.cat([own.reshape(len(z), *self.grid, -1), shared], 3).permute(0, 3, 1, 2)


class _Codes(_Layout):
    """From such a layout of means and one of log variances to (batch, 2 * latent)."""

    def forward(self, x: Tensor) -> Tensor:
        x = x.flatten(2).unflatten(1, (2, -1)).mT
        return torch.cat([x[..., : self.own].flatten(2), x[..., self.own :].mean(2)], 2).flatten(1)


class Pyramid(Networks):
    """Patches of 4 x 4 pixels, then grids of half the size until each place has two latents.

    `channels` has the grids' widths, finest first, and its last entry serves all further ones.
    By default finer grids are narrower, so that each costs about the same.
    """

    spatial: ClassVar[bool] = True

    def __init__(
        self, shape: Shape, latent_dim: int, channels: Sequence[int] | None = None
    ) -> None:
        super().__init__()
        if channels is not None and min(channels, default=0) < 1:
            raise InputError(f"channels must be a list of positive numbers, got {list(channels)}")
        factors, grids = _levels((shape[1], shape[2]), latent_dim)
        widths = [
            channels[min(level, len(channels) - 1)] if channels else _width(level, grid)
            for level, grid in enumerate(grids)
        ]
        # The grids cover a little more than the image where its sides do not divide.
        spare = [
            side * math.prod(factor[axis] for factor in factors) - shape[1 + axis]
            for axis, side in enumerate(grids[-1])
        ]
        down: list[nn.Module] = [nn.ZeroPad2d((0, spare[1], 0, spare[0]))] if any(spare) else []
        up: list[nn.Module] = [nn.ZeroPad2d((0, -spare[1], 0, -spare[0]))] if any(spare) else []
        for level, (factor, width) in enumerate(zip(factors, widths, strict=True)):
            fine = math.prod(factor) * (widths[level - 1] if level else shape[0])
            size = 1 if level else 3
            down += [_Gather(factor), nn.Conv2d(fine, width, size, padding=size // 2)]
            down += [_Block(width, nn.ReLU())] if level else []
            down += [nn.ReLU()]
            spread = [nn.Conv2d(width, fine, size, padding=size // 2), _Spread(factor)]
            up = [_Block(width, nn.SiLU()), nn.SiLU(), *spread, *up]
        layout, grid, width = _Layout(latent_dim, grids[-1]), grids[-1], widths[-1]
        depth = layout.own + layout.shared
        self.encoder = nn.Sequential(
            *down,
            _Place(width, grid),
            _Block(width, nn.ReLU()),
            nn.Conv2d(width, 2 * depth, 3, padding=1),
            _Codes(latent_dim, grid),
        )
        self.decoder = Spatial(
            layout,
            nn.Conv2d(depth, width, 3, padding=1),
            _Place(width, grid),
            _Block(width, nn.SiLU()),
            *up,
        )


def _levels(sides: Pair, latent_dim: int) -> tuple[list[Pair], list[Pair]]:
    """The factor that leads to each grid, and the grid. An axis of one place stays as it is."""
    factors: list[Pair] = []
    grids: list[Pair] = []
    grid, most = sides, PATCH
    while not grids or (2 * math.prod(grid) > latent_dim and grid != (1, 1)):
        factor = min(most, grid[0]), min(most, grid[1])
        grid, most = (-(-grid[0] // factor[0]), -(-grid[1] // factor[1])), 2
        factors.append(factor)
        grids.append(grid)
    return factors, grids


def _width(level: int, grid: Pair) -> int:
    return min(max(16 * round(64 / math.sqrt(math.prod(grid))), 16), 32 * 2**level, 96)
