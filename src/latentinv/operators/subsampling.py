"""Operators that observe pixels directly."""

from collections.abc import Sequence

from torch import Tensor

from latentinv.arrays.tensors import Array, grid_shape, stream
from latentinv.limits import check_operator
from latentinv.operators.base import LinearOperator
from latentinv.operators.selection import Selection, random_mask


class Identity(LinearOperator):
    """Every pixel is observed: denoising."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__(shape, shape)

    def measure(self, x: Tensor) -> Tensor:
        return x.clone()

    def back_project(self, y: Tensor) -> Tensor:
        return y.clone()


class Subsampling(Selection):
    """Some pixels are observed, in all channels: inpainting. Returns (batch, channel, kept).

    `mask` (height, width), or one for each observation, is non-zero at the kept pixels. Without
    one, the share `keep` of the pixels is drawn at random from `seed`. A volume's mask is (depth,
    height, width).
    """

    mask_names: Sequence[str] = ()
    """The names of the masks, if they were read from files."""

    def __init__(
        self, shape: Sequence[int], keep: float = 0.2, mask: Array | None = None, seed: int = 0
    ) -> None:
        check_operator(shape)
        if mask is None:
            mask = random_mask(grid_shape(shape)[1:], keep, stream(seed, "mask"))
        super().__init__(Identity(shape), mask)
