"""Operators and noise whose settings can name a file. A file takes the place of the numbers."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from latentinv.app.building import build
from latentinv.app.instruments.ct_geometry import with_geometry
from latentinv.app.instruments.mri import of_real_images, scanner
from latentinv.app.instruments.psf import VoxelSize, kernel_from
from latentinv.app.pairing import paired, require_plain_order
from latentinv.app.schema import Choice, Measured
from latentinv.app.validation import checked_choice
from latentinv.arrays.tensors import Shape, finite_tensor, is_volume
from latentinv.data.arrays import batch_of, flattening, in_c_order, read_batch, real, tensor_of
from latentinv.data.formats import Stored, open_array
from latentinv.errors import InputError
from latentinv.limits import DENSE_PIXELS
from latentinv.noise import GaussianNoise
from latentinv.operators import Blur, ForwardMap, Matrix, Subsampling, adapt, compose, stack
from latentinv.operators.base import verify
from latentinv.operators.matrix import flat_order


def operator_of(
    choice: Choice,
    group: str,
    shape: Shape,
    mixed: bool = False,
    measured: Measured | None = None,
    tested: bool = True,
) -> ForwardMap:
    """A section's operator, whatever library it is from, once it has passed its tests.

    `mixed` says that the job has images of other sizes too, and so may a folder of masks. An
    operator that takes some of its settings from the files of measurements asks for `measured`.
    """
    choice = with_geometry(choice, measured, shape)
    built = build(choice, group, shape=shape, mixed_sizes=mixed, measured=measured)
    try:
        operator = adapt(built, shape)
        if tested:
            verify(operator)
    except InputError as error:
        raise InputError(f"{group}: {error}") from None
    return operator


def composed(shape: Shape, measured: Measured | None = None, **parts: dict[str, Any]) -> ForwardMap:
    built: list[ForwardMap] = []
    for name, section in parts.items():
        own: Any = built[-1].output_shape if built else shape
        if len(own) != len(shape):
            raise InputError(f"{name} needs an image, and the part before it gives {own}")
        built.append(operator_of(checked_choice(section, name), name, own, measured=measured))
    return compose(*built)


def stacked(shape: Shape, measured: Measured | None = None, **parts: dict[str, Any]) -> ForwardMap:
    choices = {name: checked_choice(own, name) for name, own in parts.items()}
    return stack(*(operator_of(own, name, shape, False, measured) for name, own in choices.items()))


def blur(
    shape: Shape,
    sigma: float | list[float] | None,
    kernel: str | None,
    boundary: str,
    key: str | None = None,
    normalise: bool | None = None,
    background: float | str = "auto",
    recentre: bool | str = "auto",
    voxel_size: VoxelSize = None,
    kernel_voxel_size: VoxelSize = None,
    measured: Measured | None = None,
) -> Blur:
    if kernel is None:
        return Blur(shape, sigma=sigma, boundary=boundary)
    sizes = kernel_voxel_size, voxel_size
    taps, notes = kernel_from(kernel, key, shape, normalise, background, recentre, sizes, measured)
    operator = Blur(shape, kernel=taps, boundary=boundary)
    operator.notes = notes
    return operator


def _as_mask(stored: Stored) -> Stored:
    """A picture of whole numbers as true and false, so that masks of any depth go together."""
    if not stored.is_picture or stored.dtype.kind not in "iu":
        return stored
    values = stored.read()
    # JPEG's ripples would otherwise count as kept pixels.
    kept = values > values.max() / 2 if stored.lossy else values != 0
    return Stored.of(stored.path, kept, stored.kind)


def _masks(
    path: str, key: str | None, shapes: Sequence[Sequence[int]], mixed: bool
) -> tuple[Tensor, list[str]]:
    masks, names = read_batch(path, key, shapes, prepare=_as_mask, mixed=mixed)
    return finite_tensor(masks, path), names


def subsampling(
    shape: Shape,
    keep: float,
    mask: str | None,
    seed: int,
    key: str | None = None,
    mixed_sizes: bool = False,
) -> Subsampling:
    grid = (1, *shape[1:]) if is_volume(shape) else shape[1:]
    masks, names = _masks(mask, key, [grid], mixed_sizes) if mask else (None, [])
    operator = Subsampling(shape, keep, masks, seed)
    operator.mask_names = names
    return operator


def mri(
    shape: Shape,
    keep: float,
    mask: str | None,
    key: str | None,
    centred: bool,
    seed: int,
    mixed_sizes: bool = False,
    measured: Measured | None = None,
    coils: int | str | None = None,
    coils_key: str | None = None,
    noise_samples: str | None = None,
    noise_key: str | None = None,
) -> ForwardMap:
    masks, names = (
        _masks(mask, key, [shape[1:], (1, shape[2])], mixed_sizes) if mask else (None, [])
    )
    masks = None if masks is None else masks.expand(-1, *shape[1:])
    if coils is not None:
        return scanner(shape, keep, masks, centred, seed, coils, coils_key)
    if noise_samples:
        raise InputError("noise_samples needs operator.coils")
    return of_real_images(shape, keep, masks, names, centred, seed, measured, mixed_sizes)


def matrix(shape: Shape, path: str, key: str | None, order: str | None = None) -> Matrix:
    stored = open_array(path, key, lambda own: own.shape[1:] == (math.prod(shape),))
    if stored.shape[1:] != (math.prod(shape),):
        turned = "; it looks transposed" if stored.shape[:1] == (math.prod(shape),) else ""
        raise InputError(
            f"{path} has shape {stored.shape}, and the matrix must have {math.prod(shape)} "
            f"columns, one for each value of an image {shape}{turned}"
        )
    order = flattening(stored, order, shape, "operator.order")
    try:
        return Matrix(stored.read(sparse=True), shape, order)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def white_noise(std: float | str, simulated_std: float = 0.1) -> GaussianNoise:
    """With `std=auto` this is the noise that is simulated, and the job estimates the level."""
    return GaussianNoise(simulated_std if isinstance(std, str) else std)


def diagonal_noise(
    shape: tuple[int, ...],
    count: int,
    flattened: str | None,
    std: float | list[float] | None,
    path: str | None,
    key: str | None,
    per: str | None = None,
    names: Sequence[str] = (),
) -> GaussianNoise:
    """A level for each measured value, for each observation, or for both.

    `per` says which of the first two a vector is for, where its length fits both. A table
    whose rows have names is matched with the `names` of the observations.
    """
    if (std is None) == (path is None):
        raise InputError("give the standard deviations in either noise.std or noise.path")
    size = math.prod(shape)

    def fits(own: Stored) -> bool:
        return _has_named_levels(own, size) or math.prod(own.shape) in (count, size, count * size)

    stored = None if path is None else open_array(path, key, fits)
    # A row for each measured value may have a name too, which is not an observation's.
    for_values = per == "value" or (per is None and stored and len(stored.names) == size != count)
    if stored and names and _has_named_levels(stored, size) and not for_values:
        rows = tensor_of(stored)[paired(names, stored.names, f"noise levels in {path}")]
        each = shape if rows.shape[1] == size else (1,) * len(shape)
        return GaussianNoise(rows[:, flat_order(each, flattened or "C").argsort()].view(-1, *each))
    levels = _levels_in_order(shape, count, flattened, std, stored, per)
    if levels.ndim > len(shape) and len(levels) > 1:
        require_plain_order(names, "noise levels")
    return GaussianNoise(levels)


def _has_named_levels(stored: Stored, size: int) -> bool:
    """Whether a table could have a row for each file. A lone row's name may be just a title."""
    named = len(stored.names) > 1 or "." in "".join(stored.names)
    return named and stored.shape[1] in (1, size)


