"""Averaging over blocks of pixels."""

from collections.abc import Sequence

from torch import Tensor, nn

from latentinv.arrays.tensors import image_shape
from latentinv.errors import require_positive
from latentinv.operators.base import LinearOperator


class Downsampling(LinearOperator):
    """The mean of each `factor` x `factor` block. Blocks at the far edges may be smaller."""

    def __init__(self, shape: Sequence[int], factor: int = 2) -> None:
        require_positive(factor=factor)
        channels, *sides = image_shape(shape)
        super().__init__(shape, (channels, *(-(-side // factor) for side in sides)))
        self.factor = factor

    def measure(self, x: Tensor) -> Tensor:
        block = [min(self.factor, side) for side in self.shape[1:]]
        return nn.functional.avg_pool2d(x, block, ceil_mode=True)
