"""Operators that observe pixels directly."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from latentinv.errors import InputError
from latentinv.operators.base import LinearOperator
from latentinv.tensors import Array, finite_tensor, image_shape, stream


class Identity(LinearOperator):
    """Every pixel is observed: denoising."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__(shape, shape)

    def measure(self, x: Tensor) -> Tensor:
        return x.clone()

    def back_project(self, y: Tensor) -> Tensor:
        return y.clone()


class Subsampling(LinearOperator):
    """Some pixels are observed, in all channels: inpainting. Returns (batch, channel, kept).

    `mask` (height, width) is non-zero at the kept pixels. Without one, the share `keep` of the
    pixels is drawn at random from `seed`.
    """

    def __init__(
        self, shape: Sequence[int], keep: float = 0.2, mask: Array | None = None, seed: int = 0
    ) -> None:
        channels, height, width = image_shape(shape)
        if mask is None:
            if not 0 < keep <= 1:
                raise InputError(f"keep must be above 0 and at most 1, got {keep}")
            order = torch.randperm(height * width, generator=stream(seed, "mask"))
            mask = (order < round(keep * height * width)).view(height, width)
        mask = finite_tensor(mask, "mask")
        if mask.shape != (height, width):
            raise InputError(f"mask must have shape {(height, width)}, got {tuple(mask.shape)}")
        if not mask.any():
            raise InputError("no pixel is kept: raise keep, or check the mask")
        index = mask.flatten().nonzero()[:, 0]
        super().__init__(shape, (channels, len(index)))
        self.index = nn.Buffer(index)

    def measure(self, x: Tensor) -> Tensor:
        return x.flatten(2)[..., self.index.to(x.device)]

    def back_project(self, y: Tensor) -> Tensor:
        x = y.new_zeros(len(y), *self.shape)
        return x.flatten(2).index_copy(2, self.index.to(y.device), y).view_as(x)

    def picture(self, y: Tensor) -> Tensor:
        return self.adjoint(y).where(self.adjoint(torch.ones_like(y)) > 0, torch.nan)
