"""How a volume is shown in figures and on the dashboard."""

import numpy as np


def projections(volume: np.ndarray) -> np.ndarray:
    """Maximum-intensity projections of (channel, depth, height, width), as one picture.

    The view along the depth is at the top left. Below it and to its right are the views along the
    height and along the width, as in ImageJ's orthogonal views. NaN fills the gaps.
    """
    channels, depth, height, width = volume.shape
    gap = max(max(height, width) // 32, 1)
    picture = np.full((channels, height + gap + depth, width + gap + depth), np.nan, np.float32)
    picture[:, :height, :width] = np.fmax.reduce(volume, 1)
    picture[:, -depth:, :width] = np.fmax.reduce(volume, 2)
    picture[:, :height, -depth:] = np.fmax.reduce(volume, 3).swapaxes(1, 2)
    return picture
