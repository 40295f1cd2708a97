"""Averaging over blocks of pixels."""

from collections.abc import Sequence

from torch import Tensor, nn

from latentinv.arrays.tensors import grid_shape, is_volume, per_axis
from latentinv.errors import InputError
from latentinv.operators.base import LinearOperator


class Downsampling(LinearOperator):
    """The mean of each `factor` x `factor` block. Blocks at the far edges may be smaller.

    A volume's blocks are cubes. `factor` may also be a list, with one for each spatial axis.
    """

    def __init__(self, shape: Sequence[int], factor: int | Sequence[int] = 2) -> None:
        channels, *sides = grid_shape(shape)
        factors = per_axis(factor, len(sides), "factor")
        if any(own % 1 for own in factors):
            raise InputError(f"factor must be whole numbers, got {factor}")
        block = [min(int(own), side) for own, side in zip(factors, sides, strict=True)]
        counts = (-(-side // own) for own, side in zip(block, sides, strict=True))
        super().__init__(shape, (channels, *counts))
        self.factor, self._block = factor, block

    def measure(self, x: Tensor) -> Tensor:
        pool = nn.functional.avg_pool3d if is_volume(self.shape) else nn.functional.avg_pool2d
        return pool(x, self._block, ceil_mode=True)
