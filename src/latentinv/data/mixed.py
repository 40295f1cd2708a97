"""Images that differ in size. They are a list, and each is (channel, height, width)."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from latentinv.errors import InputError
from latentinv.tensors import Array, finite_tensor


def checked_images(images: Sequence[Array]) -> list[Tensor]:
    """A user's images, each (channel, height, width), (height, width) or a signal (length,)."""
    found = [finite_tensor(own, f"image {index}").cpu() for index, own in enumerate(images)]
    if not found or any(not 1 <= own.ndim <= 3 or not own.numel() for own in found):
        shapes = sorted({np.shape(own) for own in found})[:3]
        raise InputError(f"each image must be (channel, height, width), got the shapes {shapes}")
    found = [own.view(*[1] * (3 - own.ndim), *own.shape) for own in found]
    if len({(len(own), own.shape[1] == 1) for own in found}) > 1:
        raise InputError(
            "the images must have equally many channels, on their first axis, and be all signals "
            f"or all pictures; got the shapes {sorted({tuple(own.shape) for own in found})[:4]}"
        )
    return found


def by_shape(shapes: Sequence[Sequence[int]]) -> list[Tensor]:
    """The indices of each set of equal `shapes`, in the order of their first appearance."""
    groups = defaultdict(list)
    for index, shape in enumerate(shapes):
        groups[tuple(shape)].append(index)
    return [torch.tensor(own) for own in groups.values()]


def central_crops(images: Sequence[Tensor], most: int) -> Tensor:
    """The largest centres (image, *shape) that all images have, of at `most` so many a side."""
    height, width = (min(most, *(own.shape[axis] for own in images)) for axis in (1, 2))
    return torch.stack(
        [
            own.narrow(1, (own.shape[1] - height) // 2, height).narrow(
                2, (own.shape[2] - width) // 2, width
            )
            for own in images
        ]
    )
