"""X-ray projection in any geometry that says where each pixel's shadow falls.

A square grid looks the same after a quarter turn or in a mirror, so every angle is served by the
sparse matrix of one between 0° and 45°, applied to a turned or mirrored image. Evenly spaced
angles then share a quarter or an eighth of the matrices. A mirror would move an axis that is off
the detector's middle to the other side, so then only turns are used, with angles from -45° to 45°.
"""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from latentinv.arrays.tensors import Array, finite_tensor, image_shape
from latentinv.errors import InputError, require_positive
from latentinv.limits import check_operator
from latentinv.operators.base import LinearOperator
from latentinv.system.progress import tick

BLOCK_SHADOWS = 2**23
# Rays gather from so many pixels at a time, which stay in the processor's cache.
TILE_PIXELS = 2**14
KEPT_BYTES = 3 * 2**30
# Past so many angles times pixels, one matrix in float32 serves every precision.
PRECISE_SHADOWS = 2**22
MOST_ANGLES = 2**13
MOST_DETECTORS = 2**14
MOST_SHADOWS = 2**31


class Shadows(NamedTuple):
    """Each pixel's shadow, (angle, pixel), in detectors from the rotation axis's shadow.

    It is a trapezium, the boxes of the widths `across` and `up` convolved, whose area is `mass`.
    """

    centre: Tensor
    across: Tensor
    up: Tensor
    mass: Tensor


class View(NamedTuple):
    """An image after `turns` quarter turns clockwise and then, if `mirrored`, left for right."""

    turns: int
    mirrored: bool

    def sources(self, height: int, width: int) -> Tensor:
        """The pixel of the image that each of this view's pixels shows, (pixel,)."""
        x = torch.arange(height * width, dtype=torch.int32).view(height, width).rot90(-self.turns)
        return (x.flip(1) if self.mirrored else x).flatten()


class _Stack(nn.Module):
    """Flat images (pixel, batch) in several `views`, side by side: (pixel, view * batch)."""

    def __init__(self, views: Sequence[View], height: int, width: int) -> None:
        super().__init__()
        sources = torch.stack([view.sources(height, width) for view in views], 1)
        self.sources = nn.Buffer(sources.flatten())
        self.places = nn.Buffer((sources.argsort(0) * len(views) + torch.arange(len(views))).int())

    def forward(self, images: Tensor) -> Tensor:
        return images.index_select(0, self.sources.to(images.device)).view(len(images), -1)

    def transposed(self, stacked: Tensor) -> Tensor:
        places = self.places.to(stacked.device)
        return nn.functional.embedding_bag(places, stacked.view(places.numel(), -1), mode="sum")


class _Sparse(NamedTuple):
    """A matrix by rows. An embedding bag multiplies with it on every device."""

    columns: Tensor
    starts: Tensor
    values: Tensor

    def __matmul__(self, other: Tensor) -> Tensor:
        return nn.functional.embedding_bag(
            self.columns,
            # A single column can have any stride, and only that of one takes the fast path.
            other.flatten().view(other.shape),
            self.starts,
            mode="sum",
            per_sample_weights=self.values.to(other),
            include_last_offset=True,
        )

    def to(self, device: torch.device) -> "_Sparse":
        return _Sparse(*(part.to(device) for part in self))

    def tiled_transpose(self, width: int) -> "_Sparse":
        """The transposes of each `TILE_PIXELS` rows of `width` columns, stacked, on the CPU.

        Its product, summed over the tiles, is that of the transpose.
        """
        columns, starts, values = (part.cpu().numpy() for part in self)
        tiles = np.arange(len(starts) - 1, dtype=np.int32) // TILE_PIXELS
        columns = columns + np.repeat(tiles * width, np.diff(starts))
        shape = len(tiles), (tiles[-1] + 1) * width
        turned = sparse.csr_array((values, columns, starts), shape).tocsc()
        return _Sparse(*map(torch.from_numpy, (turned.indices, turned.indptr, turned.data)))


class _Kept(dict[Any, _Sparse]):
    """Matrices that were built before. Copies of an operator share them."""

    def __deepcopy__(self, _: Any) -> "_Kept":
        return self

    def offer(self, key: Any, matrix: _Sparse) -> None:
        if (
            sum(part.nbytes for own in (self | {key: matrix}).values() for part in own)
            <= KEPT_BYTES
        ):
            self[key] = matrix


