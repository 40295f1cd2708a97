"""The activations that tracing recognises, each with its vector-Jacobian product.

The products call the kernels that autograd itself uses, which take one pass over the values. torch
does not document these, so tracing checks each with `matches_autograd` before it relies on it.
"""

from collections.abc import Callable

import torch
from torch import nn

from latentinv.decoding.perceptron import Step

aten = torch.ops.aten
ACTIVATIONS: dict[str, Callable[..., Step]] = {
    "silu": lambda inplace=False: Step(
        nn.functional.silu, lambda g, x, y: aten.silu_backward.default(g, x)
    ),
    "relu": lambda inplace=False: Step(
        torch.relu, lambda g, x, y: aten.threshold_backward.default(g, y, 0)
    ),
    "leaky_relu": lambda negative_slope=0.01, inplace=False: Step(
        lambda x: nn.functional.leaky_relu(x, negative_slope),
        lambda g, x, y: aten.leaky_relu_backward.default(g, x, negative_slope, False),
    ),
    "elu": lambda alpha=1.0, inplace=False: Step(
        lambda x: nn.functional.elu(x, alpha),
        lambda g, x, y: aten.elu_backward.default(g, alpha, 1, 1, False, x),
    ),
    "gelu": lambda approximate="none": Step(
        lambda x: nn.functional.gelu(x, approximate=approximate),
        lambda g, x, y: aten.gelu_backward.default(g, x, approximate=approximate),
    ),
    "softplus": lambda beta=1.0, threshold=20.0: Step(
        lambda x: nn.functional.softplus(x, beta, threshold),
        lambda g, x, y: aten.softplus_backward.default(g, x, beta, threshold),
    ),
    "sigmoid": lambda: Step(torch.sigmoid, lambda g, x, y: aten.sigmoid_backward.default(g, y)),
    "tanh": lambda: Step(torch.tanh, lambda g, x, y: aten.tanh_backward.default(g, y)),
    "log": lambda: Step(torch.log, lambda g, x, y: g / x),
}
"""By the name of torch's function. An entry takes that function's arguments after the input, under
torch's names for them. In each product, y is the activation of x, and g the gradient at y."""


@torch.inference_mode(False)
@torch.enable_grad()
def matches_autograd(activation: Step) -> bool:
    """Whether the activation's vector-Jacobian product runs, and gives what autograd gives."""
    # An even number of points leaves out zero, where some activations have no derivative.
    x = torch.linspace(-3, 3, 8, dtype=torch.float32, device="cpu", requires_grad=True)
    y, gradient = activation.forward(x), x.detach() + 4
    # A gradient that is passed as an argument would make torch import SymPy, which takes a second.
    (expected,) = torch.autograd.grad(y @ gradient, x)
    try:
        return torch.allclose(activation.vjp(gradient, x.detach(), y.detach()), expected)
    except (AttributeError, TypeError, RuntimeError):
        return False
