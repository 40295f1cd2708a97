"""Data sets that are drawn by a formula."""

from abc import abstractmethod

import torch
from torch import Tensor

from latentinv.arrays.tensors import stream
from latentinv.data.base import DataSet
from latentinv.data.streamed import Images, Streamed
from latentinv.errors import require_positive
from latentinv.limits import DENSE_PIXELS, check_pixels

MOST_IMAGES = 30_000
MOST_BYTES = 2**29


class Generated(DataSet):
    """`count` training images in [0, 1], and 2,000 each for validation and testing.

    Every split has its own fixed random stream. Images of over 8,192 pixels have 256 grey levels,
    are drawn when first asked for, and by default are as many as half a gibibyte holds.
    """

    value_range = (0.0, 1.0)
    name: str
    lots: tuple[int, ...]
    """The shape of the uniform numbers that decide one image."""

    def __init__(self, size: int, count: int | None) -> None:
        require_positive(size=size)
        check_pixels((1, size, size))
        self.size = size
        self.count = min(MOST_IMAGES, MOST_BYTES // size**2) if count is None else count
        require_positive(count=self.count)

    @abstractmethod
    def draw(self, lots: Tensor) -> Tensor:
        """The images (image, 1, size, size) for lots (image, *self.lots)."""

    def images(self, split: str) -> Images:
        count = self.count if split == "train" else 2000
        lots = torch.rand(count, *self.lots, generator=stream(0, self.name, split))
        if self.size**2 <= DENSE_PIXELS:
            return torch.cat(
                [self.draw(part) for part in lots.split(max(2**18 // self.size**2, 1))]
            )
        label = f"{self.name} {self.size} {split} {count}"
        return Streamed(_OnDemand(self, lots), torch.arange(count), label)


class _OnDemand:
    def __init__(self, source: Generated, lots: Tensor) -> None:
        self.source, self.lots = source, lots
        self.store = torch.empty(len(lots), 1, source.size, source.size, dtype=torch.uint8)
        self.drawn = torch.zeros(len(lots), dtype=torch.bool)

    def __call__(self, index: Tensor) -> Tensor:
        if len(missing := index[~self.drawn[index]]):
            for part in missing.split(max(2**14 // self.source.size**2, 1)):
                self.store[part] = (255 * self.source.draw(self.lots[part])).round().byte()
        self.drawn[index] = True
        return self.store[index] / 255
