"""Products with constant matrices, which are most of a sampler's work."""

import copy
from typing import Any

import torch
from torch import Tensor, nn


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, without a gradient.

    On AMD processors oneDNN runs this at over twice the rate of torch's default BLAS.
    """
    if x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")
    return nn.functional.linear(x, weight, bias)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: "FrozenLinear") -> Tensor:
        ctx.layer = layer
        return product(x, layer.weight, layer.bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return product(gradient, ctx.layer.transposed), None


class FrozenLinear(nn.Module):
    """A linear layer that is differentiable in its input alone."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self.in_features, self.out_features = layer.in_features, layer.out_features
        self.transposed = nn.Buffer(layer.weight.T.contiguous())

    def forward(self, x: Tensor) -> Tensor:
        return _Product.apply(x, self)


def frozen(module: nn.Module, device: torch.device) -> nn.Module:
    """A float32 copy of `module` for inference. The original is left as it is."""
    holder = nn.Sequential(copy.deepcopy(module)).to(device, torch.float32)
    holder.eval().requires_grad_(False)
    for parent in list(holder.modules()):
        for name, child in parent.named_children():
            hooked = child._forward_hooks or child._forward_pre_hooks
            if type(child) is nn.Linear and not hooked:
                setattr(parent, name, FrozenLinear(child))
    return holder[0]
