"""Serving example images at the size of an operator."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from latentinv.arrays.tensors import Shape
from latentinv.data.mixed import Examples, mosaics
from latentinv.data.streamed import outliers_in
from latentinv.training import datamodule
from latentinv.training.augmentation import shifted, shifts_are_small, turned
from latentinv.training.denoising.train import patches_of
from latentinv.training.family import one_size
from latentinv.training.settings import Settings
from latentinv.training.units import chosen_units

# A large image is paved with tiles of this side, from as many examples, so that one step sees
# several scenes. Their seams are 2% of the pixels.
TILE, SIGNAL_TILE = 96, 4096
# So many values validate the network, and so many calibrate its intervals.
VALIDATION_VALUES, CALIBRATION_VALUES = 2**17, 2**19


class Truths(LightningDataModule):
    """Images (image, *shape) in the network's unit, split as they are for a prior.

    `held_out` validates the network, and `reserve` calibrates its intervals. `units` leads to the
    examples' unit. Images are `bounded` if they fill their value range.
    """

    def __init__(self, images: Examples, shape: Shape, aligned: bool, settings: Settings) -> None:
        super().__init__()
        self.shape, self.aligned, self.settings = shape, aligned, settings
        if aligned:
            batch = one_size(images)
            outliers = outliers_in(batch)
            self.units, self.bounded = chosen_units(batch, settings.value_range, outliers)
            whole = datamodule.Examples(batch, self.units, 1, settings.seed, outliers)
            self._images, parts = whole.training, (whole.held_out, whole.reserve)
            self._shift = settings.shift if shifts_are_small(whole.held_out) else 0
        else:
            self._patches, self.units, self.bounded = patches_of(images, settings)
            parts = self._patches.held_out, self._patches.reserve
            self._choose_tiles()
        self.held_out = self._paved(parts[0], VALIDATION_VALUES)
        self.reserve = self._paved(parts[1], CALIBRATION_VALUES)

    def _choose_tiles(self) -> None:
        patches = self._patches
        side = min(max(self.shape[1:]), SIGNAL_TILE if patches.signal else TILE)
        # A square tile can be turned.
        side = min(side, *patches.held_out.shape[3 if patches.signal else 2 :])
        patches.patch = 1 if patches.signal else side, side
        tiles = math.prod(-(-a // b) for a, b in zip(self.shape[1:], patches.patch, strict=True))
        count = tiles * self.settings.batch_size
        patches.settings = dataclasses.replace(self.settings, batch_size=count)

    def _paved(self, tiles: Tensor, values: int) -> Tensor:
        count = min(max(values // math.prod(self.shape), 1), len(tiles))
        return mosaics(tiles, self.shape, count)

    def batches(self) -> Iterator[Tensor]:
        """Endless training batches, from torch's own random stream."""
        settings, size = self.settings, self.settings.batch_size
        if not self.aligned:
            yield from (mosaics(own, self.shape, size) for own in self._patches.train_dataloader())
        while True:
            x = self._images[torch.randint(len(self._images), (size,))]
            x = shifted(x, self._shift) if self._shift else x
            yield turned(x, settings.flips, settings.rotations and x.shape[2] == x.shape[3])

    def train_dataloader(self) -> DataLoader[Tensor]:
        return DataLoader(_Endless(self), batch_size=None, generator=torch.Generator())

    def val_dataloader(self) -> DataLoader[Tensor]:
        batches: Any = self.held_out.split(self.settings.batch_size)
        return DataLoader(batches, batch_size=None, generator=torch.Generator())


class _Endless(IterableDataset[Tensor]):
    def __init__(self, truths: Truths) -> None:
        self.truths = truths

    def __iter__(self) -> Iterator[Tensor]:
        return self.truths.batches()
