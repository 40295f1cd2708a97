"""Singular value decompositions, which observations that differ only in their noise level share."""

from collections.abc import Callable
from typing import Generic, TypeAlias, TypeVar

import torch
from torch import Tensor, nn

Result = TypeVar("Result")
SVD: TypeAlias = tuple[Tensor, Tensor, Tensor]


def thin_svd(matrix: Tensor) -> SVD:
    """U, s and V' of `matrix` = U diag(s) V', with the largest singular value first."""
    if len(matrix) <= matrix.shape[1] and (matrix != 0).sum(0).max() <= 1:
        # No two rows share a column, as in a mask, so they are orthogonal already.
        values, order = matrix.norm(dim=1).sort(descending=True, stable=True)
        if values[-1] > 0:
            left = nn.functional.one_hot(order, len(order)).T.to(matrix)
            return left, values, matrix[order] / values[:, None]
    if len(matrix) < matrix.shape[1]:
        # LAPACK is faster for a tall matrix than for a wide one.
        right, values, left = torch.linalg.svd(matrix.T, full_matrices=False)
        return left.T, values, right.T
    return tuple(torch.linalg.svd(matrix, full_matrices=False))


class Remembered(Generic[Result]):
    """A `function` of a matrix, whose latest result is kept and serves an equal matrix again."""

    def __init__(self, function: Callable[[Tensor], Result]) -> None:
        self._function = function
        self._latest: tuple[Tensor, Result] | None = None

    def __call__(self, matrix: Tensor) -> Result:
        if self._latest is None or not torch.equal(self._latest[0], matrix):
            self._latest = matrix, self._function(matrix)
        return self._latest[1]
