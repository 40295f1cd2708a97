"""Scores of a division into two classes. The last two axes are the image's."""

import torch
from torch import Tensor, nn

BINS = 10


def enlarged(images: Tensor, side: int) -> Tensor:
    """(image, 1, height, width) to (image, side, side)."""
    return nn.functional.interpolate(images.float(), (side, side), mode="bicubic")[:, 0]


def mcc(found: Tensor, truth: Tensor) -> float:
    """The Matthews correlation of two masks, which is zero if either is all of one class."""
    pair = torch.stack([found.flatten(), truth.flatten()]).double()
    return float(pair.corrcoef()[0, 1].nan_to_num(0))


def otsu(image: Tensor) -> Tensor:
    """The mask above the threshold that leaves the least variance within its two classes."""
    values = image.flatten().double().sort().values
    below = torch.arange(1, len(values))
    lead = (values - values.mean()).cumsum(0)[:-1]
    return image > values[(lead.square() / (below * (len(values) - below))).argmax()]


def reliability(probability: Tensor, truth: Tensor) -> dict[str, float | list[float]]:
    """The Brier score, and how often pixels are in the class, by tenths of their probability.

    `error` is the mean gap between the two over the pixels in doubt, from 0.05 to 0.95.
    """
    stated, real = probability.flatten().double(), truth.flatten().double()
    doubt = (stated > 0.05) & (stated < 0.95)
    bins = (stated[doubt] * BINS).long()
    count, said, found = (
        bins.bincount(weights[doubt], BINS) for weights in (torch.ones_like(real), stated, real)
    )
    return {
        "brier": float((stated - real).square().mean()),
        "error": float((said - found).abs().sum() / count.sum()),
        "doubtful": float(doubt.double().mean()),
        "wrong_when_sure": float(((stated - real).abs() > 0.5)[~doubt].double().mean()),
        "stated": (said / count).tolist(),
        "found": (found / count).tolist(),
    }
