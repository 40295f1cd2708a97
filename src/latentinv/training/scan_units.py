"""A prior in the unit of a scan, attenuation for each pixel, which examples seldom have."""

from dataclasses import replace

import torch

from latentinv.arrays.tensors import Array, spread_index
from latentinv.baselines import Problem, fbp
from latentinv.errors import InputError
from latentinv.noise import GaussianNoise
from latentinv.operators import ForwardMap, Transmission
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.priors.vae import Affine
from latentinv.problem.checks import checked
from latentinv.training.units import FILLED

SAMPLED_ROWS = 8
# Means over so many pixels a side lose most of the noise and the streaks, and keep a skull.
SMOOTHING = 5
# A prior whose range falls short by more than streaks could explain is in another unit.
OVERSHOOT = 1.25


def scaled_to_scan(prior: DenoisingPrior, y: Array, operator: ForwardMap) -> DenoisingPrior:
    """The `prior` itself if it suits the images behind `y`, and otherwise one that is rescaled.

    The new one has black at zero and white at the densest matter that back-projection shows. Since
    that is only an estimate, its results are not clipped.
    """
    noise = GaussianNoise(1.0)
    y = checked(y, operator, noise)
    y = y[spread_index(len(y), SAMPLED_ROWS)]
    if isinstance(operator, Transmission):
        y, operator = -y.where(y > 0, torch.nan).log() / operator.pixel_size, operator.lines
    images = fbp(Problem(y, operator, noise), "hann").mean
    white = float(torch.nn.functional.avg_pool2d(images, SMOOTHING, 1, ceil_mode=True).max())
    if not white > 0:
        raise InputError("the scan shows no object, so it cannot set the prior's scale")
    scale, black = prior.units.scale, prior.units(torch.tensor(prior.grey_level - 0.5))
    if FILLED * scale <= white <= OVERSHOOT * scale and abs(black) <= scale / 2 - FILLED * scale:
        return prior
    units = Affine(white * (0.5 - prior.grey_level), white)
    return replace(prior, units=units, value_range=None)
