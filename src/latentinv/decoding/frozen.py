"""A copy of any module with constant weights and faster layers, for autograd to differentiate."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from latentinv.arrays.tensors import converted
from latentinv.decoding.perceptron import dense_products

# A convolution with fewer input channels sums too few terms for bfloat16's errors to average out.
FEWEST_BFLOAT16_CHANNELS = 16
_HOOK_ATTRIBUTES = ("_forward_hooks", "_forward_pre_hooks")


class _Product(torch.autograd.Function):
    """Lets autograd through a product with packed weights, which it cannot follow by itself."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: "FrozenLinear") -> Tensor:
        ctx.layer = layer
        return layer.affine(x).to(x.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.transposed(gradient).to(gradient.dtype), None


class FrozenLinear(nn.Linear):
    """A linear layer with packed weights, which is differentiable in its input alone."""

    def __init__(self, layer: nn.Linear, approximate: bool) -> None:
        super().__init__(layer.in_features, layer.out_features, device="meta")
        self.weight, self.bias = layer.weight, layer.bias
        self.affine, self.transposed = dense_products(layer.weight, layer.bias, approximate)

    def forward(self, x: Tensor) -> Tensor:
        return _Product.apply(x.reshape(-1, self.in_features), self).view(*x.shape[:-1], -1)


class Spatial(nn.Sequential):
    """Marks convolutional layers that `frozen` may speed up.

    They must accept images in the channels-last memory format, in float32 or in bfloat16.
    """


class _Bfloat16Convolution(nn.Module):
    """A convolution that runs in bfloat16 if it has enough input channels."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        wide = layer.in_channels >= FEWEST_BFLOAT16_CHANNELS
        self.layer = layer.to(torch.bfloat16 if wide else torch.float32)

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x.to(self.layer.weight.dtype))


@torch.no_grad()
def copied(module: nn.Module, device: torch.device) -> nn.Module:
    """A float32 copy of `module` on `device`, in evaluation mode and with constant weights."""
    # Weight normalisation caches tensors with a graph, which deepcopy refuses.
    cached = [v for part in module.modules() for v in vars(part).values() if isinstance(v, Tensor)]
    own = copy.deepcopy(module, {id(v): v.detach().clone() for v in cached})
    # A scripted module takes these calls only from a parent.
    return converted(nn.Sequential(own), device, torch.float32).eval().requires_grad_(False)[0]


def frozen(module: nn.Module, device: torch.device, approximate: bool = False) -> nn.Module:
    """A faster `copied` module. If `approximate`, large layers multiply in bfloat16."""
    # Layers are replaced through their parent, so `module` needs one too.
    holder = nn.Sequential(copied(module, device))
    spatial = [part for part in holder.modules() if isinstance(part, Spatial)]
    for network in spatial:
        for parent in list(network.to(memory_format=torch.channels_last).modules()):  # type: ignore[call-overload]
            for name, child in parent.named_children() if approximate else ():
                if isinstance(child, nn.Conv2d):
                    setattr(parent, name, _Bfloat16Convolution(child))
    for parent in list(holder.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Linear and not _may_have_hooks(child):
                setattr(parent, name, FrozenLinear(child, approximate))
    return holder[0]


def _may_have_hooks(layer: nn.Module) -> bool:
    """Replacing a layer would drop its hooks, with which weight normalisation sets the weights.

    torch lists hooks only in private attributes. If these are missing, the layer may have some.
    """
    return any(getattr(layer, name, True) for name in _HOOK_ATTRIBUTES)
