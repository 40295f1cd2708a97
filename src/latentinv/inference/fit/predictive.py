"""The tests of fit under the denoising prior: posterior predictive checks (Gelman, Meng and Stern,
1996). Reference images would each need an inversion of their own."""

import math

import torch
from torch import Tensor
from torch.special import ndtr

from latentinv.inference.fit.p_values import NOISE_SHARE, FitTests
from latentinv.problem.whitening import WeightedOperator

# How far the log of either statistic scatters between images that the prior suits.
FIT_SCATTER = 0.05
# Where the image can absorb nearly all of the noise, as with a mask, its level does not show.
UNSEEN_NOISE = 0.1


def mean_misfit(operator: WeightedOperator, data: Tensor, x: Tensor) -> float:
    """The mean squared residual of images (image, pixel), for whitened `data` (1, row)."""
    squares = (data - operator.white_forward(x)).square().sum(dtype=torch.float64)
    return float(squares / (len(x) * operator.seen.sum()))


def predictive_tests(
    operator: WeightedOperator,
    data: Tensor,
    mean: Tensor,
    draws: Tensor,
    surprise: float,
    prior_scatter: float,
) -> FitTests:
    """Those of one observation. Each statistic is near one if the model is right.

    Too large a misfit of some `draws` (draw, pixel) is a poor fit. So is too large a `surprise`,
    the mean of (z - x)² / τ² under the decoder, whose log has the `prior_scatter` on held-out
    images. The noise is overstated if the `mean` leaves much less of it than the draws allow for.
    """
    misfit, left = mean_misfit(operator, data, draws), mean_misfit(operator, data, mean[None])
    expected = max(1 - mean_misfit(operator, operator.white_forward(mean[None]), draws), 0)
    noise = (left + UNSEEN_NOISE) / (expected + UNSEEN_NOISE) / NOISE_SHARE
    excess, shown = torch.tensor([[max(misfit, surprise)], [noise]], dtype=torch.float64).log()
    scatter = math.sqrt(FIT_SCATTER**2 + 2 / int(operator.seen.sum()))
    # A weak network's surprise strays further, and mostly on a few hard images.
    unreliable = math.hypot(scatter, 2 * prior_scatter)
    return FitTests.of(p_fit=ndtr(-excess / unreliable), p_noise=ndtr(shown / scatter))
