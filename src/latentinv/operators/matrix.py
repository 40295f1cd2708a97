"""Operators given by a matrix."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from latentinv.arrays.tensors import as_tensor, finite_tensor, stream
from latentinv.errors import InputError, require_positive
from latentinv.limits import check_entries, check_operator
from latentinv.operators.base import LinearOperator


def flat_order(shape: Sequence[int], order: str) -> Tensor:
    """Where each entry of a vector flattened in `order` lies in one flattened in C order.

    `F` is MATLAB's x(:) of an image (height, width, channel), or of a volume (height, width, depth,
    channel).
    """
    if order not in ("C", "F"):
        raise InputError(f"order must be C or F, got {order!r}")
    places = torch.arange(math.prod(shape)).view(*shape)
    return (places.transpose(-2, -1) if order == "F" and places.ndim > 1 else places).flatten()


class Matrix(LinearOperator):
    """Any matrix (measurement, pixel), dense or sparse, on images flattened in `order`.

    A complex one gives measurements with a last axis of two.
    """

    def __init__(self, matrix: Any, shape: Sequence[int], order: str = "C") -> None:
        check_operator(shape, np.shape(matrix)[:1])
        if hasattr(matrix, "tocoo"):
            entries = matrix.tocoo()
            index, values = torch.tensor(np.stack([entries.row, entries.col])), entries.data
            values = torch.tensor(values) if np.iscomplexobj(values) else as_tensor(values)
            matrix = torch.sparse_coo_tensor(index, values, entries.shape, check_invariants=True)
        elif not isinstance(matrix, Tensor):
            matrix = torch.tensor(matrix) if np.iscomplexobj(matrix) else as_tensor(matrix)
        if matrix.ndim != 2 or not len(matrix) or matrix.shape[1] != math.prod(shape):
            raise InputError(
                f"matrix must have {math.prod(shape)} columns, one for each value of an image "
                f"{tuple(shape)}; got shape {tuple(matrix.shape)}"
            )
        super().__init__(shape, (len(matrix), 2) if matrix.is_complex() else (len(matrix),))
        if matrix.is_complex():
            check_entries(shape, self.output_shape)
            matrix = torch.view_as_real(matrix.to_dense()).transpose(1, 2).flatten(0, 1)
        if matrix.layout == torch.strided:
            matrix = finite_tensor(matrix, "matrix")
        else:
            matrix = as_tensor(matrix.to_sparse_coo()).coalesce()
            finite_tensor(matrix.values(), "matrix")
        self.order, self.matrix = order, nn.Buffer(matrix)
        self.places = nn.Buffer(flat_order(self.shape, order))

    def measure(self, x: Tensor) -> Tensor:
        return (self.matrix.to(x) @ x.flatten(1).T[self.places.to(x.device)]).T

    def back_project(self, y: Tensor) -> Tensor:
        return (self.matrix.to(y).T @ y.flatten(1).T)[self.places.argsort().to(y.device)].T


class Sensing(Matrix):
    """Compressed sensing: independent entries N(0, 1 / measurements), drawn from `seed`."""

    def __init__(self, shape: Sequence[int], measurements: int = 100, seed: int = 0) -> None:
        require_positive(measurements=measurements)
        check_operator(shape, (measurements,))
        check_entries(shape, (measurements,))
        entries = torch.randn(measurements, math.prod(shape), generator=stream(seed, "sensing"))
        super().__init__(entries / math.sqrt(measurements), shape)
