"""Operators that keep some entries of a grid, which may differ between observations."""

import copy
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from latentinv.arrays.tensors import Array, finite_tensor
from latentinv.errors import InputError
from latentinv.operators.base import LinearOperator


class Selection(LinearOperator):
    """The entries of `grid`(x), (channel, height, width, ...), at which `mask` is not zero.

    Returns (batch, channel, kept, ...). `mask` is (height, width), or (observation, height, width)
    for a batch of just that many; the shorter measurements are then padded at their ends. For
    volumes, the grid and the mask have a depth too.
    """

    def __init__(self, grid: LinearOperator, mask: Array) -> None:
        dims = len(grid.shape) - 1
        channels, sides = grid.output_shape[0], grid.output_shape[1 : dims + 1]
        mask = finite_tensor(mask, "mask")
        mask = mask[None] if mask.ndim == 1 and sides[0] == 1 else mask
        mask = mask[:, 0] if mask.ndim == dims + 2 and mask.shape[1] == 1 else mask
        if mask.shape[-dims:] != sides or mask.ndim > dims + 1:
            raise InputError(f"mask must have shape {sides}, got {tuple(mask.shape)}")
        kept = mask.reshape(-1, torch.Size(sides).numel()) != 0
        counts = kept.sum(1, keepdim=True)
        if not counts.all():
            raise InputError("no pixel is kept: raise keep, or check the mask")
        most = int(counts.max())
        super().__init__(grid.shape, (channels, most, *grid.output_shape[dims + 1 :]))
        self.grid, self.mask_count = grid, len(kept) if len(kept) > 1 else None
        self.index = nn.Buffer((~kept).byte().argsort(dim=1, stable=True)[:, :most])
        self.real = nn.Buffer(torch.arange(most, device=counts.device) < counts)

    def _spread(self, values: Tensor, count: int) -> Tensor:
        """(mask, kept) in the shape of `count` measurements."""
        if len(values) not in (1, count):
            raise InputError(f"there are {len(values)} masks, and {count} observations")
        rest = [1] * (len(self.output_shape) - 2)
        return values.view(len(values), 1, -1, *rest).expand(count, *self.output_shape)

    def restrict(self, grid: Tensor) -> Tensor:
        """The measurements that whole grids hold. Their other entries may be anything."""
        index, real = (
            self._spread(own.to(grid.device), len(grid)) for own in (self.index, self.real)
        )
        return grid.flatten(2, len(self.shape)).gather(2, index).where(real, 0)

    def _placed(self, y: Tensor) -> Tensor:
        index, real = (self._spread(own.to(y.device), len(y)) for own in (self.index, self.real))
        grid = y.new_zeros(len(y), *self.grid.output_shape)
        return grid.flatten(2, len(self.shape)).scatter(2, index, y.where(real, 0)).view_as(grid)

    def measure(self, x: Tensor) -> Tensor:
        return self.restrict(self.grid.measure(x))

    def back_project(self, y: Tensor) -> Tensor:
        return self.grid.back_project(self._placed(y))

    def of(self, index: Tensor) -> Self:
        if len(self.index) == 1:
            return self
        # The copy shares the grid, and gets these observations' masks in place of all.
        parts = {id(own): own[index] for own in (self.index, self.real)}
        other = copy.deepcopy(self, {id(self.grid): self.grid, **parts})
        other.mask_count = len(index)
        return other

    @property
    def individual(self) -> bool:
        """A subclass that selects or measures in its own way does more than pick rows of `grid`."""
        kind = type(self)
        measures = self.mask_count is not None and kind.measure is not Selection.measure
        return measures or kind.of is not Selection.of

    def picked_rows(self) -> tuple[LinearOperator, Tensor]:
        shape = self.grid.output_shape
        numbers = torch.arange(1, torch.Size(shape).numel() + 1).view(shape)
        return self.grid, self.restrict(numbers.expand(len(self.index), *shape)).flatten(1) - 1

    def picture(self, y: Tensor) -> Tensor:
        grid, seen = (self._placed(own[None])[0] for own in (y, torch.ones_like(y)))
        return self.grid.picture(grid.where(seen > 0, torch.nan))


def random_mask(sides: Sequence[int], keep: float, generator: torch.Generator) -> Tensor:
    """The share `keep` of an array's entries, at random."""
    if not 0 < keep <= 1:
        raise InputError(f"keep must be above 0 and at most 1, got {keep}")
    size = torch.Size(sides).numel()
    return (torch.randperm(size, generator=generator) < round(keep * size)).view(*sides)
