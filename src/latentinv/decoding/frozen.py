"""A copy of any module for inference, with its products made fast."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from latentinv.arrays.tensors import converted
from latentinv.linalg.products import LARGE, Constant


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: "FrozenLinear") -> Tensor:
        ctx.layer = layer
        return layer.there(x).to(x.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.back(gradient).to(gradient.dtype), None


class FrozenLinear(nn.Linear):
    """A linear layer that multiplies in `dtype`, and is differentiable in its input alone."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__(layer.in_features, layer.out_features, device="meta")
        self.weight, self.bias = layer.weight, layer.bias
        self.there = Constant(layer.weight, dtype, layer.bias)
        self.back = Constant(layer.weight.T, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return _Product.apply(x.reshape(-1, self.in_features), self).view(*x.shape[:-1], -1)


class Spatial(nn.Sequential):
    """Layers that work on channels-last images, in whatever type their convolutions give."""


class _Bfloat16Convolution(nn.Module):
    """Wide convolutions run in bfloat16. A narrow one has too few inputs to average errors out."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.layer = layer.to(torch.bfloat16 if layer.in_channels >= 16 else torch.float32)

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x.to(self.layer.weight.dtype))


@torch.no_grad()
def copied(module: nn.Module, device: torch.device) -> nn.Module:
    """A float32 copy of `module` that does not learn."""
    # Weight normalisation caches tensors with a graph, which deepcopy refuses.
    cached = [v for part in module.modules() for v in vars(part).values() if isinstance(v, Tensor)]
    own = copy.deepcopy(module, {id(v): v.detach().clone() for v in cached})
    # A scripted module takes these calls only from a parent.
    return converted(nn.Sequential(own), device, torch.float32).eval().requires_grad_(False)[0]


def frozen(module: nn.Module, device: torch.device, approximate: bool = False) -> nn.Module:
    """A faster `copied` module. If `approximate`, large layers multiply in bfloat16."""
    holder = nn.Sequential(copied(module, device))
    spatial = [part for part in holder.modules() if isinstance(part, Spatial)]
    for network in spatial:
        for parent in list(network.to(memory_format=torch.channels_last).modules()):  # type: ignore[call-overload]
            for name, child in parent.named_children() if approximate else ():
                if isinstance(child, nn.Conv2d):
                    setattr(parent, name, _Bfloat16Convolution(child))
    for parent in list(holder.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Linear and not (child._forward_hooks or child._forward_pre_hooks):
                coarse = approximate and child.weight.numel() >= LARGE
                setattr(
                    parent, name, FrozenLinear(child, torch.bfloat16 if coarse else torch.float32)
                )
    return holder[0]
