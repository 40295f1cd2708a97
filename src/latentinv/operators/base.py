"""What every operator has: declared shapes, batch axes and, if it is linear, an adjoint."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from latentinv.errors import InputError, described
from latentinv.limits import check_entries
from latentinv.tensors import (
    Array,
    as_tensor,
    converted,
    follows_gradient,
    image_shape,
    normal,
    stream,
)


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

    mask_count: int | None = None
    """How many observations it has a mask for, where each has its own."""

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

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.shape} to {self.output_shape})"

    def of(self, index: Tensor) -> Self:
        """The map of the observations at `index`. That of a single one takes any batch."""
        return self

    def picked_rows(self) -> "tuple[ForwardMap, Tensor] | None":
        """If this map picks entries of another's flat output: that one, and the places.

        They are (observation, measurement), in one row if shared, and -1 where they only pad.
        """
        return None

    def padded_entries(self, count: int) -> Tensor:
        """The entries of `count` measurements that only make their lengths equal."""
        picked = self.picked_rows()
        spare = (
            torch.zeros((), dtype=torch.bool)
            if picked is None
            else (picked[1] < 0).view(-1, *self.output_shape)
        )
        return spare.expand(count, *self.output_shape)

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


class _Transposable(torch.autograd.Function):
    """A linear operator's gradient is its adjoint, also where it is not written in torch."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, operator: "LinearOperator") -> Tensor:
        ctx.operator = operator
        return operator.measure(x.detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.operator.adjoint(gradient.reshape(-1, *ctx.operator.output_shape)), None


class LinearOperator(ForwardMap):
    """A linear forward map. A subclass writes `measure`, and may write `back_project`."""

    _transposed: Tensor | None = None

    def forward(self, x: Array) -> Tensor:
        x = as_tensor(x)
        if not x.requires_grad or (
            type(self).back_project is LinearOperator.back_project and self.in_torch
        ):
            return super().forward(x)
        return _batched(
            lambda own: _Transposable.apply(own, self), x, self.shape, self.output_shape
        )

    def back_project(self, y: Tensor) -> Tensor:
        """The exact transpose of `measure`: (batch, *output_shape) to (batch, *shape).

        By default it comes from autograd, or from the matrix if `measure` is not in torch.
        """
        if self.in_torch:
            with torch.enable_grad():
                x = y.new_zeros(len(y), *self.shape, requires_grad=True)
                return torch.autograd.grad(self.measure(x).reshape(y.shape), x, y)[0]
        if self._transposed is None:
            check_entries(self.shape, self.output_shape)
            self._transposed = self.dense()
        return y.flatten(1) @ self._transposed.to(y)

    @cached_property
    def in_torch(self) -> bool:
        """Whether autograd can follow `measure`."""
        return _differentiable(self)

    def adjoint(self, y: Array) -> Tensor:
        """Apply the transpose to measurements with any number of batch axes."""
        try:
            return _batched(self.back_project, y, self.output_shape, self.shape)
        except NotImplementedError:
            supplied = partial(LinearOperator.back_project, self)
            return _batched(supplied, y, self.output_shape, self.shape)

    @torch.no_grad()
    def dense(self) -> Tensor:
        """The matrix (measurement, pixel), in float64, for vectors flattened in C order."""
        operator, pixels = (
            converted(copy.deepcopy(self), "cpu", torch.float64),
            math.prod(self.shape),
        )
        columns = [
            operator(nn.functional.one_hot(index, pixels).double().view(-1, *self.shape)).flatten(1)
            for index in torch.arange(pixels).split(256)
        ]
        return torch.cat(columns).T.double().contiguous()


def _differentiable(operator: ForwardMap) -> bool:
    return follows_gradient(operator.measure, torch.zeros(1, *operator.shape))


def _probes(operator: ForwardMap, count: int, seed: int = 0) -> Tensor:
    return normal(torch.empty(0, dtype=torch.float64), stream(seed), count, *operator.shape)


@torch.no_grad()
def is_linear(operator: ForwardMap) -> bool:
    """Whether a mixture of random images gives the same mixture of measurements."""
    x = _probes(operator, 2)
    x = torch.cat([x, 3 * x[:1] - 0.5 * x[1:]])
    # Users' units differ, and a detector may saturate only at large values.
    for scale in 1e-3, 1, 1e3, 1e7:
        first, second, mixed = operator(scale * x)
        if not (mixed - 3 * first + 0.5 * second).norm() <= 1e-4 * mixed.norm() < math.inf:
            return False
    return True


@torch.no_grad()
def dot_test(operator: LinearOperator, seed: int = 0) -> float:
    """|<Ax, y> - <x, A'y>| / (|Ax| |y|) for random float64 vectors: about 1e-16 if right."""
    x, other = _probes(operator, 2, seed)
    measured = operator(x)
    # A part of y along A x shows a wrong factor in full, where a random y would dilute it.
    y = measured + operator(other)
    y = y + normal(y, stream(seed, "y")) * y.square().mean().sqrt()
    gap = (measured * y).sum() - (x * operator.adjoint(y)).sum()
    return float(gap.abs() / (measured.norm() * y.norm()).clamp_min(1e-300))


def verify(operator: ForwardMap) -> None:
    """Refuse an operator that is not what it declares."""
    operator, name = copy.deepcopy(operator.of(torch.arange(1))), type(operator).__name__
    linear = isinstance(operator, LinearOperator)
    converted(operator, "cpu", torch.float64 if linear else torch.float32)
    x = _probes(operator, 3).to(torch.float64 if linear else torch.float32)
    try:
        found = operator.measure(x)
    except RuntimeError as error:
        raise InputError(
            f"{name}.measure fails on a batch {tuple(x.shape)} of {x.dtype} ({described(error)}). "
            "Keep its tensors in nn.Buffer, or convert them with .to(x)"
        ) from None
    if not isinstance(found, Tensor):
        raise InputError(f"{name}.measure must return a tensor; wrap it in torch.as_tensor")
    if len(found) != 3 or found[0].numel() != math.prod(operator.output_shape):
        raise InputError(
            f"{name} declares {operator.output_shape}, and gives {tuple(found.shape[1:])}"
        )
    if not isinstance(operator, LinearOperator):
        if not _differentiable(operator):
            raise InputError(
                f"{name} is not linear, so it must be differentiable: write it in torch"
            )
        return
    if not is_linear(operator):
        raise InputError(f"{name}.measure is not linear")
    if not (gap := max(dot_test(operator, seed) for seed in range(2))) < 1e-4:
        raise InputError(
            f"the adjoint of {name} fails the dot test, by {gap:.1e}; mend it, or leave it out "
            "and it comes from autograd"
        )
