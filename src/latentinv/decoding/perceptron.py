"""A chain of dense layers and activations, with its backward pass written out."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from latentinv.linalg.products import LARGE, Constant

Backward: TypeAlias = Callable[[Tensor], Tensor]
"""From a gradient at a map's output to the gradient at its input."""


class Step(NamedTuple):
    """`back` takes the gradient at the output, then the input and the output of `forward`."""

    forward: Callable[[Tensor], Tensor]
    back: Callable[[Tensor, Tensor, Tensor], Tensor]


class Linear(NamedTuple):
    """`weight` is (output, input), or (output,) for a diagonal. Both parts are float64."""

    weight: Tensor
    bias: Tensor

    @property
    def dense(self) -> bool:
        return self.weight.ndim == 2

    def after(self, first: "Linear") -> "Linear":
        """The one map that does `first` and then this."""
        if self.dense:
            weight = self.weight @ first.weight if first.dense else self.weight * first.weight
            return Linear(weight, self.weight @ first.bias + self.bias)
        weight = (self.weight[:, None] if first.dense else self.weight) * first.weight
        return Linear(weight, self.weight * first.bias + self.bias)


Layer: TypeAlias = Linear | Step


def fused(layers: Sequence[Layer]) -> list[Layer]:
    """The same map, with neighbouring linear layers joined unless they form a bottleneck."""
    result: list[Layer] = []
    for layer in layers:
        last = result[-1] if result else None
        if isinstance(layer, Linear) and isinstance(last, Linear):
            apart = layer.weight.numel() + last.weight.numel()
            if not (layer.dense and last.dense) or len(layer.bias) * last.weight.shape[1] <= apart:
                result[-1] = layer.after(last)
                continue
        result.append(layer)
    return result


class Perceptron:
    """Maps (batch, input) to (batch, output). If `approximate`, large layers work in bfloat16."""

    def __init__(self, layers: Sequence[Layer], approximate: bool) -> None:
        self.layers, self._steps = layers, [_step(layer, approximate) for layer in layers]

    def __call__(self, x: Tensor) -> Tensor:
        for step in self._steps:
            x = step.forward(x)
        return x

    def vjp(self, x: Tensor) -> tuple[Tensor, Backward]:
        values = [x]
        for step in self._steps:
            values.append(step.forward(values[-1]))

        def backward(gradient: Tensor) -> Tensor:
            gradient = gradient.to(values[-1].dtype)
            for index in reversed(range(len(self._steps))):
                gradient = self._steps[index].back(gradient, values[index], values[index + 1])
            return gradient

        return values[-1], backward


def _step(layer: Layer, approximate: bool) -> Step:
    if isinstance(layer, Step):
        return layer
    if layer.dense:
        dtype = torch.bfloat16 if approximate and layer.weight.numel() >= LARGE else torch.float32
        there, back = Constant(layer.weight, dtype, layer.bias), Constant(layer.weight.T, dtype)
        return Step(there, lambda g, x, y: back(g).to(x.dtype))
    # Plain numbers leave the type of `x` as it is, and are not rounded to it.
    weight, bias = (float(part[0]) if (part == part[0]).all() else part.float() for part in layer)
    return Step(lambda x: (x * weight).add_(bias), lambda g, x, y: (g * weight).to(x.dtype))
