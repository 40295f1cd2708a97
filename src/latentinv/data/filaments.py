"""Generated volumes of fluorescent filaments and spots, like a cytoskeleton with its vesicles."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from latentinv.arrays.tensors import stream
from latentinv.data.base import DataSet
from latentinv.data.streamed import Streamed
from latentinv.errors import require_positive
from latentinv.limits import MOST_MEASUREMENTS, check_pixels
from latentinv.priors.prior import checked_range

# A filament's length, and the steps in which it is drawn, in voxels.
LENGTH, STEP = 64, 0.5
# The standard deviation of a filament's change of direction at each step, in radians.
BENDING = 0.04
# The standard deviations of a filament's Gaussian profile, and of the two sizes of spot, in voxels.
FILAMENT_WIDTH, SPOT_WIDTHS = 0.8, (0.9, 1.4)
# There is one filament, and one spot of each size, for so many voxels.
VOXELS_EACH = 8000, 8000
# Each object's peak is uniform between these values.
BRIGHTNESS = 0.3, 0.8
HELD_OUT = 16


class Filaments(DataSet):
    """`count` training volumes (1, `depth`, `size`, `size`), whose values fill the `value_range`.

    Filaments are worm-like chains that run in any direction. Objects add up where they cross.
    """

    def __init__(
        self,
        size: int = 48,
        depth: int = 32,
        count: int = 100,
        value_range: Sequence[float] = (0.0, 1.0),
    ) -> None:
        self.value_range = checked_range(value_range)
        require_positive(size=size, depth=depth, count=count)
        self.sides, self.count = (depth, size, size), count
        check_pixels((1, *self.sides), MOST_MEASUREMENTS)

    def images(self, split: str) -> Streamed:
        low, high = self.value_range or (0.0, 1.0)

        def take(index: Tensor) -> Tensor:
            seeds = (stream(0, "filaments", split, n).initial_seed() for n in index.tolist())
            volumes = [self._draw(np.random.default_rng(seed)) for seed in seeds]
            return torch.from_numpy(low + (high - low) * np.stack(volumes)).float()[:, None]

        count = self.count if split == "train" else HELD_OUT
        return Streamed(take, torch.arange(count), f"filaments {self.sides} {split} {count}")

    def _draw(self, random: np.random.Generator) -> np.ndarray:
        filaments, spots = (math.ceil(math.prod(self.sides) / each) for each in VOXELS_EACH)
        steps = round(LENGTH / STEP)
        start = random.normal(size=(filaments, 1, 3))
        start /= np.linalg.norm(start, axis=2, keepdims=True)
        heading = start + BENDING * random.normal(size=(filaments, steps, 3)).cumsum(1)
        paths = (STEP * heading / np.linalg.norm(heading, axis=2, keepdims=True)).cumsum(1)
        paths += random.uniform(0, self.sides, (filaments, 1, 3)) - paths[:, steps // 2, None]
        masses = random.uniform(*BRIGHTNESS, filaments) * STEP * 2 * math.pi * FILAMENT_WIDTH**2
        volume = self._painted(paths.reshape(-1, 3), masses.repeat(steps), FILAMENT_WIDTH)
        for width in SPOT_WIDTHS:
            masses = random.uniform(*BRIGHTNESS, spots) * (2 * math.pi * width**2) ** 1.5
            volume += self._painted(random.uniform(0, self.sides, (spots, 3)), masses, width)
        return volume.clip(0, 1)

    def _painted(self, points: np.ndarray, masses: np.ndarray, width: float) -> np.ndarray:
        """Gaussians of this `width` and these `masses` (point,) around `points` (point, 3)."""
        volume, edges = np.zeros(self.sides), [(0, side) for side in self.sides]
        # Each mass is shared among the eight nearest voxels, which adds a variance of 1/6.
        below, share = np.divmod(points - 0.5, 1)
        for corner in np.ndindex(2, 2, 2):
            weights = masses * np.where(corner, share, 1 - share).prod(1)
            volume += np.histogramdd(below + corner + 0.5, self.sides, edges, weights=weights)[0]
        return ndimage.gaussian_filter(volume, math.sqrt(width**2 - 1 / 6), mode="constant")
