"""Whether a measurement is like those that the prior, operator and noise produce.

The statistic is twice the posterior's lowest potential: the squared whitened misfit under the
global residual, plus |z|², at the best z. Held-out examples, measured with the same operator and
noise, show how large it gets when nothing is wrong.
"""

import torch
from torch import Tensor

from latentinv.samplers.descent import descend, local_covariance
from latentinv.samplers.target import Point, Target

MISFIT_LEVEL = 0.01
FEWEST_EXAMPLES = 10


def best_fits(target: Target, starts: Tensor) -> Tensor:
    """The modes (observation, latent) below `starts`, which are already near them."""
    few = torch.arange(min(len(starts), 16), device=starts.device)
    curvature = target.subset(few).metric(starts[few, None]).mean(0)
    return descend(target, Point.at(target, starts[:, None]), local_covariance(curvature), 30).z[
        :, 0
    ]


def empirical_p_value(statistic: Tensor, sorted_reference: Tensor) -> Tensor:
    """The share of the reference above `statistic`, with a power-law tail past its top ten."""
    count = len(sorted_reference)
    top = min(10, count // 2)
    above = count - torch.searchsorted(sorted_reference, statistic)
    edge = sorted_reference[-top - 1]
    tail = (statistic / edge).log() / (sorted_reference[-top:] / edge).log().mean()
    return torch.where(statistic > edge, (top + 1) * (-tail).exp(), above + 1) / (count + 1)


def model_p_value(statistic: Tensor, measurements: int) -> Tensor:
    """With no examples to go by: the statistic is chi-squared if the decoder is locally linear."""
    return torch.special.gammaincc(torch.full_like(statistic, measurements / 2), statistic / 2)
