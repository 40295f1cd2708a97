"""Coils and phases to simulate with."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from latentinv.arrays.tensors import Array, image_shape, normal, stream
from latentinv.errors import InputError
from latentinv.limits import check_operator
from latentinv.operators.coils import CoilMRI, complex_tensor
from latentinv.operators.mri import random_columns

# The distance of the coils from the centre, where the image's edges are at 1.
COIL_RADIUS = 1.5
# The phase is a sum of so many waves, each of about one period across the image.
PHASE_WAVES = 6


def _coordinates(height: int, width: int) -> Tensor:
    """(height, width), with a pixel's column and row in [-1, 1) as its two parts."""
    down, across = (2 * torch.arange(side).double() / side - 1 for side in (height, width))
    return across + 1j * down[:, None]


def ring_of_coils(coils: int, height: int, width: int) -> Tensor:
    """Maps (coil, height, width) whose squares sum to one, of straight wires around the image.

    By the Biot-Savart law, a wire's field circles it and falls as one over the distance.
    """
    if coils < 1:
        raise InputError(f"there must be at least one coil, got {coils}")
    check_operator((1, height, width), (coils, height, width, 2))
    directions = (2j * math.pi * torch.arange(coils).double() / coils).exp()[:, None, None]
    fields = directions / (COIL_RADIUS * directions - _coordinates(height, width))
    return fields / fields.norm(dim=0)


def smooth_phase(height: int, width: int, seed: int = 0) -> Tensor:
    """A random phase (height, width) in radians, with a standard deviation of about 1.5."""
    places = _coordinates(height, width)
    across, down, start = normal(places.real, stream(seed, "phase"), 3, PHASE_WAVES, 1, 1)
    angles = math.pi * ((across * places.real + down * places.imag) / 1.5 + start)
    return 1.5 * math.sqrt(2 / PHASE_WAVES) * angles.cos().sum(0)


def simulated_scanner(
    shape: Sequence[int],
    coils: int | Array = 8,
    keep: float = 0.25,
    mask: Array | None = None,
    seed: int = 0,
) -> CoilMRI:
    """The operator of a number of `coils`, or of these maps. `keep` and `mask` are as for `MRI`.

    Images of one channel are magnitudes, and get a smooth phase from `seed`.
    """
    channels, height, width = image_shape(shape)
    maps = ring_of_coils(coils, height, width) if isinstance(coils, int) else complex_tensor(coils)
    if maps.shape[-2:] != (height, width):
        raise InputError(f"the maps are {tuple(maps.shape)}, and the images {(height, width)}")
    if channels == 1:
        maps = maps * (1j * smooth_phase(height, width, seed)).exp()
    return CoilMRI(maps, random_columns(width, keep, seed=seed) if mask is None else mask, channels)
