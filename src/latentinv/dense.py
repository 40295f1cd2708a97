"""Products with constant matrices, which are most of a sampler's work."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

LARGE = 2**16


def fast_bfloat16(device: torch.device) -> bool:
    """Whether the device has bfloat16 products in hardware."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


@contextmanager
def full_float32() -> Iterator[None]:
    """Keep CUDA from rounding float32 to TF32, which would bias slopes and the Metropolis test."""
    if not torch.cuda.is_available():
        yield
        return
    switches: list[Any] = [torch.backends.cudnn, torch.backends.cuda.matmul]
    before = [switch.allow_tf32 for switch in switches]
    try:
        for switch in switches:
            switch.allow_tf32 = False
        yield
    finally:
        for switch, allowed in zip(switches, before, strict=True):
            switch.allow_tf32 = allowed


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias` in the precision of `weight`, without a gradient.

    On AMD processors oneDNN runs float32 at over twice the rate of torch's default BLAS. It keeps
    a kernel for every shape that it sees, so this is not for shapes that change all the time.
    """
    cast = x.to(weight.dtype)
    if x.is_cpu and weight.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        result = torch.ops.mkldnn._linear_pointwise(cast.contiguous(), weight, bias, "none", [], "")
    else:
        result = nn.functional.linear(cast, weight, bias)
    return result.to(x.dtype)


def square_root(covariance: Tensor) -> Tensor:
    """R with R R' = `covariance`, which may be singular."""
    factor, failed = torch.linalg.cholesky_ex(covariance)
    if not failed:
        return factor
    values, vectors = torch.linalg.eigh(covariance)
    return vectors * values.clamp_min(0).sqrt()


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: "FrozenLinear") -> Tensor:
        ctx.layer = layer
        return product(x, layer.matrix, layer.shift)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return product(gradient, ctx.layer.transposed), None


class FrozenLinear(nn.Linear):
    """A linear layer that multiplies in `dtype`, and is differentiable in its input alone."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__(layer.in_features, layer.out_features, device="meta")
        self.weight, self.bias = layer.weight, layer.bias
        self.matrix = layer.weight.to(dtype).contiguous()
        self.transposed = self.matrix.T.contiguous()
        self.shift = None if layer.bias is None else layer.bias.to(dtype)

    def forward(self, x: Tensor) -> Tensor:
        return _Product.apply(x.reshape(-1, self.in_features), self).view(*x.shape[:-1], -1)


class Spatial(nn.Sequential):
    """Layers that work on channels-last images, in whatever type their convolutions give."""


class _RoughConvolution(nn.Module):
    """Wide convolutions run in bfloat16. A narrow one has too few inputs to average errors out."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.layer = layer.to(torch.bfloat16 if layer.in_channels >= 16 else torch.float32)

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x.to(self.layer.weight.dtype))


def frozen(module: nn.Module, device: torch.device, rough: bool = False) -> nn.Module:
    """A float32 copy of `module` for inference. If `rough`, large layers multiply in bfloat16."""
    # Weight normalisation caches tensors with a graph, which deepcopy refuses.
    cached = [v for part in module.modules() for v in vars(part).values() if isinstance(v, Tensor)]
    holder = nn.Sequential(copy.deepcopy(module, {id(v): v.detach().clone() for v in cached})).to(
        device, torch.float32
    )
    holder.eval().requires_grad_(False)
    spatial = [part for part in holder.modules() if isinstance(part, Spatial)]
    for network in spatial:
        for parent in list(network.to(memory_format=torch.channels_last).modules()):  # type: ignore[call-overload]
            for name, child in parent.named_children() if rough else ():
                if isinstance(child, nn.Conv2d):
                    setattr(parent, name, _RoughConvolution(child))
    for parent in list(holder.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Linear and not (child._forward_hooks or child._forward_pre_hooks):
                coarse = rough and child.weight.numel() >= LARGE
                setattr(
                    parent, name, FrozenLinear(child, torch.bfloat16 if coarse else torch.float32)
                )
    return holder[0]


class Decoder:
    """A frozen map from (..., latent) to (..., pixel), with a `rough` twin where that is faster."""

    def __init__(self, module: nn.Module, device: torch.device, rough: bool = False) -> None:
        self.module = frozen(module, device, rough)
        self._source = module if not rough and fast_bfloat16(device) else None
        self._device = device

    @cached_property
    def rough(self) -> "Decoder | None":
        return None if self._source is None else Decoder(self._source, self._device, rough=True)

    def __call__(self, z: Tensor) -> Tensor:
        return self.module(z.reshape(-1, z.shape[-1])).reshape(*z.shape[:-1], -1)
