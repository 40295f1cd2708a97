"""Image quality. Images and volumes are (observation, *shape), and scores (observation,)."""

import math

import torch
from torch import Tensor


def psnr(estimate: Tensor, truth: Tensor, span: float) -> Tensor:
    """Peak signal-to-noise ratio in dB, at most 200."""
    error = ((estimate.double() - truth) / span).square().flatten(1).mean(1)
    return -10 * error.clamp_min(1e-20).log10()


def ssim(estimate: Tensor, truth: Tensor, span: float) -> Tensor:
    """Structural similarity over windows of 7 a side, as scikit-image computes it by default."""
    window = [min(7, side) for side in truth.shape[2:]]
    count = math.prod(window)
    x, y = estimate.double() / span, truth.double() / span
    products = torch.stack([x, y, x * x + y * y, x * y]).flatten(1, 2)
    for axis, side in enumerate(window, 2):
        products = products.unfold(axis, side, 1).mean(-1)
    mean_x, mean_y, squares, cross = products
    levels, unbias = mean_x.square() + mean_y.square(), count / max(count - 1, 1)
    brightness = (2 * mean_x * mean_y + 0.01**2) / (levels + 0.01**2)
    structure = (2 * unbias * (cross - mean_x * mean_y) + 0.03**2) / (
        unbias * (squares - levels) + 0.03**2
    )
    return (brightness * structure).reshape(len(truth), -1).mean(1)
