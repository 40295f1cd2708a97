"""Whether error bars hold. Images are (observation, *shape) throughout."""

import torch
from torch import Tensor

from latentinv.arrays.outliers import without_outliers

ValueRange = tuple[float, float] | None


def span(truth: Tensor, value_range: ValueRange) -> float:
    """The width of the value range, or else of the true values apart from their outliers."""
    low, high = value_range or map(float, without_outliers(truth).aminmax())
    return high - low or 1.0


def uncertain_pixels(mean: Tensor, value_range: ValueRange) -> Tensor:
    """The pixels that coverage counts. Background would flatter it, so it is left out."""
    if value_range is None:
        return torch.ones_like(mean, dtype=torch.bool)
    share = (mean - value_range[0]) / (value_range[1] - value_range[0])
    return (share > 0.05) & (share < 0.95)


def miss(truth: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """How far each true value lies outside its interval."""
    return (lower - truth).clamp_min(0) + (truth - upper).clamp_min(0)


def interval_score(truth: Tensor, lower: Tensor, upper: Tensor, level: float = 0.9) -> Tensor:
    """Each image's mean interval width plus its penalty for misses. Lower is better."""
    return (upper - lower + 2 / (1 - level) * miss(truth, lower, upper)).flatten(1).mean(1)


def error_by_spread(error: Tensor, std: Tensor, bins: int = 10) -> tuple[list[float], list[float]]:
    """RMS predicted spread and RMS error, in equal groups of pixels by rising spread."""
    groups = [index for index in std.argsort().tensor_split(bins) if len(index)]
    predicted, found = (
        [float(values[index].square().mean().sqrt()) for index in groups] for values in (std, error)
    )
    return predicted, found
