"""Forward maps that are not linear."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from latentinv.arrays.tensors import Array, grid_shape, image_shape, stream
from latentinv.errors import InputError, require_positive
from latentinv.limits import check_operator
from latentinv.operators.base import ForwardMap
from latentinv.operators.tomography import Tomography

MOST_OVERSAMPLING = 16


def _paired(values: Tensor) -> Tensor:
    return torch.view_as_real(values.resolve_conj()) if values.is_complex() else values


class Function(ForwardMap):
    """Any differentiable `function` of float32 images (batch, *shape), batch first.

    A module moves to the GPU with the inversion. Anything else may hold tensors that cannot, so
    it gets its images on the CPU.
    """

    def __init__(self, function: Callable[[Tensor], Tensor], shape: Sequence[int]) -> None:
        check_operator(shape)
        result = function(torch.full((2, *grid_shape(shape)), 0.5))
        if not isinstance(result, Tensor) or result.shape[:1] != (2,):
            raise InputError("function must return a tensor with the batch as its first axis")
        super().__init__(shape, _paired(result).shape[1:] or (1,))
        self.function = function

    def measure(self, x: Tensor) -> Tensor:
        images = x.float() if isinstance(self.function, nn.Module) else x.float().cpu()
        return _paired(self.function(images)).to(x)


class FourierMagnitude(ForwardMap):
    """Phase retrieval: the modulus of the unitary Fourier transform, zero frequency in the middle.

    Each side is padded with zeros to `oversampling` times its length. If `coded`, the light first
    passes a plate of random phases, drawn from `seed`. Without one, the measurement cannot tell
    an image from its shifts or its half turn, and the posterior has a mode for each.
    """

    def __init__(
        self, shape: Sequence[int], oversampling: float = 1.5, coded: bool = True, seed: int = 0
    ) -> None:
        if not 1 <= oversampling <= MOST_OVERSAMPLING:
            raise InputError(
                f"oversampling must be from 1 to {MOST_OVERSAMPLING}, got {oversampling}"
            )
        channels, *sides = image_shape(shape)
        padded = [round(side * oversampling) if side > 1 else 1 for side in sides]
        check_operator(shape, (channels, *padded))
        super().__init__(shape, (channels, *padded))
        turns = torch.rand(sides, generator=stream(seed, "phases"))
        self.phases = nn.Buffer(2 * math.pi * turns * coded)

    def measure(self, x: Tensor) -> Tensor:
        phases = self.phases.to(x)
        wave = torch.complex(x * phases.cos(), x * phases.sin())
        spectrum = torch.view_as_real(torch.fft.fft2(wave, self.output_shape[1:], norm="ortho"))
        power = spectrum[..., 0].square() + spectrum[..., 1].square()
        return torch.fft.fftshift((power + 1e-30).sqrt(), (-2, -1))


class Transmission(ForwardMap):
    """The share exp(-A x) of photons that pass, with A the line integrals of `Tomography`.

    `pixel_size` is a pixel's side, in the unit whose inverse is that of x. With Poisson noise,
    `peak` is the count I₀ of a ray through air.
    """

    def __init__(
        self,
        shape: Sequence[int],
        angles: int | Array = 6,
        detectors: int | None = None,
        pixel_size: float = 0.1,
        centre: float = 0.0,
    ) -> None:
        require_positive(pixel_size=pixel_size)
        lines = Tomography(shape, angles, detectors, centre)
        super().__init__(shape, lines.output_shape)
        self.lines, self.pixel_size = lines, pixel_size

    def measure(self, x: Tensor) -> Tensor:
        return (self.lines(x) * -self.pixel_size).exp()
