"""Arrays of different sizes in one tensor: each starts at the origin, and NaN fills the rest."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor


def by_shape(shapes: Sequence[Sequence[int]]) -> list[Tensor]:
    """The indices of each set of equal `shapes`, in the order of their first appearance."""
    groups = defaultdict(list)
    for index, shape in enumerate(shapes):
        groups[tuple(shape)].append(index)
    return [torch.tensor(own) for own in groups.values()]


def cropped(values: Tensor, shape: Sequence[int]) -> Tensor:
    """A view of `values` whose last axes have lost the padding beyond `shape`."""
    for axis, side in enumerate(shape, values.ndim - len(shape)):
        values = values.narrow(axis, 0, side)
    return values


def padded(items: Sequence[Tensor]) -> Tensor:
    """The `items` along a new first axis."""
    return merged([own[None] for own in items])


def merged(batches: Sequence[Tensor], places: Sequence[Tensor] | None = None) -> Tensor:
    """One batch (item, ...) from several: in turn, or with each one's items at its `places`."""
    if len(batches) == 1 and places is None:
        return batches[0]
    counts, sides = [len(own) for own in batches], {own.shape[1:] for own in batches}
    whole = batches[0].new_empty(sum(counts), *map(max, zip(*sides, strict=True)))
    if len(sides) > 1:
        whole.fill_(torch.nan)
    for batch, index in zip(batches, places or torch.arange(len(whole)).split(counts), strict=True):
        cropped(whole, batch.shape[1:])[index] = batch.to(whole)
    return whole
