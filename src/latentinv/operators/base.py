"""What every operator has: declared shapes, batch axes and, if it is linear, an adjoint."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from latentinv.arrays.tensors import (
    Array,
    as_tensor,
    converted,
    follows_gradient,
    grid_shape,
    normal,
    stream,
)
from latentinv.errors import InputError, described, out_of_memory
from latentinv.limits import check_entries

OWN_MAPS = (
    "An operator must measure each image of a batch on its own. With settings for each "
    "observation, it must be a ForwardMap whose `of(index)` returns a new operator for those "
    "observations"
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
    """A map from images, or volumes, of `shape` to measurements of `output_shape`."""

    mask_count: int | None = None
    """How many observations it has a mask or other settings for, where each has its own."""
    notes: tuple[str, ...] = ()
    """What was estimated or corrected when it was built, as sentences that a run reports."""
    noise_level: float | None = None
    """The level of white noise, if it was estimated along with the operator."""
    brightness: float | None = None
    """The value of the images' brightest parts, if the measurements' unit is not the prior's."""
    largest_tau: float = math.inf
    """A bound on the level τ that a denoising prior chose for itself on another problem."""

    def __init__(self, shape: Sequence[int], output_shape: Sequence[int]) -> None:
        super().__init__()
        self.shape = grid_shape(shape)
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
        """The map of the observations at `index`. That of a single one takes any batch.

        Write this method if each observation has settings of its own, such as a gain or a kernel.
        It returns a new operator, with its own `mask_count`, and leaves this one as it is.
        """
        return self

    @property
    def individual(self) -> bool:
        """Whether the observations' maps may differ in more than the entries that a mask picks."""
        return type(self).of is not ForwardMap.of

    def added_spread(self) -> Tensor | None:
        """For one observation, the standard deviation (*shape) that an estimated map's error adds.

        Under a denoising prior it widens the posterior.
        """
        return None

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
        """One measurement as (channel, row, column), or as a volume, for figures."""
        return y if y.ndim in (3, len(self.shape)) else y.reshape(1, -1, y.shape[-1])


class _Transposable(torch.autograd.Function):
    """A linear operator's gradient is its adjoint, also where it is not written in torch."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, operator: "LinearOperator", transposed: bool) -> Tensor:
        ctx.operator, ctx.transposed, ctx.shape = operator, transposed, x.shape
        return operator.adjoint(x.detach()) if transposed else operator.measure(x.detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        shape = ctx.operator.shape if ctx.transposed else ctx.operator.output_shape
        found = _Transposable.apply(gradient.reshape(-1, *shape), ctx.operator, not ctx.transposed)
        return found.reshape(ctx.shape), None, None


class LinearOperator(ForwardMap):
    """A linear forward map. A subclass writes `measure`, and may write `back_project`."""

    def forward(self, x: Array) -> Tensor:
        x = as_tensor(x)
        if not x.requires_grad or (
            type(self).back_project is LinearOperator.back_project and self.in_torch
        ):
            return super().forward(x)
        return _batched(
            lambda own: _Transposable.apply(own, self, False), x, self.shape, self.output_shape
        )

    def back_project(self, y: Tensor) -> Tensor:
        """The exact transpose of `measure`: (batch, *output_shape) to (batch, *shape).

        By default it comes from autograd, or from the matrix if `measure` is not in torch.
        """
        if self.in_torch:
            with torch.enable_grad():
                x = y.new_zeros(len(y), *self.shape, requires_grad=True)
                return torch.autograd.grad(self.measure(x).reshape(y.shape), x, y)[0]
        return y.flatten(1) @ self._dense.to(y)

    def stiffness(self, frequencies: Tensor) -> Tensor | None:
        """Roughly the eigenvalue of A A' for a wave along the measurement's last axis, if known.

        It is (frequency, *output_shape), for `frequencies` in cycles an entry. An operator that
        measures its lowest frequencies far better than the rest is sampled faster if it says so.
        """
        return None

    @cached_property
    def _dense(self) -> Tensor:
        check_entries(self.shape, self.output_shape)
        return self.dense()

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


def probe_images(operator: ForwardMap, count: int, seed: int = 0) -> Tensor:
    """White noise (count, *shape) in float64, to try the operator on."""
    return normal(torch.empty(0, dtype=torch.float64), stream(seed), count, *operator.shape)


def testable_copy(operator: ForwardMap) -> tuple[ForwardMap, torch.dtype]:
    """A copy on the CPU and its type, which is float64 only if the operator is linear."""
    dtype = torch.float64 if isinstance(operator, LinearOperator) else torch.float32
    return converted(copy.deepcopy(operator), "cpu", dtype), dtype


def agree(first: Tensor, second: Tensor) -> bool:
    """Whether each pair of measurements in two batches is equal, up to the rounding of float32."""
    first, second = (own.flatten(1).double().nan_to_num(0, 0, 0) for own in (first, second))
    return bool(((first - second).norm(dim=1) <= 1e-4 * first.norm(dim=1)).all())


@torch.no_grad()
def is_linear(operator: ForwardMap) -> bool:
    """Whether a mixture of random images gives the same mixture of measurements."""
    x = probe_images(operator, 2)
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
    x, other = probe_images(operator, 2, seed)
    measured = operator(x)
    # A part of y along A x shows a wrong factor in full, where a random y would dilute it.
    y = measured + operator(other)
    y = y + normal(y, stream(seed, "y")) * y.square().mean().sqrt()
    gap = (measured * y).sum() - (x * operator.adjoint(y)).sum()
    return float(gap.abs() / (measured.norm() * y.norm()).clamp_min(1e-300))


@torch.no_grad()
def _measures_each_alone(operator: ForwardMap, x: Tensor) -> bool:
    """Whether no measurement depends on its place in the batch `x`, or on the other images."""
    try:
        # Some maps, such as a logarithm, have values for positive images only.
        return all(
            agree(operator(images), torch.cat([operator(one) for one in images.split(1)]))
            for images in (x, x.abs())
        )
    except (RuntimeError, IndexError, ValueError) as error:
        if out_of_memory(error):
            raise
        return False


def verify(operator: ForwardMap) -> None:
    """Refuse an operator that is not what it declares."""
    name, (operator, dtype) = type(operator).__name__, testable_copy(operator)
    operator, x = operator.of(torch.arange(1)), probe_images(operator, 3).to(dtype)
    try:
        found = operator.measure(x)
    except (RuntimeError, IndexError) as error:
        if out_of_memory(error):
            raise
        raise InputError(
            f"{name}.measure fails on a batch {tuple(x.shape)} of {x.dtype} ({described(error)}). "
            f"Keep its tensors in nn.Buffer, or convert them with .to(x). {OWN_MAPS}"
        ) from None
    if not isinstance(found, Tensor):
        raise InputError(f"{name}.measure must return a tensor; wrap it in torch.as_tensor")
    if len(found) != 3 or found[0].numel() != math.prod(operator.output_shape):
        raise InputError(
            f"{name} declares {operator.output_shape}, and gives {tuple(found.shape[1:])}"
        )
    if not _measures_each_alone(operator, x):
        raise InputError(f"{name} measures an image differently alone and in a batch. {OWN_MAPS}")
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
