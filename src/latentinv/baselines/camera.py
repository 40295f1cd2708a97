"""Making a camera's noise Gaussian, for methods that need that."""

from torch import Tensor, nn

from latentinv.arrays.missing import filled
from latentinv.noise import CameraNoise, GaussianNoise

# A pixel's variance comes from the mean over so many pixels each way. Its own value would give low
# counts too much weight, and darken the image.
WINDOW = 5


def weighted(y: Tensor, noise: CameraNoise) -> tuple[Tensor, GaussianNoise]:
    """The variance-stabilising transform, linearised so that it leaves an operator linear."""
    values = filled(y).reshape(-1, 1, *y.shape[-2:]) - noise.offset
    smooth = nn.functional.avg_pool2d(values, WINDOW, 1, WINDOW // 2, count_include_pad=False)
    data, gaussian = noise.stand_in(filled(y), smooth.view_as(y))
    return data.where(~y.isnan(), y), gaussian
