"""Recognising a multilayer perceptron in any module, by tracing the torch functions that it calls.

One forward pass runs under a `TorchFunctionMode`, which sees every call. The module is a perceptron
if each call that depends on the latent takes the result of the last such call, and is an affine
map, a known activation or a change of shape.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from latentinv.decoding.activations import ACTIVATIONS, matches_autograd
from latentinv.decoding.perceptron import Layer, Linear, Perceptron, fused

# Functions by name, without the underscores of their in-place and operator forms. With constants
# for their other arguments, the first ones scale and shift each value.
ELEMENTWISE_AFFINE = {"add", "sub", "rsub", "mul", "div", "neg", "batch_norm"}
RESHAPES = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "contiguous"}
# That is, in float32 and in evaluation mode.
IDENTITIES = {"to", "float", "clone", "dropout"}
# These tell about a tensor, but not about its values. `get` reads an attribute such as `shape`.
METADATA = {"size", "dim", "len", "get", "numel"}
# An affine function's slope is its difference quotient over this step. The step is so long that
# the rounding of the function's shift does not show in the slope.
SLOPE_STEP = 2**30
# How far the traced layers may be from the module, as a share of its output's spread over latents.
# Fusing layers changes the rounding by less, and a wrong trace is off by far more.
TOLERANCE = 1e-4


class _Tracer(TorchFunctionMode):
    """Records the `layers` that the latents `z` pass through: None, if they are no perceptron.

    `values` has `z` and every result that depends on it, in order.
    """

    def __init__(self, z: Tensor) -> None:
        super().__init__()
        self.values, self.batch = [z], len(z)
        self.layers: list[Layer] | None = []

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        inputs = [arg for arg in (*args, *kwargs.values()) if any(arg is v for v in self.values)]
        name = getattr(func, "__name__", "").strip("_")
        reads_metadata = name in METADATA and not isinstance(result, Tensor)
        if self.layers is not None and inputs and not reads_metadata:
            # A skip connection or a gate has two such inputs, or an earlier one.
            continues_chain = len(inputs) == 1 and args and args[0] is self.values[-1]
            keeps_batch = isinstance(result, Tensor) and result.shape[:1] == (self.batch,)
            is_layer = continues_chain and keeps_batch
            found = _as_layers(name, func, args, kwargs, result) if is_layer else None
            self.layers = None if found is None else self.layers + found
            self.values.append(result)
        return result


def _as_layers(
    name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Tensor
) -> list[Layer] | None:
    """The layers, one or none, that do what this call did. None if it is of no known kind."""
    x, *constants = args

    def at(value: float) -> Tensor:
        """The call's output (output,) for an input that has this value throughout."""
        return func(torch.full_like(x, value), *constants, **kwargs)[0].double().flatten()

    if result.dtype != x.dtype:
        return None
    if name in RESHAPES | IDENTITIES:
        return []
    if name in ACTIVATIONS and "out" not in kwargs:
        activation = ACTIVATIONS[name](*constants, **kwargs)
        return [activation] if matches_autograd(activation) else None
    if name == "linear" and x.ndim == result.ndim == 2 and constants:
        return [Linear(constants[0].double(), at(0))]
    if name in ELEMENTWISE_AFFINE and result.shape == x.shape:
        shift = at(0)
        return [Linear((at(SLOPE_STEP) - shift) / SLOPE_STEP, shift)]
    return None


@torch.no_grad()
def traced_layers(module: nn.Module, z: Tensor) -> list[Layer] | None:
    """The layers of a frozen `module`, or None if it is not a perceptron.

    They are traced on two of the latents `z` (batch, latent), and must then give the module's
    output for all of them.
    """
    with _Tracer(z[:2].clone()) as tracer:
        output = module(tracer.values[0])
    if tracer.layers is None or output is not tracer.values[-1]:
        return None
    layers, expected = fused(tracer.layers), module(z.clone()).reshape(len(z), -1)
    error = (Perceptron(layers, approximate=False)(z) - expected).abs().max()
    return layers if error <= TOLERANCE * expected.std(0).max() else None
