"""Covariances of images that are applied and sampled without a matrix. Images are flat."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from latentinv.arrays.tensors import Shape, normal
from latentinv.linalg.products import product, square_root


class Covariance(Protocol):
    def times(self, x: Tensor) -> Tensor:
        """The product with (batch, pixel), in the type of `x`."""

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        """Draws (count, pixel) in float32."""


class Explicit:
    """A covariance that has a `matrix`."""

    def __init__(self, matrix: Tensor) -> None:
        self.matrix = matrix

    @cached_property
    def _single(self) -> Tensor:
        return self.matrix.float()

    @cached_property
    def root(self) -> Tensor:
        """A matrix R with R R' = `matrix`."""
        return square_root(self.matrix)

    @cached_property
    def _root(self) -> Tensor:
        return self.root.float().contiguous()

    def times(self, x: Tensor) -> Tensor:
        return product(x, self._single if x.dtype == torch.float32 else self.matrix)

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        return product(normal(self._root, generator, count, len(self._root)), self._root)


class Filter(NamedTuple):
    """A convolution on a periodic grid of `size`, in whose corner the image lies.

    `response` is (channel, channel, *frequencies), as from `rfft2`.
    """

    size: tuple[int, int]
    response: Tensor

    def __call__(self, x: Tensor, shape: Shape) -> Tensor:
        spectra = torch.fft.rfft2(x, self.size)
        response = self.response.to(spectra)
        if shape[0] == 1:
            spectra *= response[0]
        else:
            spectra = torch.einsum("abhw,nbhw->nahw", response, spectra)
        return torch.fft.irfft2(spectra, self.size)[..., : shape[1], : shape[2]]


class Kernel(NamedTuple):
    """A stationary correlation: the filter that multiplies with it, and one that colours noise."""

    times: Filter
    root: Filter


def padded_size(shape: Sequence[int], reach: int) -> tuple[int, int]:
    """A grid on which lags up to `reach` do not wrap around."""
    height, width = (next_fast_len(side + min(reach, side - 1), real=True) for side in shape[1:])
    return height, width


@dataclass(frozen=True)
class Modulated:
    """diag(`white`) + Σ_c D_c K_c D_c, with the diagonals in `scales` (component, pixel)."""

    shape: Shape
    white: Tensor
    scales: Tensor
    kernels: Sequence[Kernel]

    def times(self, x: Tensor) -> Tensor:
        images = x.view(-1, *self.shape)
        total = images * self.white.to(x).view(self.shape)
        scales = self.scales.to(x).view(len(self.kernels), *self.shape)
        for scale, kernel in zip(scales, self.kernels, strict=True):
            total.addcmul_(scale, kernel.times(scale * images, self.shape))
        return total.flatten(1)

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        spread = self.white.float().sqrt().view(self.shape)
        total = spread * normal(spread, generator, count, *self.shape)
        scales = self.scales.float().view(len(self.kernels), *self.shape)
        for scale, kernel in zip(scales, self.kernels, strict=True):
            white = normal(spread, generator, count, self.shape[0], *kernel.root.size)
            total.addcmul_(scale, kernel.root(white, self.shape))
        return total.flatten(1)

    def scaled(self, factor: float, device: torch.device | str = "cpu") -> "Modulated":
        """The covariance of `factor` times the residual, on `device`."""
        white, scales = (part.to(device, torch.float64) for part in (self.white, self.scales))
        kernels = [
            Kernel(*(Filter(f.size, f.response.to(device)) for f in own)) for own in self.kernels
        ]
        return Modulated(self.shape, white * factor**2, scales * factor, kernels)


def stationary(shape: Shape, white: Tensor, spread: Tensor, lags: Tensor) -> Modulated:
    """One component, whose correlation is `lags` (channel, channel, *grid), lag zero first."""
    spectrum = torch.fft.rfft2(lags.double())
    values, vectors = torch.linalg.eigh(spectrum.movedim((0, 1), (2, 3)))
    # The Hermitian root keeps the symmetry that makes its filter real.
    root = vectors * values.clamp_min(0).sqrt()[..., None, :] @ vectors.mH
    size = lags.shape[2], lags.shape[3]
    kernel = Kernel(Filter(size, spectrum), Filter(size, root.movedim((2, 3), (0, 1))))
    return Modulated(shape, white, spread[None], [kernel])
