"""Operators from other libraries, and plain functions. None of those libraries is imported."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from latentinv.arrays.tensors import grid_shape
from latentinv.errors import InputError, described, out_of_memory
from latentinv.operators.base import OWN_MAPS, ForwardMap, LinearOperator, is_linear
from latentinv.operators.matrix import flat_order
from latentinv.operators.nonlinear import Function

Map = Callable[[Tensor], Tensor]


class _Shared:
    """A function that copies of an operator share, since another library's may refuse copying."""

    def __init__(self, function: Map) -> None:
        self.function = function

    def __deepcopy__(self, _: Any) -> "_Shared":
        return self

    def __call__(self, values: Tensor) -> Tensor:
        return self.function(values).to(values)


class _Adapted(LinearOperator):
    def __init__(
        self, shape: Sequence[int], output_shape: Sequence[int], forward: Map, adjoint: Map | None
    ) -> None:
        super().__init__(shape, output_shape)
        self._forward, self._adjoint = _Shared(forward), adjoint and _Shared(adjoint)

    def measure(self, x: Tensor) -> Tensor:
        return self._forward(x)

    def back_project(self, y: Tensor) -> Tensor:
        return self._adjoint(y) if self._adjoint else super().back_project(y)


def adapt(operator: Any, shape: Sequence[int], order: str = "C") -> ForwardMap:
    """A SciPy or PyLops `LinearOperator`, a deepinv physics, or any function of a batch of images.

    The first two see images flattened in `order`. The others get float32 images on the CPU, count
    as linear if they prove to be, and may have an `adjoint` method.
    """
    if isinstance(operator, ForwardMap):
        return operator
    shape = grid_shape(shape)
    if hasattr(operator, "matvec"):
        return _from_vectors(operator, shape, order)
    # Calling a deepinv physics would add its noise, and its own adjoints can be approximate.
    function = operator.A if hasattr(operator, "noise_model") else operator
    if not callable(function):
        raise InputError(f"{type(operator).__name__} is no operator: it cannot be called")
    try:
        general = Function(function, shape)
        if not is_linear(general):
            return general
    except (RuntimeError, IndexError) as error:
        if out_of_memory(error):
            raise
        raise InputError(
            f"{type(operator).__name__} fails on a batch of images {shape} ({described(error)}). "
            f"{OWN_MAPS}"
        ) from None

    def plain(inner: Map) -> Map:
        return lambda values: inner(values.float().cpu())

    adjoint = plain(operator.adjoint) if hasattr(operator, "adjoint") else None
    return _Adapted(shape, general.output_shape, plain(general), adjoint)


def _from_vectors(operator: Any, shape: tuple[int, ...], order: str) -> LinearOperator:
    rows, columns = operator.shape
    if columns != math.prod(shape):
        raise InputError(
            f"the operator has {columns} columns, and images {shape} need {math.prod(shape)}"
        )
    places, paired = flat_order(shape, order), np.dtype(operator.dtype).kind == "c"

    def each(method: Callable[[np.ndarray], np.ndarray], vectors: Tensor) -> Tensor:
        results = [np.ravel(method(vector)) for vector in vectors.detach().cpu().numpy()]
        return torch.from_numpy(np.stack(results))

    def forward(x: Tensor) -> Tensor:
        y = each(
            operator.matvec, x.flatten(1)[:, places].to(torch.cdouble if paired else torch.double)
        )
        return torch.view_as_real(y) if paired else y

    def adjoint(y: Tensor) -> Tensor:
        y = torch.view_as_complex(y.double().contiguous()) if paired else y.double()
        return each(operator.rmatvec, y).real[:, places.argsort()]

    output_shape = (rows, 2) if paired else (rows,)
    return _Adapted(shape, output_shape, forward, adjoint)
