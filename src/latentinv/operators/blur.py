"""Convolution with a point-spread function."""

from collections.abc import Sequence

import torch
from scipy.fft import next_fast_len
from torch import Tensor, nn

from latentinv.arrays.tensors import Array, finite_tensor
from latentinv.errors import InputError, require_positive
from latentinv.limits import MOST_MEASUREMENTS, check_operator
from latentinv.operators.base import LinearOperator


def _radius(sigma: float, length: int) -> int:
    return int(4 * sigma + 0.5) if length > 1 else 0


def _check_kernel(sides: Sequence[int], taps: Sequence[int]) -> None:
    """The image is padded by the kernel's size, so that size decides the cost."""
    padded = (sides[0] + taps[0] - 1) * (sides[1] + taps[1] - 1)
    if max(taps) > (most := 8 * max(sides) + 1) or padded > MOST_MEASUREMENTS:
        raise InputError(
            f"a kernel {tuple(taps)} is too large for images {tuple(sides)}: it may be at most "
            f"{most} pixels wide, and the image padded by it at most {MOST_MEASUREMENTS:,} pixels"
        )


def _gaussian(sigma: float, length: int) -> Tensor:
    """A normalised Gaussian cut at four sigma, or one tap along an axis of one pixel."""
    radius = _radius(sigma, length)
    taps = (-0.5 * (torch.arange(-radius, radius + 1, dtype=torch.float64) / sigma) ** 2).exp()
    return taps / taps.sum()


def _padding(length: int, taps: int, boundary: str) -> Tensor:
    """Where each place of an axis that is extended past its ends reads from; `length` is zero."""
    source = torch.arange(-((taps - 1) // 2), length + taps // 2)
    if boundary == "periodic":
        source = source % length
    elif boundary == "reflect":
        source = source % (2 * length)
        source = torch.minimum(source, 2 * length - 1 - source)
    elif boundary != "zero":
        raise InputError(f"boundary must be zero, periodic or reflect, got {boundary!r}")
    return source.where((source >= 0) & (source < length), length)


class Blur(LinearOperator):
    """Convolve each channel as `scipy.ndimage.convolve` does, and keep every `stride`-th pixel.

    Give a Gaussian's `sigma` in pixels, or any `kernel` (height, width), or one for each channel.
    It is used as it is.
    The boundaries `zero`, `periodic` and `reflect` are SciPy's `constant`, `wrap` and `reflect`.
    """

    def __init__(
        self,
        shape: Sequence[int],
        sigma: float | None = None,
        kernel: Array | None = None,
        boundary: str = "zero",
        stride: int = 1,
    ) -> None:
        require_positive(stride=stride)
        super().__init__(shape, (*shape[:1], *(-(-side // stride) for side in shape[1:])))
        check_operator(shape)
        _, height, width = self.shape
        if kernel is not None and sigma is None:
            taps = torch.atleast_2d(finite_tensor(kernel, "kernel")).double().cpu()
            _check_kernel((height, width), taps.shape[-2:])
        elif sigma is not None and kernel is None:
            require_positive(sigma=sigma)
            if sigma > (most := max(height, width)):
                raise InputError(
                    f"sigma is {sigma:g} pixels, and may be at most the image's longer side, {most}"
                )
            _check_kernel((height, width), [2 * _radius(sigma, n) + 1 for n in (height, width)])
            taps = torch.outer(_gaussian(sigma, height), _gaussian(sigma, width))
        else:
            raise InputError("give either sigma or kernel")
        if taps.shape[:-2] not in ((), (1,), self.shape[:1]) or not taps.numel():
            raise InputError(
                f"kernel must be (height, width), or one for each channel; got {tuple(taps.shape)}"
            )
        self.stride = stride
        rows = _padding(height, taps.shape[-2], boundary)
        self.sources = nn.Buffer(
            rows[:, None] * (width + 1) + _padding(width, taps.shape[-1], boundary)
        )
        self.kernel = nn.Buffer(taps)

    def _correlate(self, padded: Tensor, transpose: bool) -> Tensor:
        """Circular correlation with the flipped kernel. The kept corner never wraps around."""
        size = [next_fast_len(side, real=True) for side in self.sources.shape]
        response = torch.fft.rfft2(self.kernel.to(padded).flip(-2, -1), size)
        spectrum = torch.fft.rfft2(padded, size) * (response if transpose else response.conj())
        return torch.fft.irfft2(spectrum, size)

    def measure(self, x: Tensor) -> Tensor:
        padded = nn.functional.pad(x, (0, 1, 0, 1)).flatten(2)
        padded = padded.gather(2, self._sources(x)).unflatten(2, self.sources.shape)
        blurred = self._correlate(padded, transpose=False)
        return blurred[..., : self.shape[1] : self.stride, : self.shape[2] : self.stride]

    def back_project(self, y: Tensor) -> Tensor:
        spread = y.new_zeros(len(y), *self.shape)
        spread[..., :: self.stride, :: self.stride] = y
        (_, height, width), (rows, columns) = self.shape, self.sources.shape
        padded = self._correlate(spread, transpose=True)[..., :rows, :columns].flatten(2)
        x = y.new_zeros(*y.shape[:2], height + 1, width + 1)
        x.flatten(2).scatter_add_(2, self._sources(y), padded)
        return x[..., :-1, :-1]

    def _sources(self, like: Tensor) -> Tensor:
        return self.sources.to(like.device).flatten().expand(*like.shape[:2], -1)
