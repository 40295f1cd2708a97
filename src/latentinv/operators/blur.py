"""Convolution with a point-spread function, in two dimensions or three."""

import functools
import math
from collections.abc import Sequence

import torch
from scipy.fft import next_fast_len
from torch import Tensor, nn

from latentinv.arrays.tensors import Array, axis_names, finite_tensor, per_axis
from latentinv.errors import InputError, require_positive
from latentinv.limits import MOST_MEASUREMENTS, check_operator
from latentinv.operators.base import LinearOperator

BOUNDARIES = ("zero", "periodic", "reflect")
# Padding all three axes for a PSF as large as the stack makes a volume eight times as large.
MOST_PADDED_VOXELS = 8 * MOST_MEASUREMENTS


def _radius(sigma: float, length: int) -> int:
    return int(4 * sigma + 0.5) if length > 1 else 0


def _check_kernel(sides: Sequence[int], taps: Sequence[int]) -> None:
    """The image is padded by up to the kernel's size, so that size decides the cost."""
    padded = math.prod(side + count - 1 for side, count in zip(sides, taps, strict=True))
    limit = MOST_MEASUREMENTS if len(sides) == 2 else MOST_PADDED_VOXELS
    if max(taps) > (most := 8 * max(sides) + 1) or padded > limit:
        raise InputError(
            f"a kernel {tuple(taps)} is too large for images {tuple(sides)}: it may be at most "
            f"{most} pixels wide, and the image padded by it at most {limit:,} pixels"
        )


def _gaussian(sigma: float | Sequence[float], sides: Sequence[int]) -> Tensor:
    """A normalised Gaussian cut at four sigma, with one tap along an axis of one pixel."""
    widths = per_axis(sigma, len(sides), "sigma")
    if max(widths) > (most := max(sides)):
        raise InputError(
            f"sigma is {max(widths):g} pixels, and may be at most the image's longer side, {most}"
        )
    radii = [_radius(width, side) for width, side in zip(widths, sides, strict=True)]
    _check_kernel(sides, [2 * radius + 1 for radius in radii])
    profiles = [
        (-0.5 * (torch.arange(-radius, radius + 1, dtype=torch.float64) / width) ** 2).exp()
        for radius, width in zip(radii, widths, strict=True)
    ]
    taps = functools.reduce(lambda outer, profile: outer[..., None] * profile, profiles)
    return taps / taps.sum()


def _given(kernel: Array, shape: Sequence[int]) -> Tensor:
    """A user's kernel with all the spatial axes, and perhaps one for the channels."""
    taps, dims = finite_tensor(kernel, "kernel").double().cpu(), len(shape) - 1
    taps = taps.view(*[1] * (dims - taps.ndim), *taps.shape)
    if taps.shape[:-dims] not in ((), (1,), (shape[0],)) or not taps.numel():
        hint = "; a 3-D PSF needs volumes (dataset.spatial_dims=3)" * (taps.ndim == 3)
        raise InputError(
            f"kernel must be ({axis_names(dims)}), or one for each channel; "
            f"got {tuple(taps.shape)}{hint}"
        )
    _check_kernel(shape[1:], taps.shape[-dims:])
    return taps


