"""Finding the images of a data set that repeat each other.

Nearness alone shows nothing: among 60,000 independent digits some are very alike, and a fresh digit
would have as close a neighbour. So the tests here look for what independent images do not give, a
tight cluster with empty space around it, or a long chain in which each image follows the last.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from latentinv.data.neighbours import nearest, sketched
from latentinv.data.streamed import Images, label_of

# A cluster with more than this share of the images is a class of them, and not one scene.
LARGEST_SHARE = 0.2
# How many times as far from an image everything else is as its near copies, from clean copies to
# frames in which the noise is as strong as the differences between scenes.
GAPS = (2.5, 1.5, 1.25, 1.12)
# Sketches have a norm of about 1, and rounding leaves distances below this one meaningless.
RESOLUTION = 2e-3
# The neighbour lists of all images together have about this many entries.
NEIGHBOUR_ENTRIES = 2**20
# So many slices on either side of one count as its near copies.
CHAIN_REACH = 3
# A path of so many mutual neighbours is a chain: a short one if most images lie on such paths.
SHORT_CHAIN, LONG_CHAIN = 8, 24
FEWEST_IMAGES = 10


@dataclass(frozen=True)
class Copies:
    """`scene` (image,) numbers the images so that copies and noisy frames share a number.

    `links` (2, link) are pairs of scenes that are close in a chain, such as neighbouring slices.
    """

    scene: Tensor
    links: Tensor

    @classmethod
    def among(cls, *parts: Images) -> "Copies":
        """Those among the images (image, *shape) of all `parts`, counted through."""
        count, no_links = sum(map(len, parts)), torch.empty(2, 0, dtype=torch.long)
        if count < 2 or all(map(label_of, parts)):
            return cls(torch.arange(count), no_links)
        checksums, sketches = sketched(list(parts))
        scene = _numbered(checksums)
        points = _centres(sketches, scene)
        if len(points) < FEWEST_IMAGES:
            return cls(scene, no_links)
        distances, indices = _neighbours(points)
        # A second round finds scenes with more frames than a neighbour list has entries.
        for find in _clusters, _islands:
            if int((cluster := find(points, distances, indices)).max()) + 1 < len(points):
                scene, points = cluster[scene], _centres(points, cluster)
                if len(points) < FEWEST_IMAGES:
                    return cls(scene, no_links)
                distances, indices = _neighbours(points)
        return cls(scene, _chains(distances, indices))

    @property
    def scenes(self) -> int:
        return int(self.scene.max()) + 1 if len(self.scene) else 0

    def __bool__(self) -> bool:
        return self.scenes < len(self.scene) or bool(self.links.numel())

    def near(self, index: Tensor) -> Tensor:
        """Which images (image,) are those at `index`, or copies or near copies of them."""
        chosen = torch.zeros(self.scenes, dtype=torch.bool).index_fill(0, self.scene[index], True)
        return chosen.index_fill(0, self.links.flip(0)[chosen[self.links]], True)[self.scene]


def components(links: Tensor, count: int) -> Tensor:
    """The number (node,) of each node's connected component, in order of first appearance."""
    graph = coo_array((np.ones(links.shape[1], bool), tuple(links.numpy())), (count, count))
    return torch.from_numpy(connected_components(graph, directed=False)[1]).long()


def _numbered(keys: Tensor) -> Tensor:
    """Equal keys get one number, in order of first appearance."""
    _, first, inverse = np.unique(keys.numpy(), return_index=True, return_inverse=True)
    return torch.from_numpy(first.argsort().argsort()[inverse])


def _centres(points: Tensor, group: Tensor) -> Tensor:
    sizes = group.bincount()
    if len(sizes) == len(points):
        return points
    return (
        points.new_zeros(len(sizes), points.shape[1]).index_add(0, group, points) / sizes[:, None]
    )


