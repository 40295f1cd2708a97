"""Each image's nearest neighbours among many, in seconds."""

import math

import torch
from torch import Tensor, nn

from latentinv.arrays.outliers import Outliers
from latentinv.arrays.tensors import normal, spread_index, stream
from latentinv.data.streamed import Images, chunks, sample_of

THUMBNAIL_VALUES = 256
COMPONENTS = 64
SAMPLE_IMAGES = 2048
# The sketches of millions of images keep fewer components, to stay within this many values.
SKETCH_VALUES = 2**26
# Up to this many images are compared in all pairs.
EXACT_IMAGES = 4096
LEAF_IMAGES = 512
TREES = 4


def sketched(parts: list[Images]) -> tuple[Tensor, Tensor]:
    """A checksum (image,) and a short vector (image, component) for the images of all `parts`.

    Equal images have equal checksums. The vector holds the leading principal components of a
    thumbnail with mean 0 and norm 1, so it hardly depends on noise, gain or offset.
    """
    first, count = parts[0], sum(map(len, parts))
    outliers = Outliers.of(sample := sample_of(first, SAMPLE_IMAGES).nan_to_num(0))

    def thumbnails(images: Tensor) -> Tensor:
        return _thumbnails(outliers.removed(images.nan_to_num(0)))

    # A sample of large images is too small to show the components, so more are read.
    some = spread_index(len(first), max(len(sample), THUMBNAIL_VALUES)).split(len(sample))
    centre, axes = _principal_axes(
        torch.cat([thumbnails(first[index]) for index in some]),
        max(min(COMPONENTS, SKETCH_VALUES // count), 16),
    )
    checksums, sketches = torch.empty(count, dtype=torch.long), torch.empty(count, axes.shape[1])
    done = 0
    for chunk in (chunk for part in parts for chunk in chunks(part)):
        here, done = slice(done, done + len(chunk)), done + len(chunk)
        checksums[here] = _checksums(chunk)
        sketches[here] = (thumbnails(chunk) - centre) @ axes
    return checksums, sketches


def _principal_axes(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The mean of `rows` (row, value), and their leading axes (value, count).

    The axes are shortened by a Wiener filter, with the median variance taken for that of noise.
    """
    centre = rows.mean(0)
    variances, axes = torch.linalg.eigh((rows - centre).T @ (rows - centre))
    noise = variances[-len(rows) :].median().clamp_min(0)
    weights = (1 - noise / variances.clamp_min(1e-300)).clamp_min(0.2)
    return centre, (axes * weights)[:, -count:]


def _checksums(images: Tensor) -> Tensor:
    """A random linear hash of each image's bits, modulo 2⁶⁴."""
    bits = images.flatten(1).float().contiguous().view(torch.int32)
    weights = torch.randint(2**62, bits.shape[1:], generator=stream(0, "checksum"))
    return (bits * (2 * weights + 1)).sum(1)


def _thumbnails(images: Tensor) -> Tensor:
    height, width = images.shape[2:]
    longest = THUMBNAIL_VALUES if min(height, width) == 1 else math.isqrt(THUMBNAIL_VALUES)
    # Halving averages noise and small shifts away, but tiny images need all their pixels.
    size = [min(side // 2, longest) if side >= 16 else side for side in (height, width)]
    flat = nn.functional.adaptive_avg_pool2d(images, (size[0], size[1])).flatten(1).double()
    centred = flat - flat.mean(1, keepdim=True)
    # What is left of a uniform image is rounding error, which must not be magnified.
    floor = 1e-4 * flat.norm(dim=1, keepdim=True) + 1e-300
    return centred / centred.norm(dim=1, keepdim=True).maximum(floor)


def nearest(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The distances and indices (point, count) of each point's neighbours, nearest first.

    Many points are compared only within the leaves of a few random projection trees (Dasgupta and
    Freund, 2008). That misses some ordinary neighbours, but hardly ever a very close one.
    """
    if len(points) <= EXACT_IMAGES:
        return _among(points.double(), count)
    count = min(count, LEAF_IMAGES // 2 - 1)
    distances = torch.full((len(points), count), torch.inf)
    indices = torch.full((len(points), count), -1, dtype=torch.int32)
    generator = stream(0, "trees")
    for _ in range(TREES):
        for leaf in _leaves(points, generator):
            found, index = _among(points[leaf], count)
            index, old = leaf[index].int(), indices[leaf].sort(1).values
            known = old.gather(1, torch.searchsorted(old, index).clamp_max(count - 1)) == index
            merged = torch.cat([distances[leaf], found.masked_fill(known, torch.inf)], 1)
            distances[leaf], best = merged.topk(count, largest=False)
            indices[leaf] = torch.cat([indices[leaf], index], 1).gather(1, best)
    return distances, indices.long()


def _among(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    centred = points - points.mean(0)
    distances = torch.cdist(centred, centred).fill_diagonal_(torch.inf)
    found, index = distances.topk(count, largest=False)
    return found.float(), index


def _leaves(points: Tensor, generator: torch.Generator) -> list[Tensor]:
    """The indices of the points, halved along random directions until the parts are small."""
    leaves = [torch.arange(len(points))]
    while len(leaves[0]) > LEAF_IMAGES:
        height = points @ normal(points, generator, points.shape[1])
        leaves = [half for leaf in leaves for half in leaf[height[leaf].argsort()].tensor_split(2)]
    return leaves
