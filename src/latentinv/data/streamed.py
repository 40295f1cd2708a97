"""Images that are read as they are asked for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor

from latentinv.arrays.outliers import Outliers
from latentinv.arrays.tensors import spread_index

CHUNK_VALUES = 2**23


@dataclass(frozen=True)
class Streamed:
    """The images at `index` among those that `take` reads. Indexing gives a tensor.

    A `label` stands for the content of generated images, which are known to be in their range.
    """

    take: Callable[[Tensor], Tensor]
    index: Tensor
    label: str = ""

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, which: slice | Tensor) -> Tensor:
        return self.take(self.index[which])

    @property
    def shape(self) -> torch.Size:
        return torch.Size([len(self), *self[:1].shape[1:]])


Images: TypeAlias = Tensor | Streamed


def label_of(images: Images) -> str:
    return images.label if isinstance(images, Streamed) else ""


def _chunk_size(images: Images) -> int:
    return max(CHUNK_VALUES // images.shape[1:].numel(), 1)


def chunks(images: Images) -> Iterator[Tensor]:
    """All the images, a few at a time."""
    size = _chunk_size(images)
    return (images[start : start + size] for start in range(0, len(images), size))


def sample_of(images: Images, most: int = CHUNK_VALUES) -> Tensor:
    """Evenly spaced images: as many as one chunk holds, and at `most` so many."""
    return images[spread_index(len(images), min(_chunk_size(images), most))]


def outliers_in(images: Images) -> Outliers | None:
    """The stuck pixels and sporadic outliers of the images, if they have any."""
    if label_of(images):
        return None
    found = Outliers.of(sample_of(images, 2048))
    present = found.stuck.any() or any(found.sporadic(chunk).any() for chunk in chunks(images))
    return found if present else None
