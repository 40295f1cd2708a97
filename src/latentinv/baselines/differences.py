"""Forward differences ∇ within each channel of an image, and solving with ∇'∇."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from latentinv.arrays.tensors import Shape
from latentinv.baselines.krylov import Product


def gradient(x: Tensor) -> Tensor:
    """(2, ..., height, width): differences down and across, zero at the far edges."""
    pad = nn.functional.pad
    return torch.stack([pad(x.diff(dim=-2), (0, 0, 0, 1)), pad(x.diff(dim=-1), (0, 1))])


def gradient_adjoint(field: Tensor) -> Tensor:
    """∇' of a field that is zero at the far edges."""
    result = -(field[0] + field[1])
    result[..., 1:, :] += field[0, ..., :-1, :]
    result[..., 1:] += field[1, ..., :-1]
    return result


def _cosines(length: int) -> tuple[Tensor, Tensor]:
    """The eigenvalues of ∇'∇ along one axis, and its eigenvectors as rows."""
    order = torch.arange(length, dtype=torch.float64)
    waves = (math.pi * order[:, None] * (order + 0.5) / length).cos()
    return 2 - 2 * (math.pi * order / length).cos(), nn.functional.normalize(waves, dim=1)


def smoother(shape: Shape, response: Callable[[Tensor], Tensor]) -> Product:
    """The product of flat images with `response`(∇'∇)."""
    (down, rows), (across, columns) = _cosines(shape[1]), _cosines(shape[2])
    gain = response(down[:, None] + across)

    def apply(flat: Tensor) -> Tensor:
        left, right, x = rows.to(flat), columns.to(flat), flat.reshape(-1, *shape)
        return (left.T @ ((left @ x @ right.T) * gain.to(flat)) @ right).flatten(1)

    return apply
