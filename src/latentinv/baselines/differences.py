"""Forward differences ∇ within each channel of an image or a volume, and solving with ∇'∇."""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from latentinv.arrays.tensors import Shape
from latentinv.linalg.krylov import Product


def gradient(x: Tensor) -> Tensor:
    """(axis, *x.shape): differences of (batch, *shape) along each axis, zero at the far edges."""
    field = x.new_empty(x.ndim - 2, *x.shape)
    for axis, part in enumerate(field, 2):
        inner = x.shape[axis] - 1
        later, earlier = x.narrow(axis, 1, inner), x.narrow(axis, 0, inner)
        torch.sub(later, earlier, out=part.narrow(axis, 0, inner))
        part.narrow(axis, inner, 1).zero_()
    return field


def gradient_adjoint(field: Tensor) -> Tensor:
    """∇' of a field that is zero at the far edges."""
    result = -field.sum(0)
    for axis, part in enumerate(field, 2):
        inner = part.shape[axis] - 1
        result.narrow(axis, 1, inner).add_(part.narrow(axis, 0, inner))
    return result


def _cosines(length: int) -> tuple[Tensor, Tensor]:
    """The eigenvalues of ∇'∇ along one axis, and its eigenvectors as rows."""
    order = torch.arange(length, dtype=torch.float64)
    waves = (math.pi * order[:, None] * (order + 0.5) / length).cos()
    return 2 - 2 * (math.pi * order / length).cos(), nn.functional.normalize(waves, dim=1)


def smoother(shape: Shape, response: Callable[[Tensor], Tensor]) -> Product:
    """The product of flat images with `response`(∇'∇)."""
    values, bases = zip(*map(_cosines, shape[1:]), strict=True)
    gain = response(functools.reduce(lambda outer, own: outer[..., None] + own, values))

    def apply(flat: Tensor) -> Tensor:
        # Each product moves its axis to the end, so that after all of them the order is back.
        x = flat.reshape(-1, *shape)
        for basis in bases:
            x = x.movedim(2, -1) @ basis.T.to(flat)
        x = x * gain.to(flat)
        for basis in bases:
            x = x.movedim(2, -1) @ basis.to(flat)
        return x.flatten(1)

    return apply