def _levels_in_order(
    shape: tuple[int, ...],
    count: int,
    flattened: str | None,
    std: float | list[float] | None,
    stored: Stored | None,
    per: str | None,
) -> Tensor:
    size, found = math.prod(shape), torch.tensor(std).shape if stored is None else stored.shape
    vector = [side for side in found if side > 1] == [count] and len(found) < 3
    if stored and not vector and math.prod(found) in (size, count * size):
        return batch_of(stored, [shape], order=flattened)
    levels = torch.tensor(std, dtype=torch.float64) if stored is None else tensor_of(stored)
    if vector and per is None:
        # Only NumPy's files tell a vector from a column that broadcasts along an axis.
        if stored and stored.kind != "array" and count in (size, *shape):
            raise InputError(
                f"{stored.path} has {count} levels, which fits both the observations and a "
                f"measurement {shape}; give noise.per=observation or noise.per=value"
            )
        along = count == size or (len(found) == 2 and count in shape)
        per = "value" if along else "observation"
    if vector and per == "observation":
        return levels.view(count, *[1] * len(shape))
    return levels.flatten() if levels.numel() == size else levels


def correlated_noise(
    shape: tuple[int, ...],
    std: float | None,
    length: float,
    path: str | None,
    key: str | None,
    order: str | None = None,
) -> GaussianNoise:
    """Without a file, correlation falls as exp(-distance / length) between array positions."""
    if (size := math.prod(shape)) > DENSE_PIXELS:
        raise InputError(
            f"correlated noise serves at most {DENSE_PIXELS} measured values, not {shape}"
        )
    if path is None:
        places = torch.stack(torch.unravel_index(torch.arange(size), shape), 1).double()
        return GaussianNoise(
            covariance=(std or 0) ** 2 * (-torch.cdist(places, places) / length).exp()
        )
    stored = open_array(path, key, lambda own: own.shape == (size, size))
    if stored.shape != (size, size):
        raise InputError(
            f"{path} has shape {stored.shape}, and the covariance must be {(size, size)}"
        )
    order = flattening(stored, order, shape, "noise.order")
    covariance = real(stored.read(), path)
    try:
        return GaussianNoise(covariance=in_c_order(covariance, shape, order))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
