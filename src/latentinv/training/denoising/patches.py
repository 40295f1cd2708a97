"""Splitting examples of any sizes, and serving random patches of them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from latentinv.arrays.tensors import is_volume, spread_index, stream
from latentinv.data.copies import Copies
from latentinv.data.mixed import central_crops
from latentinv.data.splitting import FEWEST_IMAGES, repeat_number, split
from latentinv.errors import InputError
from latentinv.priors.denoising.decoder import plane_axes
from latentinv.training.augmentation import turned
from latentinv.training.settings import Settings

# A patch is 48 x 48, or as many values of a signal in a row as the network can relate.
PATCH, SIGNAL_PATCH = 48, 512
MOST_HELD_OUT = 16
# Held-out images keep at most this many pixels along each axis, around their centre.
HELD_OUT_SIDE, HELD_OUT_LENGTH = 128, 4096
# The same for volumes, and how many of their planes validate the network.
HELD_OUT_VOLUME_SIDE, HELD_OUT_PLANES = 64, 48
# A volume has many planes, so fewer volumes than images are enough.
FEWEST_VOLUMES = 10


class Patches(LightningDataModule):
    """Three disjoint parts of `images`, each of which is (channel, height, width).

    The network learns from patches of `training`. `held_out` (image, *shape) validates it and
    scales its variance. Nothing is fitted to `reserve`. Copies and near copies stay in one part.

    The images may be volumes. Then the patches and `held_out` are planes, and `reserve` is volumes.
    """

    def __init__(self, images: Sequence[Tensor], settings: Settings) -> None:
        super().__init__()
        self.signal, self.settings = all(own.shape[-2] == 1 for own in images), settings
        volumes = is_volume(images[0].shape)
        images = _enough(list(images), FEWEST_VOLUMES if volumes else FEWEST_IMAGES)
        side = HELD_OUT_LENGTH if self.signal else HELD_OUT_SIDE
        crops = central_crops(images, HELD_OUT_VOLUME_SIDE if volumes else side)
        count = min(max(len(images) // 20, 2), MOST_HELD_OUT)
        copies = Copies.among(crops.mean(2) if volumes else crops)
        order = torch.randperm(len(images), generator=stream(settings.seed, "split"))
        training, held_out, reserve = split(copies, order, [count, count])
        reserve = reserve[repeat_number(copies.scene[reserve]) == 0]
        if not (len(training) and len(held_out) and len(reserve)):
            raise InputError(
                f"the {len(images)} images are copies or near copies of so few that none can be "
                "set aside to validate the prior; training needs more independent images"
            )
        self.training = [images[index] for index in training.tolist()]
        self.held_out, self.reserve = crops[held_out[:MOST_HELD_OUT]], crops[reserve]
        self.patch = self._patch_in(crops.shape[-2:])
        self.sections: dict[int, tuple[int, int]] = {}
        """For volumes, the size of the patches in the planes across each axis."""
        if volumes:
            planes = self.held_out.transpose(1, 2).flatten(0, 1)
            self.held_out = planes[spread_index(len(planes), HELD_OUT_PLANES)]
            for axis in plane_axes(crops.shape):
                self.sections[axis] = self._patch_in(crops.select(axis, 0).shape[-2:])

    def _patch_in(self, sides: Sequence[int]) -> tuple[int, int]:
        height, width = (min(own, SIGNAL_PATCH if self.signal else PATCH) for own in sides)
        square = self.settings.rotations and not self.signal
        return (min(height, width),) * 2 if square else (height, width)

    def train_dataloader(self) -> DataLoader[Tensor]:
        """Devices share each batch, so the recipe does not depend on their number."""
        share = max(self.settings.batch_size // (self.trainer.world_size if self.trainer else 1), 1)
        return DataLoader(_Batches(self, share), batch_size=None, generator=torch.Generator())

    def val_dataloader(self) -> DataLoader[Tensor]:
        batches: Any = self.held_out.split(4)
        return DataLoader(batches, batch_size=None, generator=torch.Generator())


class _Batches(IterableDataset[Tensor]):
    """Endless batches of `size` patches, from torch's own random stream, which each epoch seeds."""

    def __init__(self, data: Patches, size: int) -> None:
        self.images, self.patch, self.size = data.training, data.patch, size
        self.sections = list(data.sections.items())
        self.flips, self.rotations = (
            data.settings.flips,
            data.settings.rotations and not data.signal,
        )
        self.areas = torch.tensor([own[0].numel() for own in self.images]).double().cumsum(0)

    def __iter__(self) -> Iterator[Tensor]:
        axis, (height, width) = None, self.patch
        while True:
            if self.sections:
                axis, (height, width) = self.sections[int(torch.randint(len(self.sections), ()))]
            lots = torch.rand(3, self.size, dtype=torch.float64)
            # Every pixel is about as likely as any other, whatever the size of its image.
            picked = torch.searchsorted(self.areas, lots[0] * self.areas[-1]).tolist()
            patches = []
            for index, down, right in zip(picked, *lots[1:].tolist(), strict=True):
                image = self.images[index]
                if axis is not None:
                    image = image.select(axis, int(torch.randint(image.shape[axis], ())))
                top = int(down * (image.shape[1] - height + 1))
                left = int(right * (image.shape[2] - width + 1))
                patches.append(image[:, top : top + height, left : left + width])
            yield turned(torch.stack(patches), self.flips, self.rotations)


def _enough(images: list[Tensor], fewest: int) -> list[Tensor]:
    """The images, with the largest halved again and again if they are too few to set any aside."""
    count = len(images)
    while len(images) < fewest:
        largest = images.pop(max(range(len(images)), key=lambda index: images[index].numel()))
        if max(largest.shape[1:]) < PATCH:
            raise InputError(
                f"training needs at least {fewest} images, or as many pieces of about "
                f"{PATCH // 2} pixels a side, and the {count} images are too few and too small"
            )
        images += largest.tensor_split(2, max(range(largest.ndim - 1, 0, -1), key=largest.size))
    return images


def passes_to_steps(data: Patches, passes: float) -> int:
    """The steps in which training sees each pixel about so many times."""
    pixels = sum(image[0].numel() for image in data.training)
    return math.ceil(passes * pixels / (data.settings.batch_size * math.prod(data.patch)))
