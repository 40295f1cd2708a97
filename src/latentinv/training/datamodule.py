"""Splitting examples, and serving them in batches."""

from typing import Any

import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from latentinv.errors import InputError
from latentinv.tensors import stream

FEWEST_IMAGES = 20


class _Images(Dataset[Tensor]):
    def __init__(self, images: Tensor) -> None:
        self.images = images

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> Tensor:
        return self.images[index]

    def __getitems__(self, index: list[int]) -> Tensor:
        return self.images[torch.tensor(index)]


def _as_it_is(batch: Any) -> Tensor:
    return batch


class Examples(LightningDataModule):
    """Three disjoint parts of the images (image, *shape).

    The networks learn from `training`. They are validated on `held_out`, which also fits the
    residual. No network is fitted to `reserve`, so it shows how the prior treats a fresh image.
    """

    def __init__(self, images: Tensor, batch_size: int, seed: int) -> None:
        super().__init__()
        count = len(images)
        if count < FEWEST_IMAGES:
            raise InputError(f"training needs at least {FEWEST_IMAGES} images, got {count}")
        reserve = min(count // 10, 1000)
        held_out = max(min(count // 5, 1000), min(count // 10, 5000))
        order = torch.randperm(count, generator=stream(seed, "split"))
        parts = order.split([count - held_out - reserve, held_out, reserve])
        self.training, self.held_out, self.reserve = (images[part] for part in parts)
        self.batch_size = batch_size

    def train_dataloader(self) -> DataLoader[Tensor]:
        images = _Images(self.training)
        return DataLoader(images, self.batch_size, shuffle=True, collate_fn=_as_it_is)

    def val_dataloader(self) -> DataLoader[Tensor]:
        return DataLoader(_Images(self.held_out), 4 * self.batch_size, collate_fn=_as_it_is)
