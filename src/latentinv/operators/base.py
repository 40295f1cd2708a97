"""What every operator has: declared shapes, batch axes and, if it is linear, an adjoint."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from latentinv.errors import InputError
from latentinv.tensors import Array, as_tensor, image_shape, normal, stream


def _batched(
    function: Callable[[Tensor], Tensor],
    values: Array,
    source: tuple[int, ...],
    result: tuple[int, ...],
) -> Tensor:
    tensor = as_tensor(values)
    if tensor.shape[-len(source) :] != source:
        raise InputError(f"expected a shape that ends in {source}, got {tuple(tensor.shape)}")
    return function(tensor.reshape(-1, *source)).reshape(*tensor.shape[: -len(source)], *result)


class ForwardMap(nn.Module, ABC):
    """A map from images of `shape` to measurements of `output_shape`."""

    def __init__(self, shape: Sequence[int], output_shape: Sequence[int]) -> None:
        super().__init__()
        self.shape = image_shape(shape)
        self.output_shape = tuple(output_shape)

    @abstractmethod
    def measure(self, x: Tensor) -> Tensor:
        """(batch, *shape) to (batch, *output_shape), in the type and on the device of `x`."""

    def forward(self, x: Array) -> Tensor:
        """Measure images with any number of batch axes."""
        return _batched(self.measure, x, self.shape, self.output_shape)

    def jacobian(self, x: Tensor) -> Tensor:
        """The derivative (measurement, pixel) at one image, in float64."""
        size, rows = math.prod(self.output_shape), []
        for index in torch.arange(size, device=x.device).split(256):
            with torch.enable_grad():
                copies = x.detach().expand(len(index), *self.shape).clone().requires_grad_()
                picked = self(copies).flatten(1).gather(1, index[:, None]).sum()
            rows.append(torch.autograd.grad(picked, copies)[0].flatten(1))
        return torch.cat(rows).double().nan_to_num(0, 0, 0)

    def picture(self, y: Tensor) -> Tensor:
        """One measurement as (channel, row, column), for figures."""
        return y if y.ndim == 3 else y.reshape(1, -1, y.shape[-1])


class LinearOperator(ForwardMap):
    """A linear forward map. A subclass writes `measure` and `back_project`."""

    @abstractmethod
    def back_project(self, y: Tensor) -> Tensor:
        """The exact transpose of `measure`: (batch, *output_shape) to (batch, *shape)."""

    def adjoint(self, y: Array) -> Tensor:
        """Apply the transpose to measurements with any number of batch axes."""
        return _batched(self.back_project, y, self.output_shape, self.shape)

    @torch.no_grad()
    def dense(self) -> Tensor:
        """The matrix (measurement, pixel), in float64, for vectors flattened in C order."""
        operator, pixels = copy.deepcopy(self).to("cpu", torch.float64), math.prod(self.shape)
        columns = [
            operator(nn.functional.one_hot(index, pixels).double().view(-1, *self.shape)).flatten(1)
            for index in torch.arange(pixels).split(256)
        ]
        matrix = torch.cat(columns).T.double().contiguous()
        x = normal(matrix, stream(0), *self.shape)
        if (operator(x).flatten() - matrix @ x.flatten()).norm() > 1e-3 * matrix.norm():
            raise InputError(f"{type(self).__name__}.measure is not linear")
        return matrix


def dot_test(operator: LinearOperator, seed: int = 0) -> float:
    """|<Ax, y> - <x, A'y>| / (|Ax| |y|) for random float64 vectors: about 1e-16 if right."""
    generator, like = stream(seed), torch.empty(0, dtype=torch.float64)
    x = normal(like, generator, *operator.shape)
    y = normal(like, generator, *operator.output_shape)
    measured = operator(x)
    gap = (measured * y).sum() - (x * operator.adjoint(y)).sum()
    return float(gap.abs() / (measured.norm() * y.norm()).clamp_min(1e-300))
