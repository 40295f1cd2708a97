"""Splitting images so that no copy or near copy of an image lands in another part."""

import math
import warnings
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from latentinv.data.copies import LARGEST_SHARE, Copies, components

# A part takes up to four stretches of a long chain, so that it sees more than one region. Each
# costs a gap on either side, so it has at least a dozen images.
MOST_STRETCHES, SHORTEST_STRETCH = 4, 12
# With fewer images, too few could be set aside to validate a prior.
FEWEST_IMAGES = 20
_FREE, _GAP = 0, -1


def split(copies: Copies, order: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    """The indices of the images that remain, and then those of a part for each of `sizes`.

    The parts are taken from the end of the random `order`. Each takes whole scenes and whole
    chains, so it may exceed its size. Of a chain that is too long for that, such as a whole volume,
    it takes a stretch, and the images next to the stretch go into no part.
    """
    if not copies:
        return list(order.split([len(order) - sum(sizes), *sizes]))
    scenes, start = _Scenes(copies), len(order)
    for part, size in reversed(list(enumerate(sizes, 1))):
        scenes.assign(part, size, copies.scene[order.roll(-start).flip(0)].tolist())
        start -= size
    owner = torch.tensor(scenes.owner)[copies.scene[order]]
    if gaps := int((owner == _GAP).sum()):
        warnings.warn(
            f"{gaps} of {len(order)} images are left out, because they are near copies (such as "
            "neighbouring slices) of images that are set aside to validate or test the prior.",
            stacklevel=2,
        )
    return [order[owner == part] for part in range(len(sizes) + 1)]


class _Scenes:
    """The part that `owner` gives each scene to, as the parts are filled one after another."""

    def __init__(self, copies: Copies) -> None:
        self.sizes, self.owner = copies.scene.bincount().tolist(), [_FREE] * copies.scenes
        chain = components(copies.links, copies.scenes)
        self.chain_sizes = chain[copies.scene].bincount()[chain].tolist()
        self.largest = max(LARGEST_SHARE * len(copies.scene), 1)
        self.neighbours: dict[int, list[int]] = defaultdict(list)
        for first, second in copies.links.T.tolist():
            self.neighbours[first].append(second)
            self.neighbours[second].append(first)

    def assign(self, part: int, size: int, candidates: list[int]) -> None:
        """Give the part at least `size` images, if there are so many to spare."""
        stretch = math.ceil(size / min(max(size // SHORTEST_STRETCH, 1), MOST_STRETCHES))
        for scene in candidates:
            if size <= 0:
                return
            if self.owner[scene] == _FREE and self.sizes[scene] <= self.largest:
                whole = self.chain_sizes[scene] <= self.largest
                size -= self._grow(part, scene, math.inf if whole else min(stretch, size))

    def _grow(self, part: int, seed: int, wanted: float) -> int:
        """Take scenes outwards from `seed`, mark those beside them as a gap, and count images."""
        queue, taken = [seed], 0
        self.owner[seed] = _GAP
        for scene in queue:
            if taken >= wanted:
                break
            self.owner[scene], taken = part, taken + self.sizes[scene]
            for neighbour in self.neighbours[scene]:
                if self.owner[neighbour] == _FREE:
                    self.owner[neighbour] = _GAP
                    queue.append(neighbour)
        return taken


def repeat_number(scene: Tensor) -> Tensor:
    """For each image, how many earlier ones show the same `scene` (image,)."""
    ordered, order = scene.sort(stable=True)
    return (torch.arange(len(scene)) - torch.searchsorted(ordered, ordered))[order.argsort()]


def varied_first(index: Tensor, copies: Copies) -> Tensor:
    """`index` in an order whose first few images come from all over the file, and repeat no scene.

    Files are often sorted by class or by time. Multiples of the golden ratio, modulo 1, spread
    evenly however few of them are taken.
    """
    places = torch.arange(len(index), dtype=torch.float64) * (math.sqrt(5) - 1) / 2 % 1
    index = index.sort().values[places.argsort().argsort()]
    return index[repeat_number(copies.scene[index]).argsort(stable=True)]
