"""Operators and noise whose settings can name a file. A file takes the place of the numbers."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from latentinv.app.building import build
from latentinv.app.observations import require_plain_order
from latentinv.app.schema import Choice
from latentinv.app.validation import checked_choice
from latentinv.data.arrays import flattening, in_c_order, read_array, read_batch, real
from latentinv.data.formats import open_array
from latentinv.errors import InputError
from latentinv.limits import DENSE_PIXELS
from latentinv.noise import GaussianNoise
from latentinv.operators import MRI, Blur, ForwardMap, Matrix, Subsampling, adapt, compose, stack
from latentinv.operators.base import verify
from latentinv.tensors import Shape, finite_tensor

CAMERA_COUNTS = 100


def operator_of(choice: Choice, group: str, shape: Shape) -> ForwardMap:
    """A section's operator, whatever library it is from, once it has passed its tests."""
    built = build(choice, group, shape=shape)
    try:
        operator = adapt(built, shape)
        verify(operator)
    except InputError as error:
        raise InputError(f"{group}: {error}") from None
    return operator


def composed(shape: Shape, **parts: dict[str, Any]) -> ForwardMap:
    built: list[ForwardMap] = []
    for name, section in parts.items():
        own: Any = built[-1].output_shape if built else shape
        if len(own) != 3:
            raise InputError(f"{name} needs an image, and the part before it gives {own}")
        built.append(operator_of(checked_choice(section, name), name, own))
    return compose(*built)


def stacked(shape: Shape, **parts: dict[str, Any]) -> ForwardMap:
    return stack(
        *(operator_of(checked_choice(own, name), name, shape) for name, own in parts.items())
    )


def blur(
    shape: Shape,
    sigma: float | None,
    kernel: str | None,
    boundary: str,
    key: str | None = None,
    normalise: bool | None = None,
) -> Blur:
    """A kernel from a picture is scaled to sum to one, since its grey levels have no unit."""
    if kernel is None:
        return Blur(shape, sigma=sigma, boundary=boundary)
    stored, taps = open_array(kernel, key), read_array(kernel, key)
    if shape[1] == 1 and taps.numel() == max(taps.shape, default=1):
        taps = taps.view(1, -1)
    elif shape[1] == 1:
        raise InputError(
            f"{kernel} has shape {tuple(taps.shape)}, and a signal needs one row or column; "
            "operator.key picks a column"
        )
    if taps.ndim == 3 and stored.kind != "picture" and len(taps) != shape[0] == taps.shape[2]:
        taps = taps.movedim(2, 0)
    if normalise is None and stored.kind == "picture":
        normalise = stored.dtype.kind != "f"
        if not normalise and taps.sum() > CAMERA_COUNTS:
            raise InputError(
                f"{kernel} sums to {float(taps.sum()):.4g}, as a picture in camera counts would; "
                "give operator.normalise=true to scale it to one, or false to use it as it is"
            )
    if normalise:
        taps = torch.atleast_2d(taps).double()
        taps = finite_tensor(taps / taps.sum((-2, -1), keepdim=True), f"{kernel}, normalised,")
    return Blur(shape, kernel=taps, boundary=boundary)


def _masks(path: str, key: str | None, shapes: Sequence[Sequence[int]]) -> Tensor:
    masks, names = read_batch(path, key, shapes)
    require_plain_order(names, "observations")
    masks = finite_tensor(masks, path)
    # JPEG's ripples would otherwise count as kept pixels.
    return masks > masks.max() / 2 if Path(path).suffix.lower() in (".jpg", ".jpeg") else masks


def subsampling(
    shape: Shape, keep: float, mask: str | None, seed: int, key: str | None = None
) -> Subsampling:
    return Subsampling(shape, keep, _masks(mask, key, [shape[1:]]) if mask else None, seed)


def mri(
    shape: Shape, keep: float, mask: str | None, key: str | None, centred: bool, seed: int
) -> MRI:
    masks = None
    if mask is not None:
        masks = _masks(mask, key, [shape[1:], (1, shape[2])]).expand(-1, *shape[1:])
    return MRI(shape, keep, masks, centred, seed)


def matrix(shape: Shape, path: str, key: str | None, order: str | None = None) -> Matrix:
    stored = open_array(path, key)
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
) -> GaussianNoise:
    """A level for each measured value, for each observation, or for both.

    `per` says which of the first two a vector is for, where its length fits both.
    """
    if (std is None) == (path is None):
        raise InputError("give the standard deviations in either noise.std or noise.path")
    size, stored = math.prod(shape), None if path is None else open_array(path, key)
    found = torch.tensor(std).shape if stored is None else stored.shape
    vector = [side for side in found if side > 1] == [count] and len(found) < 3
    if stored and not vector and math.prod(found) in (size, count * size):
        return GaussianNoise(read_batch(stored.path, key, [shape], order=flattened)[0])
    levels = torch.tensor(std, dtype=torch.float64) if path is None else read_array(path, key)
    if vector and per is None:
        # Only NumPy's files tell a vector from a column that broadcasts along an axis.
        exact = stored is None or stored.kind == "array"
        if not exact and count in (size, *shape):
            raise InputError(
                f"{path} has {count} levels, which fits both the observations and a measurement "
                f"{shape}; give noise.per=observation or noise.per=value"
            )
        along = count == size or (len(found) == 2 and count in shape)
        per = "value" if along else "observation"
    if vector and per == "observation":
        return GaussianNoise(levels.view(count, *[1] * len(shape)))
    return GaussianNoise(levels.flatten() if levels.numel() == size else levels)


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
    stored = open_array(path, key)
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