def _neighbours(points: Tensor) -> tuple[Tensor, Tensor]:
    count = len(points)
    wanted = max(min(int(LARGEST_SHARE * count), NEIGHBOUR_ENTRIES // count), 2 * CHAIN_REACH + 2)
    distances, indices = nearest(points, wanted)
    return distances.clamp_min(RESOLUTION), indices


def _pairs(indices: Tensor, chosen: Tensor) -> Tensor:
    """The links (2, link) from each point to its `chosen` neighbours."""
    return torch.stack([chosen.nonzero()[:, 0], indices[chosen]])


def _dimension(distances: Tensor) -> float:
    """The intrinsic dimension, by the maximum likelihood estimate of Levina and Bickel (2004)."""
    logs = distances[:, :8].log()
    return 1 / max(float((logs[:, -1:] - logs[:, :-1]).mean()), 1e-3)


def _clusters(points: Tensor, distances: Tensor, indices: Tensor) -> Tensor:
    """The number (point,) of each point's cluster of near copies.

    Among independent points of intrinsic dimension d, neighbour m + 1 is over g times as far as
    neighbour m with probability g^(-m d) (Facco et al., 2017, for m = 1). Gaps count if they are
    far more common than that, and a single one if it is too wide to occur once by chance.
    """
    count = len(points)
    ranks = torch.arange(1, min(distances.shape[1], max(int(LARGEST_SHARE * count), 2)))
    gaps, alone = (distances[:, 1:] / distances[:, :-1])[:, : len(ranks)], torch.arange(count)

    def joined(wide: Tensor, before: Tensor) -> Tensor:
        """Join each point with the neighbours before its last wide gap, unless a class results."""
        members = (wide * ranks).amax(1, keepdim=True)
        group = components(_pairs(indices[:, : len(ranks)], ranks <= members), count)
        is_class = group.bincount()[group] > max(LARGEST_SHARE * count, 2)
        return _numbered(torch.where(is_class, count + before, group))

    # Copies would distort the estimate, so it is made with one point for each cluster. Parts of
    # a data set have fewer dimensions than its average, as the ones among digits do.
    centres = _centres(points, joined(gaps > GAPS[1], alone))
    apart = distances if len(centres) == count else nearest(centres, min(8, len(centres) - 1))[0]
    dimension = _dimension(apart.clamp_min(RESOLUTION)) / 2

    def common(gap: float) -> bool:
        chance = gap**-dimension
        share = float((gaps > gap).any(1).float().mean())
        return share > 0.05 + chance + 5 * math.sqrt((chance + 0.05) / count)

    surprise = gaps.log() * dimension * ranks.clamp_max(2)
    wide = (gaps > GAPS[0]) & (surprise > math.log(100 * count))
    group = joined(wide, alone)
    if any(map(common, GAPS[:-1])):
        # Narrow gaps come last, so that what they wrongly merge falls back on the wider ones.
        for gap in GAPS:
            wide |= (gaps > gap) & (gaps == gaps.amax(1, keepdim=True))
            group = joined(wide, group)
    return group


def _islands(points: Tensor, distances: Tensor, indices: Tensor) -> Tensor:
    """Like `_clusters`, for clusters so large that no member has a neighbour outside."""
    count = len(points)
    group = components(_pairs(indices[:, :8], distances[:, :8].isfinite()), count)
    sizes = group.bincount()
    if len(sizes) == 1:
        return torch.arange(count)
    centres = _centres(points, group)
    offsets = (points - centres[group]).norm(dim=1)
    radius = offsets.new_zeros(len(sizes)).scatter_reduce(0, group, offsets, "amax")
    tight = nearest(centres, 1)[0][:, 0] > GAPS[0] * radius.clamp_min(RESOLUTION)
    one_scene = tight & (sizes <= LARGEST_SHARE * count)
    return _numbered(torch.where(one_scene[group], group, count + torch.arange(count)))


def _chains(distances: Tensor, indices: Tensor) -> Tensor:
    """The links (2, link) between points that lie close in a chain.

    A slice's two nearest neighbours are the slices on either side. Points that are among each
    other's two nearest form paths, and among independent points these end after a few steps.
    """
    count, own = len(indices), torch.arange(len(indices))[:, None]
    resolved, around = distances[:, 2:3] > RESOLUTION, indices[:, : 2 * CHAIN_REACH]

    def mutual(lists: Tensor) -> Tensor:
        return torch.stack([(lists[column] == own).any(1) for column in lists.T], 1) & resolved

    def lengths(steps: Tensor) -> Tensor:
        path = components(_pairs(indices[:, :2], steps), count)
        return path.bincount()[path][:, None]

    length = lengths(mutual(indices[:, :2]))
    many = count >= 40 and (length >= SHORT_CHAIN).float().mean() > 0.6
    in_chain = length >= (SHORT_CHAIN if many else LONG_CHAIN)
    # Where the path follows the order of the file, a shorter one is evidence enough. If most
    # images have their nearest neighbour beside them there, every such pair is.
    beside = ((indices[:, :2] - own).abs() == 1) & resolved
    ordered = beside[:, 0].float().mean() > 0.4 + 4 / count
    in_run = lengths(beside) >= (2 if ordered else SHORT_CHAIN + 2)
    close = (in_chain & mutual(around)) | (in_run & ((around - own).abs() <= CHAIN_REACH))
    return _pairs(around, close)
