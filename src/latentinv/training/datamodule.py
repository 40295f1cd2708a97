"""Splitting examples, and serving them in batches."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from latentinv.arrays.outliers import Outliers
from latentinv.arrays.tensors import stream
from latentinv.data.copies import Copies
from latentinv.data.splitting import FEWEST_IMAGES, repeat_number, split
from latentinv.data.streamed import Images, Streamed
from latentinv.errors import InputError
from latentinv.priors.vae import Affine

MOST_VALUES = 5000 * 4096


class _Images(Dataset[Tensor]):
    def __init__(self, images: Images) -> None:
        self.images = images

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> Tensor:
        return self.images[index : index + 1][0]

    def __getitems__(self, index: list[int]) -> Tensor:
        return self.images[torch.tensor(index)]


def _in_units(
    images: Images, units: Affine, clean: Callable[[Tensor], Tensor] | None, index: Tensor
) -> Tensor:
    # This is several times as fast as indexing.
    picked = images.index_select(0, index) if isinstance(images, Tensor) else images[index]
    return units.inverse(clean(picked) if clean else picked).float()


def _as_it_is(batch: Any) -> Tensor:
    return batch


class Examples(LightningDataModule):
    """Three disjoint parts of the images (image, *shape), in the unit that `units` undoes.

    The networks learn from `training`. They are validated on `held_out`, which also fits the
    residual. No network is fitted to `reserve`, so it shows how the prior treats a fresh image.
    Copies and near copies stay in one part, and the reserve keeps one image of each scene.

    The `outliers` are filled in. `as_measured` has the last two parts with their stuck pixels.
    """

    def __init__(
        self,
        images: Images,
        units: Affine,
        batch_size: int,
        seed: int,
        outliers: Outliers | None = None,
    ) -> None:
        super().__init__()
        count = len(images)
        if count < FEWEST_IMAGES:
            raise InputError(f"training needs at least {FEWEST_IMAGES} images, got {count}")
        reserve = min(count // 10, 1000)
        held_out = max(min(count // 5, 1000), min(count // 10, 5000))
        # Both stay in memory.
        affordable = MOST_VALUES // images.shape[1:].numel()
        reserve, held_out = (
            min(reserve, max(affordable // 5, 32)),
            min(held_out, max(affordable, 64)),
        )
        order = torch.randperm(count, generator=stream(seed, "split"))
        copies = Copies.among(images)
        parts = split(copies, order, [held_out, reserve])
        parts[2] = parts[2][repeat_number(copies.scene[parts[2]]) == 0]
        if min(map(len, parts)) < 1 or len(parts[1]) < 2:
            raise InputError(
                f"the {count} images are copies or near copies of so few that none can be set "
                "aside to validate the prior; training needs more independent images"
            )
        read = partial(_in_units, images, units, outliers.removed if outliers else None)
        self.training = Streamed(read, parts[0])
        self.held_out, self.reserve = self.as_measured = read(parts[1]), read(parts[2])
        if outliers:
            read = partial(_in_units, images, units, outliers.without_sporadic)
            self.as_measured = read(parts[1]), read(parts[2])
        self.batch_size, self.seed = batch_size, seed

    def train_dataloader(self) -> DataLoader[Tensor]:
        return self._loader(self.training, self.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader[Tensor]:
        return self._loader(self.held_out, 4 * self.batch_size, shuffle=False)

    def _loader(self, images: Images, size: int, shuffle: bool) -> DataLoader[Tensor]:
        """Devices share each batch, so the recipe does not depend on their number.

        The order depends on the seed and the epoch alone, so resuming does not change it.
        """
        devices, rank = (
            (self.trainer.world_size, self.trainer.global_rank) if self.trainer else (1, 0)
        )
        source, share = _Images(images), max(size // devices, 1)
        order = DistributedSampler[int](source, devices, rank, shuffle, self.seed)
        return DataLoader(
            source, share, sampler=order, collate_fn=_as_it_is, generator=torch.Generator()
        )
