"""Operators given by a dense matrix."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from latentinv.errors import InputError, require_positive
from latentinv.limits import check_operator
from latentinv.operators.base import LinearOperator
from latentinv.tensors import Array, finite_tensor, stream


class Matrix(LinearOperator):
    """Any matrix (measurement, pixel), acting on images flattened in C order."""

    def __init__(self, matrix: Array, shape: Sequence[int]) -> None:
        matrix = finite_tensor(matrix, "matrix")
        if matrix.ndim != 2 or not len(matrix) or matrix.shape[1] != math.prod(shape):
            raise InputError(
                f"matrix must have {math.prod(shape)} columns, one for each value of an image "
                f"{tuple(shape)}; got shape {tuple(matrix.shape)}"
            )
        super().__init__(shape, (len(matrix),))
        self.matrix = nn.Buffer(matrix)

    def measure(self, x: Tensor) -> Tensor:
        return x.flatten(1) @ self.matrix.to(x).T

    def back_project(self, y: Tensor) -> Tensor:
        return (y @ self.matrix.to(y)).view(-1, *self.shape)


class Sensing(Matrix):
    """Compressed sensing: independent entries N(0, 1 / measurements), drawn from `seed`."""

    def __init__(self, shape: Sequence[int], measurements: int = 100, seed: int = 0) -> None:
        require_positive(measurements=measurements)
        check_operator(shape, (measurements,))
        entries = torch.randn(measurements, math.prod(shape), generator=stream(seed, "sensing"))
        super().__init__(entries / math.sqrt(measurements), shape)