def degrees_of(angles: int | Array, span: float) -> Tensor:
    """A list of degrees, or a count of them spread over `span`."""
    count = int(angles) if isinstance(angles, Integral) else math.prod(np.shape(angles))
    if count > MOST_ANGLES:
        raise InputError(f"there are {count:,} angles, and at most {MOST_ANGLES:,} are supported")
    if isinstance(angles, Integral):
        require_positive(angles=count)
        angles = torch.arange(count, dtype=torch.float64) * span / count
    degrees = finite_tensor(angles, "angles").double().cpu()
    if degrees.ndim != 1 or not len(degrees):
        raise InputError(f"angles must be a whole count or a list of degrees, got {angles!r}")
    if _look_like_radians(degrees):
        raise InputError(
            f"the angles run from {degrees.min():.3g} to {degrees.max():.3g}, which looks like "
            "radians; give degrees, or observations.radians=true for a file of measurements. If "
            "so narrow an arc is meant, add 360 to each"
        )
    return degrees


def _look_like_radians(angles: Tensor) -> bool:
    """Whether they span from 30° to a full turn as radians, and are not round as degrees."""
    span = float(angles.max() - angles.min())
    round_numbers = torch.allclose(4 * angles, (4 * angles).round())
    return 0.5 < span < 6.5 and bool(angles.abs().max() < 4 * math.pi) and not round_numbers


