"""Recognising a perceptron in any module, from the functions that it calls."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from latentinv.decoding.perceptron import Layer, Linear, Perceptron, Step, fused

_aten = torch.ops.aten
# From the arguments after the input, under torch's names for them.
BENDS: dict[str, Callable[..., Step]] = {
    "silu": lambda inplace=False: Step(
        nn.functional.silu, lambda g, x, y: _aten.silu_backward.default(g, x)
    ),
    "relu": lambda inplace=False: Step(
        torch.relu, lambda g, x, y: _aten.threshold_backward.default(g, y, 0)
    ),
    "leaky_relu": lambda negative_slope=0.01, inplace=False: Step(
        lambda x: nn.functional.leaky_relu(x, negative_slope),
        lambda g, x, y: _aten.leaky_relu_backward.default(g, x, negative_slope, False),
    ),
    "elu": lambda alpha=1.0, inplace=False: Step(
        lambda x: nn.functional.elu(x, alpha),
        lambda g, x, y: _aten.elu_backward.default(g, alpha, 1, 1, False, x),
    ),
    "gelu": lambda approximate="none": Step(
        lambda x: nn.functional.gelu(x, approximate=approximate),
        lambda g, x, y: _aten.gelu_backward.default(g, x, approximate=approximate),
    ),
    "softplus": lambda beta=1.0, threshold=20.0: Step(
        lambda x: nn.functional.softplus(x, beta, threshold),
        lambda g, x, y: _aten.softplus_backward.default(g, x, beta, threshold),
    ),
    "sigmoid": lambda: Step(torch.sigmoid, lambda g, x, y: _aten.sigmoid_backward.default(g, y)),
    "tanh": lambda: Step(torch.tanh, lambda g, x, y: _aten.tanh_backward.default(g, y)),
    "log": lambda: Step(torch.log, lambda g, x, y: g / x),
}
SCALINGS = {"add", "sub", "rsub", "mul", "div", "neg", "batch_norm"}
RESHAPINGS = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "contiguous"}
UNCHANGING = {"to", "float", "clone", "dropout"}
QUESTIONS = {"size", "dim", "len", "get", "numel"}


class _Reader(TorchFunctionMode):
    """Follows one tensor through a forward pass. `layers` is None once it does anything else."""

    def __init__(self, z: Tensor) -> None:
        super().__init__()
        self.flow, self.batch = [z], len(z)
        self.layers: list[Layer] | None = []

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        used = [arg for arg in (*args, *kwargs.values()) if any(arg is own for own in self.flow)]
        name = getattr(func, "__name__", "").strip("_")
        asks = name in QUESTIONS and not isinstance(result, Tensor)
        if self.layers is not None and used and not asks:
            chained = len(used) == 1 and args and args[0] is self.flow[-1]
            chained = chained and isinstance(result, Tensor) and result.shape[:1] == (self.batch,)
            found = _layers(name, func, args, kwargs, result) if chained else None
            self.layers = None if found is None else self.layers + found
            self.flow.append(result)
        return result


def _layers(
    name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any], result: Tensor
) -> list[Layer] | None:
    x, *rest = args
    if result.dtype != x.dtype:
        return None
    if name in RESHAPINGS | UNCHANGING:
        return []
    if name in BENDS and "out" not in kwargs:
        return [BENDS[name](*rest, **kwargs)]
    if name == "linear" and x.ndim == result.ndim == 2 and rest:
        return [Linear(rest[0].double(), func(x[:1] * 0, *rest, **kwargs)[0].double())]
    if name in SCALINGS and result.shape == x.shape:
        # A long lever keeps the shift's rounding out of the slope.
        shift, far = (func(torch.full_like(x, at), *rest, **kwargs)[0] for at in (0, 2**30))
        return [Linear((far.double() - shift).flatten() / 2**30, shift.double().flatten())]
    return None


@torch.no_grad()
def read(module: nn.Module, z: Tensor) -> list[Layer] | None:
    """The layers of a frozen `module`, if they are a plain chain that gives its output at `z`.

    Latents are (batch, latent), and the layers are read from other rows than they are tried on.
    """
    with _Reader(z[:2].clone()) as reader:
        last = module(reader.flow[0])
    if reader.layers is None or last is not reader.flow[-1]:
        return None
    layers, wanted = fused(reader.layers), module(z.clone()).reshape(len(z), -1)
    error = (Perceptron(layers, approximate=False)(z) - wanted).abs().max()
    return layers if error <= 1e-4 * wanted.std(0).max() else None
