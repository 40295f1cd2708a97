"""Cartesian magnetic resonance imaging of a real image. `coils.py` has complex ones, and coils."""

from collections.abc import Sequence

import torch
from torch import Tensor

from latentinv.arrays.tensors import Array, as_tensor, image_shape, stream
from latentinv.limits import check_operator
from latentinv.operators.base import LinearOperator
from latentinv.operators.selection import Selection, random_mask

AXES = (-2, -1)


def fourier(values: Tensor, inverse: bool = False, centred: bool = True) -> Tensor:
    """The unitary transform over the last two axes. If `centred`, both origins are at side // 2."""
    values = torch.fft.ifftshift(values, AXES) if centred else values
    values = (torch.fft.ifft2 if inverse else torch.fft.fft2)(values, norm="ortho")
    return torch.fft.fftshift(values, AXES) if centred else values


def log_modulus(y: Tensor) -> Tensor:
    """A picture of k-space whose last axis holds the real and imaginary parts."""
    return (y.norm(dim=-1) + 1e-6 * y.nan_to_num(0).abs().max()).log10()


def random_columns(width: int, keep: float, centred: bool = True, seed: int = 0) -> Tensor:
    """The share `keep` of the columns: a third at the lowest frequencies, the rest at random."""
    generator = stream(seed, "lines")
    count = max(int(random_mask([width], keep, generator).sum()), 1)
    frequency = torch.fft.fftfreq(width).abs()
    frequency = torch.fft.fftshift(frequency) if centred else frequency
    lots = torch.rand(width, generator=generator)
    lots[frequency.argsort(stable=True)[: -(-count // 3)]] = -1
    return lots.argsort().argsort() < count


class Fourier(LinearOperator):
    """The unitary Fourier transform: (batch, channel, height, width, 2), real and imaginary.

    If `centred`, the origins of the image and of k-space are in the middle, not at [0, 0].
    """

    def __init__(self, shape: Sequence[int], centred: bool = True) -> None:
        super().__init__(shape, (*shape, 2))
        self.centred = centred

    def measure(self, x: Tensor) -> Tensor:
        return torch.view_as_real(fourier(x, centred=self.centred))

    def back_project(self, y: Tensor) -> Tensor:
        return fourier(torch.complex(y[..., 0], y[..., 1]), True, self.centred).real

    def picture(self, y: Tensor) -> Tensor:
        return log_modulus(y)


class MRI(Selection):
    """Part of k-space: (batch, channel, kept, 2).

    `mask` is (height, width), (width,) for whole columns, or (observation, height, width). Without
    one, the share `keep` of the columns is taken: a third at the lowest frequencies, and the rest
    at random from `seed`.
    """

    mask_names: Sequence[str] = ()
    """The names of the masks, if they were read from files."""

    def __init__(
        self,
        shape: Sequence[int],
        keep: float = 0.25,
        mask: Array | None = None,
        centred: bool = True,
        seed: int = 0,
    ) -> None:
        check_operator(shape)
        _, height, width = image_shape(shape)
        mask = as_tensor(random_columns(width, keep, centred, seed) if mask is None else mask)
        columns = mask.shape in ((width,), (1, width))
        super().__init__(Fourier(shape, centred), mask.expand(height, width) if columns else mask)