class Projection(LinearOperator):
    """Line integrals averaged over each detector: (batch, channel, angle, detector).

    The rotation axis passes through the image's middle, and its shadow falls `centre` detectors
    from the detector's middle: on the detector `(detectors - 1) / 2 + centre`, counted from 0.
    """

    def __init__(
        self, shape: Sequence[int], degrees: Tensor, detectors: int, centre: float = 0.0
    ) -> None:
        require_positive(detectors=detectors)
        if not abs(centre) < detectors / 2:
            raise InputError(
                f"centre is {centre:g}, which is off the {detectors} detectors; it counts from "
                f"their middle, so subtract {(detectors - 1) / 2:g} from a detector's index"
            )
        channels, height, width = image_shape(shape)
        if detectors > MOST_DETECTORS:
            raise InputError(
                f"there are {detectors:,} detectors, and at most {MOST_DETECTORS:,} are supported"
            )
        check_operator(shape, (channels, len(degrees), detectors))
        if len(degrees) * height * width > MOST_SHADOWS:
            raise InputError(
                f"{len(degrees):,} angles are too many for images {(height, width)}: angles times "
                f"pixels may be at most {MOST_SHADOWS:,}"
            )
        super().__init__(shape, (channels, len(degrees), detectors))
        self.angles, self.centre, self._kept = degrees, float(centre), _Kept()
        step = 90 if height == width else 180
        needs: dict[float, set[View]] = defaultdict(set)
        wanted = []
        for angle in degrees.tolist():
            turns = round(angle / step)
            rest = round(angle - step * turns, 10)
            view = View(turns * step // 90 % 4, rest < 0 and centre == 0)
            base = -rest if view.mirrored else rest
            wanted.append((base, view))
            needs[base].add(view)
        bases: dict[tuple[View, ...], list[float]] = defaultdict(list)
        for base, views in needs.items():
            bases[tuple(sorted(views))].append(base)
        size = max(BLOCK_SHADOWS // (height * width), 1)
        self._blocks = [
            (own[start : start + size], views)
            for views, own in bases.items()
            for start in range(0, len(own), size)
        ]
        self._stacks = nn.ModuleDict({str(views): _Stack(views, height, width) for views in bases})
        made = [(base, view) for own, views in self._blocks for base in own for view in views]
        places = {pair: place for place, pair in enumerate(made)}
        self._places = nn.Buffer(torch.tensor([places[pair] for pair in wanted]))
        self._mirrored = nn.Buffer(torch.tensor([view.mirrored for _, view in wanted])[:, None])

    @abstractmethod
    def shadows(self, right: Tensor, up: Tensor, cos: Tensor, sin: Tensor) -> Shadows:
        """Of the pixels at `right` and `up` (pixel,) from the middle, at angles (angle, 1)."""

    def measure(self, x: Tensor) -> Tensor:
        images, parts = x.flatten(0, 1).flatten(1).T.contiguous(), []
        for matrix, views, count in self._matrices(x, transposed=False):
            rays = matrix @ self._stack(views)(images)
            rays = rays.view(-1, count, self.output_shape[2], len(views), images.shape[1]).sum(0)
            parts.append(rays.permute(3, 0, 2, 1).flatten(1, 2))
        y = torch.cat(parts, 1)[:, self._places.to(x.device)]
        return self._unmirrored(y).view(-1, *self.output_shape)

    def back_project(self, y: Tensor) -> Tensor:
        y = self._unmirrored(y.flatten(0, 1))
        sizes = [len(bases) * len(views) for bases, views in self._blocks]
        made = y.new_zeros(len(y), sum(sizes), y.shape[2]).index_add(
            1, self._places.to(y.device), y
        )
        total = y.new_zeros(math.prod(self.shape[1:]), len(y))
        for (matrix, views, count), part in zip(
            self._matrices(y, transposed=True), made.split(sizes, 1), strict=True
        ):
            rays = (
                part.unflatten(1, (count, -1)).permute(1, 3, 2, 0).reshape(-1, len(views) * len(y))
            )
            total += self._stack(views).transposed(matrix @ rays.contiguous())
        return total.T.reshape(-1, *self.shape)

    def stiffness(self, frequencies: Tensor) -> Tensor:
        """A ray's own chord, and the other views that cross it in Fourier space.

        By the Fourier slice theorem, their number falls as 1 / frequency, until views no longer
        overlap. A wave that is longer than the image counts as one of the image's width.
        """
        axis, one = torch.zeros(1, dtype=torch.float64), torch.ones(1, 1, dtype=torch.float64)
        pixel = self.shadows(axis, axis, one, 0 * one)
        chords = self.measure(torch.ones(1, *self.shape))[0] * float(pixel.mass)
        gaps = (self.angles % 180).sort().values
        gaps = gaps.diff(append=gaps[:1] + 180)
        # A missing wedge makes the other views denser.
        density = len(gaps) / math.radians(180 - float(gaps.max() - gaps.mean()))
        crossing = density * float(pixel.mass / pixel.across) ** 2 / frequencies.view(-1, 1, 1, 1)
        return chords.maximum(crossing.clamp_max(len(gaps) * chords.max()))

    def _stack(self, views: tuple[View, ...]) -> _Stack:
        return cast(_Stack, self._stacks[str(views)])

    def _unmirrored(self, y: Tensor) -> Tensor:
        return y.flip(2).where(self._mirrored.to(y.device), y)

    def _matrices(
        self, like: Tensor, transposed: bool
    ) -> Iterator[tuple[_Sparse, tuple[View, ...], int]]:
        """Each block's matrix, its views and its number of angles. What memory cannot keep is
        built anew each time."""
        precise = len(self.angles) * math.prod(self.shape[1:]) <= PRECISE_SHADOWS
        dtype = like.dtype if precise else torch.float32
        for number, (bases, views) in enumerate(self._blocks):
            key = number, dtype, like.device
            if (matrix := self._kept.get((*key, transposed))) is None:
                tick("projector matrix")
                by_pixel = self._kept.get((*key, True)) or self._by_pixel(bases, dtype)
                self._kept.offer((*key, True), by_pixel.to(like.device))
                rays = len(bases) * self.output_shape[2]
                matrix = (by_pixel if transposed else by_pixel.tiled_transpose(rays)).to(
                    like.device
                )
                self._kept.offer((*key, transposed), matrix)
            yield matrix, views, len(bases)

    def _by_pixel(self, bases: list[float], dtype: torch.dtype) -> _Sparse:
        """The transposed matrix (pixel, angle * detector), on the CPU."""
        (_, height, width), detectors = self.shape, self.output_shape[2]
        right = torch.arange(width).repeat(height).double() - (width - 1) / 2
        up = (height - 1) / 2 - torch.arange(height).repeat_interleave(width).double()
        turn = torch.tensor(bases, dtype=torch.float64).deg2rad()[:, None]
        first = detectors * torch.arange(len(bases), dtype=torch.int32)[:, None]
        rays, values, counts = [], [], []
        # Pieces small enough for the processor's cache.
        for pixels in torch.arange(len(up)).split(max(2**14 // len(bases), 1)):
            shadows = self.shadows(right[pixels], up[pixels], turn.cos(), turn.sin())
            shadows = shadows._replace(centre=shadows.centre + self.centre)
            hit, area = _shares(Shadows(*(part.T[..., None] for part in shadows)), detectors)
            real = (area > 1e-12 * shadows.mass.max()) & (hit >= 0) & (hit < detectors)
            where = real.flatten().nonzero()[:, 0]
            rays.append((hit + first).flatten()[where])
            values.append(area.flatten()[where].to(dtype))
            counts.append(real.sum((1, 2)))
        ray, value, count = map(torch.cat, (rays, values, counts))
        return _Sparse(ray, nn.functional.pad(count.cumsum(0), (1, 0)).int(), value)


def _shares(shadows: Shadows, detectors: int) -> tuple[Tensor, Tensor]:
    """The detectors (..., tap) that each shadow (..., 1) may reach, and its area on each."""
    centre, across, up = shadows.centre + detectors / 2, shadows.across.abs(), shadows.up.abs()
    wide, narrow = across.maximum(up), across.minimum(up).clamp_min(1e-12)
    taps = math.ceil(float((wide + narrow).max())) + 1
    edges = (centre - (wide + narrow) / 2).floor() + torch.arange(taps + 1)

    def ramp(t: Tensor) -> Tensor:
        rising = (t + narrow / 2).clamp_min_(0).clamp_max_(narrow)
        return (t - narrow / 2).clamp_min_(0).addcmul_(rising, rising / (2 * narrow))

    below = ramp(edges - (centre - wide / 2)) - ramp(edges - (centre + wide / 2))
    return edges[..., :-1].int(), below.diff() * (shadows.mass / wide)
