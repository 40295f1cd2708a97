"""Whether a measurement is like those that the prior, operator and noise produce.

The statistic is twice the posterior's mean potential: the squared whitened misfit under the
global residual, plus |z|². A pair (z, y) from a real example gives one draw of it, with no
sampling, because that z is a draw from the posterior given that y.
"""

import torch
from torch import Tensor

from latentinv.inference.conditional import Marginalised
from latentinv.inference.measurement import Whitened
from latentinv.tensors import normal

MISFIT_LEVEL = 0.01
FEWEST_EXAMPLES = 10


def reference(
    system: Marginalised,
    problem: Whitened,
    residuals: Tensor,
    z: Tensor,
    generator: torch.Generator,
) -> Tensor:
    """The statistic, sorted, for examples with `residuals` (image, pixel) at their latents `z`."""
    noise = normal(system.rows, generator, len(z), len(system.rows) + problem.spare)
    seen, spare = noise.split([len(system.rows), problem.spare], 1)
    misfit = system.misfit(seen, -residuals)
    return torch.cat([misfit, spare, z], 1).square().sum(1).sort().values


def empirical_p_value(statistic: Tensor, sorted_reference: Tensor) -> Tensor:
    """The share of the reference above `statistic`, with a power-law tail past its top ten."""
    count = len(sorted_reference)
    top = min(10, count // 2)
    above = count - torch.searchsorted(sorted_reference, statistic)
    edge = sorted_reference[-top - 1]
    tail = (statistic / edge).log() / (sorted_reference[-top:] / edge).log().mean()
    return torch.where(statistic > edge, (top + 1) * (-tail).exp(), above + 1) / (count + 1)


def model_p_value(statistic: Tensor, measurements: int, latent_dim: int) -> Tensor:
    """With no examples to go by: if the model holds exactly, the statistic is chi-squared."""
    freedom = torch.full_like(statistic, measurements + latent_dim)
    return torch.special.gammaincc(freedom / 2, statistic / 2)
