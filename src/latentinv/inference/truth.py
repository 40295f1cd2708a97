"""Taking a user's true images in any of the shapes that their measurements may have."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from latentinv.arrays.missing import with_missing
from latentinv.arrays.padding import cropped, padded
from latentinv.arrays.tensors import Array, finite_tensor
from latentinv.errors import InputError


def true_images(truth: Array | Sequence[Array], shapes: Tensor) -> Tensor:
    """The `truth` as (observation, *shape), for images whose `shapes` are (observation, axis).

    Any axis of length one may be left out. Images of different sizes are a list or are padded, and
    come back padded with NaN. Complex values become two channels.
    """
    wanted, largest = shapes.tolist(), shapes.amax(0).tolist()
    each: list[Tensor | None]
    if isinstance(truth, list | tuple) and len(truth) == len(wanted):
        each = [_shaped(own, shape, 0) for own, shape in zip(truth, wanted, strict=True)]
    elif (whole := _shaped(truth, [len(wanted), *largest], 1)) is not None:
        each = [cropped(own, shape) for own, shape in zip(whole, wanted, strict=True)]
    else:
        each = [None]
    if images := [own for own in each if own is not None and all(e is not None for e in each)]:
        return padded([finite_tensor(own, "truth") for own in images])
    found = [_shape(own) for own in truth] if isinstance(truth, list | tuple) else _shape(truth)
    if len(shapes.unique(dim=0)) > 1:
        raise InputError(f"the true images must have the shapes {wanted}, got {found}")
    raise InputError(f"truth must be {(len(wanted), *largest)}, got {found}")


def _shaped(values: Any, shape: list[int], channel_axis: int) -> Tensor | None:
    """The `values` in this `shape`, or None if they differ from it by more than axes of one."""
    if isinstance(values, list | tuple) and len({_shape(own) for own in values}) != 1:
        return None
    tensor = with_missing(values).detach().cpu()
    if values.is_complex() if isinstance(values, Tensor) else np.iscomplexobj(values):
        one_channel = [*shape[:channel_axis], 1, *shape[channel_axis + 1 :]]
        parts = [_shaped(part, one_channel, channel_axis) for part in tensor.unbind(-1)]
        if shape[channel_axis] != 2 or parts[0] is None or parts[1] is None:
            return None
        return torch.cat([parts[0], parts[1]], channel_axis)
    fits = list(tensor.squeeze().shape) == [side for side in shape if side > 1]
    return tensor.reshape(shape) if fits else None


def _shape(values: Any) -> tuple[int, ...]:
    return tuple(np.shape(values))
