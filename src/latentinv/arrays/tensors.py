"""Turning users' arrays, seeds and device names into torch objects."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from latentinv.errors import InputError, require_positive

Array: TypeAlias = Tensor | ArrayLike
Shape: TypeAlias = tuple[int, ...]
"""(channel, height, width), or (channel, depth, height, width) for a volume."""
Module = TypeVar("Module", bound=nn.Module)

SERVING_VOLUMES = (
    "Volumes need model=denoising, with the operators identity, blur, subsampling and "
    "downsampling, their combinations, or one of your own"
)


def as_tensor(values: Array) -> Tensor:
    """A real floating-point tensor. Tensors keep their device and their graph."""
    if not isinstance(values, Tensor):
        array = np.asarray(values)
        values = torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    if values.is_complex():
        raise InputError("got complex values; give real and imaginary parts on a last axis of two")
    return values if values.dtype in (torch.float32, torch.float64) else values.float()


def finite_tensor(values: Array, name: str) -> Tensor:
    """Like `as_tensor`, for constants: detached, and refused if any entry is NaN or infinite."""
    tensor = as_tensor(values).detach()
    if not tensor.isfinite().all():
        raise InputError(f"{name} holds NaN or infinite values")
    return tensor


def is_volume(shape: Sequence[int]) -> bool:
    return len(shape) == 4


def axis_names(dims: int) -> str:
    """Those of the last `dims` spatial axes, for messages."""
    return ", ".join(("depth", "height", "width")[-dims:])


def per_axis(value: float | Sequence[float], dims: int, name: str) -> tuple[float, ...]:
    """A positive number for each of `dims` spatial axes, from one for all or one for each."""
    values = np.ravel(np.asarray(value)).tolist()
    if np.ndim(value) and len(values) != dims:
        hint = "; volumes need dataset.spatial_dims=3" * (len(values) == 3)
        raise InputError(f"{name} must be one number or [{axis_names(dims)}], got {values}{hint}")
    for own in values:
        require_positive(**{name: own})
    return tuple(values * (dims // len(values)))


def grid_shape(shape: Sequence[int]) -> Shape:
    """Check that `shape` is that of an image or of a volume."""
    if len(shape) not in (3, 4) or min(shape) < 1:
        raise InputError(
            "shape must be (channel, height, width) or (channel, depth, height, width), "
            f"got {tuple(shape)}"
        )
    return tuple(map(int, shape))


def image_shape(shape: Sequence[int]) -> tuple[int, int, int]:
    """Check that `shape` is (channel, height, width), for what cannot serve volumes."""
    if is_volume(shape):
        raise InputError(
            f"shape must be (channel, height, width) here, and {tuple(shape)} is a volume's. "
            f"{SERVING_VOLUMES}"
        )
    if len(shape) != 3 or min(shape) < 1:
        raise InputError(f"shape must be (channel, height, width), got {tuple(shape)}")
    return int(shape[0]), int(shape[1]), int(shape[2])


def stream(seed: int, *keys: int | str, device: torch.device | str = "cpu") -> torch.Generator:
    """The random stream named by `keys`. Different keys give independent streams."""
    if seed < 0:
        raise InputError(f"seed must not be negative, got {seed}")
    words = [int.from_bytes(key.encode(), "big") if isinstance(key, str) else key for key in keys]
    state = np.random.SeedSequence(seed, spawn_key=words).generate_state(1, np.uint64)
    return torch.Generator(device).manual_seed(int(state[0]))


def normal(like: Tensor, generator: torch.Generator, *shape: int) -> Tensor:
    """Standard normal draws with the type and device of `like` and, by default, its shape."""
    return like.new_empty(shape or like.shape).normal_(generator=generator)


def uniform(like: Tensor, generator: torch.Generator, *shape: int) -> Tensor:
    """Uniform draws on [0, 1), shaped as in `normal`."""
    return like.new_empty(shape or like.shape).uniform_(generator=generator)


def spread_index(total: int, count: int) -> Tensor:
    """At most `count` evenly spaced indices below `total`."""
    return torch.linspace(0, total - 1, min(count, total), dtype=torch.float64).round().long()


def thinned(z: Tensor, count: int) -> Tensor:
    """At most `count` of (chain, draw, latent), evenly over chains and draws: (count, latent)."""
    flat = z.flatten(0, 1)
    return flat[spread_index(len(flat), count)]


def converted(module: Module, device: torch.device | str, dtype: torch.dtype) -> Module:
    """`module` itself, moved and in float32 or float64. `to` would make complex tensors real."""
    module.to(device)
    return module.double() if dtype == torch.float64 else module.float()


@torch.enable_grad()
def follows_gradient(function: Callable[[Tensor], Tensor], x: Tensor) -> bool:
    """Whether autograd can follow `function`."""
    try:
        return function(x.clone().requires_grad_()).requires_grad
    except RuntimeError as error:
        # NumPy refuses a tensor with a graph. Other errors are for the real call to raise.
        return "numpy" not in str(error).lower()
