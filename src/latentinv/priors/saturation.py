"""Where values saturate: at an end of their range, or in a narrow band just inside it."""

from typing import NamedTuple

import torch
from torch import Tensor

BAND = 0.02


class Saturation(NamedTuple):
    """Below the low `edge` and above the high one, x is N(level, spread²) whatever u is.

    Between the edges x = u. Each field is (2,): the low end, then the high one.
    """

    edge: Tensor
    level: Tensor
    spread: Tensor


def fit_saturation(images: Tensor) -> Saturation:
    """Plain clipping to [0, 1], except at an end where values pile up short of the bound."""
    ends = []
    for bound in 0.0, 1.0:
        distance = bound - images if bound else images
        near = distance < BAND
        beside = (distance < 2 * BAND).sum() - near.sum()
        piled = near.sum() > 3 * beside + 10 and distance[near].median() > 0
        # A band that holds much of the images' contrast is no saturation.
        narrow = piled and images[near].std() < 0.03 * images.std()
        # Values can also scatter around a background level, which is no bound of theirs.
        if narrow or distance.min() < -BAND / 2:
            spread, level = torch.std_mean(images[near])
            ends.append([abs(bound - BAND), float(level), float(spread)])
        else:
            ends.append([bound, bound, 0.0])
    return Saturation(*images.new_tensor(ends).T)
