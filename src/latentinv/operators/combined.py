"""Operators made of others: one after another, or side by side."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Self, cast

import torch
from torch import Tensor, nn

from latentinv.errors import InputError
from latentinv.operators.base import ForwardMap, LinearOperator


class _Combination(ForwardMap):
    """Each observation gets its own map of every part that has one."""

    def __init__(self, parts: tuple[ForwardMap, ...], output_shape: Sequence[int]) -> None:
        super().__init__(parts[0].shape, output_shape)
        self.parts, self.held = parts, nn.ModuleList(parts)
        counts = {part.mask_count for part in parts if part.mask_count}
        if len(counts - {1}) > 1:
            raise InputError(
                f"the parts have settings for different numbers of observations: {sorted(counts)}"
            )
        self.mask_count = max(counts, default=None)

    def of(self, index: Tensor) -> Self:
        kind: Callable[..., Self] = type(self)
        return kind(*(part.of(index) for part in self.parts))

    @property
    def individual(self) -> bool:
        return any(part.individual for part in self.parts)


class _Chain(_Combination):
    def __init__(self, *parts: ForwardMap) -> None:
        for before, after in pairwise(parts):
            if before.output_shape != after.shape:
                raise InputError(
                    f"{type(before).__name__} gives {before.output_shape}, "
                    f"and {type(after).__name__} takes {after.shape}"
                )
        _refuse_own_masks(parts[:-1])
        super().__init__(parts, parts[-1].output_shape)

    def measure(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def picture(self, y: Tensor) -> Tensor:
        return self.parts[-1].picture(y)

    def picked_rows(self) -> tuple[ForwardMap, Tensor] | None:
        picked = self.parts[-1].picked_rows()
        return picked and (compose(*self.parts[:-1], picked[0]), picked[1])


class _LinearChain(_Chain, LinearOperator):
    def back_project(self, y: Tensor) -> Tensor:
        for part in reversed(self.parts):
            y = cast(LinearOperator, part).adjoint(y)
        return y


class _Stack(_Combination):
    def __init__(self, *parts: ForwardMap) -> None:
        if len(shapes := {part.shape for part in parts}) > 1:
            raise InputError(f"stacked operators must take the same images, got {sorted(shapes)}")
        _refuse_own_masks(parts)
        self.sizes = [math.prod(part.output_shape) for part in parts]
        super().__init__(parts, (sum(self.sizes),))

    def measure(self, x: Tensor) -> Tensor:
        return torch.cat([part(x).flatten(1) for part in self.parts], 1)


class _LinearStack(_Stack, LinearOperator):
    def back_project(self, y: Tensor) -> Tensor:
        pairs = zip(self.parts, y.split(self.sizes, 1), strict=True)
        images = [
            cast(LinearOperator, A).adjoint(own.unflatten(1, A.output_shape)) for A, own in pairs
        ]
        return torch.stack(images).sum(0)


def _refuse_own_masks(parts: tuple[ForwardMap, ...]) -> None:
    if any(part.mask_count and part.picked_rows() for part in parts):
        raise InputError("a mask for each observation can only be the last part of a composition")


def _linear(parts: tuple[ForwardMap, ...]) -> bool:
    if not parts:
        raise InputError("give at least one operator")
    return all(isinstance(part, LinearOperator) for part in parts)


def compose(*parts: ForwardMap) -> ForwardMap:
    """Apply the operators in turn, the first one first. It is linear if they all are."""
    return (_LinearChain if _linear(parts) else _Chain)(*parts)


def stack(*parts: ForwardMap) -> ForwardMap:
    """All the operators' measurements, flattened in C order and joined."""
    return (_LinearStack if _linear(parts) else _Stack)(*parts)
