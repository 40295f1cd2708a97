"""The unit in which the networks see the images."""

import torch
from torch import Tensor

from latentinv.arrays.outliers import Outliers
from latentinv.arrays.tensors import is_volume
from latentinv.data.streamed import Images, chunks, label_of, sample_of
from latentinv.errors import InputError
from latentinv.limits import is_large
from latentinv.priors.vae import Affine

FILLED = 0.2


def chosen_units(
    images: Images, value_range: tuple[float, float] | None, outliers: Outliers | None = None
) -> tuple[Affine, bool]:
    """The map from the networks' unit to the user's, and whether values saturate at 0 and 1.

    Images that use little of their range, as 16-bit ones often do, are scaled by their spread.
    The images' `outliers` have no say in either.
    """
    sample = sample_of(images)
    check_within(sample if label_of(images) else images, value_range)
    if len(sample) > 1 and (sample == sample[:1]).all():
        raise InputError("the example images are all the same, so they show no prior")
    sample = outliers.removed(sample) if outliers else sample
    if value_range is not None:
        low, high = value_range
        contrast = sample.flatten(1).amax(1).median() - sample.flatten(1).amin(1).median()
        if contrast >= FILLED * (high - low):
            low = _background(sample, low) if is_large(images.shape[1:]) else low
            return Affine(low, high - low), True
    spread, mean = torch.std_mean(sample)
    scale = 4 * float(spread)
    if is_volume(images.shape[1:]):
        # A volume is mostly empty, and its objects stand far higher than its spread.
        scale = max(scale, float(sample.flatten(1).amax(1).median() - mean))
    return Affine(float(mean), scale or 1.0), False


def check_within(images: Images, value_range: tuple[float, float] | None) -> None:
    if value_range is None:
        return
    ends = torch.stack([torch.stack(chunk.aminmax()) for chunk in chunks(images)])
    least, most = ends.aminmax()
    if least < value_range[0] or most > value_range[1]:
        raise InputError(
            f"the images run from {float(least):g} to {float(most):g}, "
            f"outside their value_range {value_range}"
        )


def stuck_in_units(outliers: Outliers | None, units: Affine) -> Tensor | None:
    """The stuck pixels' levels (*shape) in the networks' unit, and NaN at the other pixels."""
    levels = outliers.stuck_levels() if outliers else None
    return None if levels is None else units.inverse(levels).float()


def _background(sample: Tensor, low: float) -> float:
    """A level that many values have and hardly any fall below, as air in a windowed scan."""
    values = sample.flatten()[::7]
    level = values.mode().values
    shortfall = (level - values).clamp_min(0).square().mean().sqrt()
    piled = (values == level).float().mean() > 0.2 and shortfall < 0.08 * values.std()
    return float(level) if piled else low
