"""Cartesian magnetic resonance imaging with receiver coils: the SENSE model.

Coil c measures the Fourier transform of its sensitivity S_c times the image (Pruessmann, Weiger,
Scheidegger and Boesiger, 1999).
"""

import copy
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from latentinv.arrays.tensors import Array, finite_tensor
from latentinv.errors import InputError
from latentinv.limits import check_operator
from latentinv.operators.base import LinearOperator
from latentinv.operators.mri import AXES, fourier, log_modulus


def complex_tensor(values: Array) -> Tensor:
    """Real or complex values as complex ones, on the CPU and in double precision."""
    if isinstance(values, Tensor):
        return values.detach().to("cpu", torch.complex128).resolve_conj()
    return torch.from_numpy(np.array(values, dtype=np.complex128, order="C"))


class CoilMRI(LinearOperator):
    """Part of each coil's k-space: (batch, coil, kept, 2), real and imaginary.

    `maps` are the complex sensitivities (coil, height, width). `mask` is (height, width), or
    (width,) for whole columns, and its values weight the samples. Either may have a first axis of
    observations. The origins of the image and of k-space are at side // 2.

    An image of one channel is real, so a magnitude's phase belongs in `maps`. With two `channels`
    it is complex. `whitening` (coil, coil) mixes the coils, to make their noise independent.
    """

    # On head slices, inpainting is as good at any τ, so training picks up to 0.23. That costs 2 dB
    # here against this level, which is about the least at which one round of chains converges.
    largest_tau = 0.06

    def __init__(
        self, maps: Array, mask: Array, channels: int = 1, whitening: Array | None = None
    ) -> None:
        maps, mask = complex_tensor(maps), finite_tensor(mask, "mask").cpu()
        if maps.ndim not in (3, 4) or not maps.isfinite().all():
            raise InputError(f"maps must be finite and (coil, height, width), got {(*maps.shape,)}")
        if channels not in (1, 2):
            raise InputError(
                "MRI with coils needs images of one channel, which are magnitudes, or of two, "
                f"which are real and imaginary parts; these have {channels}"
            )
        coils, height, width = maps.shape[-3:]
        mask = mask.expand(height, width) if mask.shape in ((width,), (1, width)) else mask
        if mask.shape[-2:] != (height, width) or mask.ndim > 3:
            raise InputError(f"mask must have shape {(height, width)}, got {tuple(mask.shape)}")
        maps, mask = maps.view(-1, coils, height, width), mask.reshape(-1, height, width)
        count = max(len(maps), len(mask))
        if {len(maps), len(mask)} - {1, count}:
            raise InputError(f"there are {len(maps)} sets of maps, and {len(mask)} masks")
        if not mask.flatten(1).any(1).all():
            raise InputError("no sample is kept: raise keep, or check the mask")
        kept = mask.any(0).flatten().nonzero()[:, 0]
        check_operator((channels, height, width), (coils, height, width, 2))
        super().__init__((channels, height, width), (coils, len(kept), 2))
        self.mask_count = count if count > 1 else None
        mixing = complex_tensor(torch.eye(coils) if whitening is None else whitening)
        whitened = torch.einsum("dc,nchw->ndhw", mixing, maps)
        # Buffers are real, since `Module.double` passes over complex ones. The maps and `places`
        # have their origins at [0, 0], which saves shifting every coil's grid in every product.
        self.whitening = nn.Buffer(torch.view_as_real(mixing).float())
        self.shifted_maps = nn.Buffer(
            torch.view_as_real(torch.fft.ifftshift(whitened, AXES)).float().contiguous()
        )
        numbers = torch.arange(height * width).view(height, width)
        self.places = nn.Buffer(torch.fft.fftshift(numbers).flatten()[kept])
        self.weights = nn.Buffer(mask.flatten(1)[:, None, kept, None].float())
        self.spread = nn.Buffer(torch.zeros(1, 1, height, width))
        """The standard deviation that each pixel of an image has from errors in the maps."""

    @property
    def maps(self) -> Tensor:
        """The complex sensitivities (observation, coil, height, width), as they were given."""
        whitened = torch.fft.fftshift(torch.view_as_complex(self.shifted_maps), AXES)
        unmixing = torch.linalg.inv(torch.view_as_complex(self.whitening))
        return torch.einsum("cd,ndhw->nchw", unmixing, whitened)

    def kspace(self, x: Array) -> Tensor:
        """All of k-space (observation, coil, height, width), sampled or not, for images `x`."""
        images = finite_tensor(x, "x").reshape(-1, *self.shape)
        return fourier(self.maps * _complex_image(images))

    def restrict(self, kspace: Array) -> Tensor:
        """The measurements that complex k-space (observation, coil, height, width) holds."""
        grid = torch.fft.ifftshift(complex_tensor(kspace), AXES).flatten(-2)[..., self.places]
        grid = grid.where(self.weights[..., 0] != 0, 0)
        mixed = torch.view_as_complex(self.whitening).to(grid) @ grid
        return (torch.view_as_real(mixed) * self.weights).float()

    def zero_filled(self, y: Tensor) -> Tensor:
        """Measurements on their complex grids (observation, coil, height, width)."""
        return torch.fft.fftshift(self._placed(y.nan_to_num(0)), AXES)

    def measure(self, x: Tensor) -> Tensor:
        maps = torch.view_as_complex(self.shifted_maps.to(x))
        grid = torch.fft.fft2(maps * torch.fft.ifftshift(_complex_image(x), AXES), norm="ortho")
        places = self.places.expand(*grid.shape[:2], -1)
        return torch.view_as_real(grid.flatten(2).gather(2, places)) * self.weights.to(x)

    def back_project(self, y: Tensor) -> Tensor:
        images = torch.fft.ifft2(self._placed(y * self.weights.to(y)), norm="ortho")
        images = images * torch.view_as_complex(self.shifted_maps.to(y)).conj()
        parts = torch.view_as_real(torch.fft.fftshift(images.sum(1), AXES))
        return parts.movedim(-1, 1)[:, : self.shape[0]].contiguous()

    def _placed(self, y: Tensor) -> Tensor:
        """Measurements on complex grids (batch, coil, height, width), with the origin at [0, 0]."""
        values = torch.complex(y[..., 0], y[..., 1])
        grid = values.new_zeros(*values.shape[:2], self.shape[1] * self.shape[2])
        return grid.scatter_(2, self.places.expand_as(values), values).unflatten(2, self.shape[1:])

    def of(self, index: Tensor) -> Self:
        if self.mask_count is None:
            return self
        each = self.shifted_maps, self.weights, self.spread
        other = copy.deepcopy(self, {id(own): own[index] if len(own) > 1 else own for own in each})
        other.mask_count = len(index)
        return other

    @property
    def individual(self) -> bool:
        return self.mask_count is not None

    def added_spread(self) -> Tensor | None:
        return self.spread[0].expand(self.shape) if self.spread.any() else None

    def padded_entries(self, count: int) -> Tensor:
        return (self.weights == 0).cpu().expand(count, *self.output_shape)

    def picture(self, y: Tensor) -> Tensor:
        """The log of the root sum of squares over the coils."""
        modulus = self.zero_filled(y[None]).norm(dim=1)
        return log_modulus(modulus.where(modulus > 0, torch.nan)[..., None])


def _complex_image(x: Tensor) -> Tensor:
    """(batch, 1 or 2, height, width) as complex values (batch, 1, height, width)."""
    return torch.complex(x[:, :1], x[:, 1:] if x.shape[1] == 2 else torch.zeros_like(x))