def _mirrored(length: int, taps: int) -> Tensor:
    """Where each place of an axis that is extended past both its ends reads from."""
    source = torch.arange(-((taps - 1) // 2), length + taps // 2) % (2 * length)
    return torch.minimum(source, 2 * length - 1 - source)


def _wrapped(taps: Tensor, axis: int, side: int, boundary: str) -> Tensor:
    """The kernel on a circle along one `axis`, for a circular convolution.

    The circle is just long enough that the first `side` values of the result are the blurred image.
    """
    count = taps.shape[axis]
    offsets, size = torch.arange(count) - count // 2, side
    if boundary == "zero":
        # A tap that lies further out than the image is long never links two of its pixels.
        reaching = (offsets.abs() < side).nonzero()[:, 0]
        taps, offsets = taps.index_select(axis, reaching), offsets[reaching]
        size = next_fast_len(side + int(offsets.abs().max()), real=True)
    elif boundary == "reflect":
        offsets, size = offsets - (count - 1) // 2, next_fast_len(side + count - 1, real=True)
    sides = list(taps.shape)
    sides[axis] = size
    return taps.new_zeros(sides).index_add_(axis, offsets % size, taps)


class Blur(LinearOperator):
    """Convolve each channel as `scipy.ndimage.convolve` does, and keep every `stride`-th pixel.

    `shape` is (channel, height, width), or (channel, depth, height, width) for a volume. Give a
    Gaussian's `sigma` in pixels, as one number or one for each spatial axis. Or give any `kernel`
    over the spatial axes, or one for each channel. It is used as it is; `MeasuredBlur` takes the
    picture of a bead. The boundaries `zero`, `periodic` and `reflect` are SciPy's `constant`,
    `wrap` and `reflect`.
    """

    def __init__(
        self,
        shape: Sequence[int],
        sigma: float | Sequence[float] | None = None,
        kernel: Array | None = None,
        boundary: str = "zero",
        stride: int = 1,
    ) -> None:
        require_positive(stride=stride)
        super().__init__(shape, (*shape[:1], *(-(-side // stride) for side in shape[1:])))
        check_operator(shape)
        sides = self.shape[1:]
        if kernel is not None and sigma is None:
            taps = _given(kernel, self.shape)
        elif sigma is not None and kernel is None:
            taps = _gaussian(sigma, sides)
        else:
            raise InputError("give either sigma or kernel")
        if boundary not in BOUNDARIES:
            raise InputError(f"boundary must be zero, periodic or reflect, got {boundary!r}")
        self.stride, self.boundary, self.kernel = stride, boundary, nn.Buffer(taps)
        self._axes = tuple(range(-len(sides), 0))
        for axis in self._axes:
            taps = _wrapped(taps, axis, sides[axis], boundary)
        self._size = taps.shape[-len(sides) :]
        # As pairs of real numbers, the response follows the module's changes of precision.
        response = torch.fft.rfftn(taps, dim=self._axes).contiguous()
        self.response = nn.Buffer(torch.view_as_real(response), persistent=False)

    def _convolved(self, x: Tensor, sides: Sequence[int], transpose: bool) -> Tensor:
        """The corner of these `sides` of the circular convolution, or of its transpose."""
        response = torch.view_as_complex(self.response.to(x))
        spectrum = torch.fft.rfftn(x, self._size) * (response.conj() if transpose else response)
        return torch.fft.irfftn(spectrum, self._size)[(..., *map(slice, sides))]

    def _sources(self, like: Tensor) -> dict[int, Tensor]:
        """For each axis that is mirrored past its ends, where each of its places reads from."""
        axes = self._axes if self.boundary == "reflect" else ()
        return {a: _mirrored(self.shape[a], self.kernel.shape[a]).to(like.device) for a in axes}

    @property
    def _kept(self) -> tuple[slice, ...]:
        return slice(None), slice(None), *(slice(None, None, self.stride) for _ in self._axes)

    def measure(self, x: Tensor) -> Tensor:
        for axis, source in self._sources(x).items():
            x = x.index_select(axis, source)
        return self._convolved(x, self.shape[1:], transpose=False)[self._kept]

    def back_project(self, y: Tensor) -> Tensor:
        spread, sources = y, self._sources(y)
        if self.stride > 1:
            spread = y.new_zeros(len(y), *self.shape)
            spread[self._kept] = y
        sides = [len(source) for source in sources.values()] or self.shape[1:]
        x = self._convolved(spread, sides, transpose=True)
        for axis, source in sources.items():
            x = torch.zeros_like(x.narrow(axis, 0, self.shape[axis])).index_add_(axis, source, x)
        return x
