"""A multilayer perceptron: a chain of affine layers and activations, run without autograd.

The weights are constants, so the backward pass is only the vector-Jacobian product with respect to
the input: that of each layer, from the last to the first.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from latentinv.linalg.products import LARGE, Constant

Backward: TypeAlias = Callable[[Tensor], Tensor]
"""A vector-Jacobian product: from a gradient at a map's output to the gradient at its input."""


class Step(NamedTuple):
    """A layer that is ready to run: y = forward(x), and vjp(gradient at y, x, y) is that at x."""

    forward: Callable[[Tensor], Tensor]
    vjp: Callable[[Tensor, Tensor, Tensor], Tensor]


class Linear(NamedTuple):
    """An affine layer. `weight` is (output, input), or (output,) for a diagonal matrix.

    Both parts are float64, so that composing layers adds no rounding that float32 would show.
    """

    weight: Tensor
    bias: Tensor

    @property
    def dense(self) -> bool:
        return self.weight.ndim == 2

    def after(self, first: "Linear") -> "Linear":
        """The composition: the one layer that applies `first` and then this one."""
        if self.dense:
            weight = self.weight @ first.weight if first.dense else self.weight * first.weight
            return Linear(weight, self.weight @ first.bias + self.bias)
        weight = (self.weight[:, None] if first.dense else self.weight) * first.weight
        return Linear(weight, self.weight * first.bias + self.bias)


Layer: TypeAlias = Linear | Step


def fused(layers: Sequence[Layer]) -> list[Layer]:
    """The same map, with neighbouring affine layers composed into one.

    Two matrices that form a bottleneck stay apart, since their product would have more entries.
    """
    result: list[Layer] = []
    for layer in layers:
        last = result[-1] if result else None
        if isinstance(layer, Linear) and isinstance(last, Linear):
            entries = layer.weight.numel() + last.weight.numel()
            both_dense = layer.dense and last.dense
            if not (both_dense and len(layer.bias) * last.weight.shape[1] > entries):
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
        """The output, and the vector-Jacobian product at `x`."""
        values = [x]
        for step in self._steps:
            values.append(step.forward(values[-1]))

        def backward(gradient: Tensor) -> Tensor:
            gradient = gradient.to(values[-1].dtype)
            for index in reversed(range(len(self._steps))):
                gradient = self._steps[index].vjp(gradient, values[index], values[index + 1])
            return gradient

        return values[-1], backward


def dense_products(
    weight: Tensor, bias: Tensor | None, approximate: bool
) -> tuple[Constant, Constant]:
    """A dense layer and its transpose, in bfloat16 if it is large and may be `approximate`."""
    dtype = torch.bfloat16 if approximate and weight.numel() >= LARGE else torch.float32
    return Constant(weight, dtype, bias), Constant(weight.T, dtype)


def _step(layer: Layer, approximate: bool) -> Step:
    if isinstance(layer, Step):
        return layer
    if layer.dense:
        affine, transposed = dense_products(layer.weight, layer.bias, approximate)
        return Step(affine, lambda g, x, y: transposed(g).to(x.dtype))
    # A part with equal entries becomes a Python number, which leaves a bfloat16 `x` in its type
    # without being rounded to that type itself.
    weight, bias = (float(part[0]) if (part == part[0]).all() else part.float() for part in layer)
    return Step(lambda x: (x * weight).add_(bias), lambda g, x, y: (g * weight).to(x.dtype))
