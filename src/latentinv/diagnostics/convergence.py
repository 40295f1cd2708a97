"""Whether chains have converged. Draws are (observation, chain, draw, quantity) throughout."""

import math

import torch
from torch import Tensor

GROUPS = 4
RHAT_LIMIT = 1.01
ESS_LIMIT = 400


def chain_groups(chains: int) -> Tensor:
    """Each chain's group. A group is a run of neighbouring chains."""
    return torch.arange(chains) // (chains // GROUPS)


def _stuck(draws: Tensor) -> Tensor:
    """Where a chain never moved or is not finite, (observation, quantity)."""
    return ~((draws.amax(2) > draws.amin(2)) & draws.isfinite().all(2)).all(1)


def nested_rhat(draws: Tensor) -> Tensor:
    """Nested R-hat across the groups (arXiv 2110.13017), (observation, quantity)."""
    grouped = draws.double().unflatten(1, (GROUPS, -1))
    means = grouped.mean(3)
    within = grouped.var(3).mean(2) + (means.var(2) if means.shape[2] > 1 else 0)
    rhat = (1 + means.mean(2).var(1) / within.mean(1)).sqrt()
    return rhat.masked_fill(_stuck(draws), torch.inf)


def effective_size(draws: Tensor) -> Tensor:
    """The effective sample size of the mean, (observation, quantity).

    Split chains and Geyer's initial monotone sequence, as in arXiv 1903.08008.
    """
    length = draws.shape[2] // 2
    halves = torch.cat([draws[:, :, :length], draws[:, :, -length:]], 1).double().movedim(3, 1)
    means = halves.mean(-1)
    spectrum = torch.fft.rfft(halves - means[..., None], 2 * length)
    power = (spectrum.real.square() + spectrum.imag.square()).mean(2)
    covariance = torch.fft.irfft(power)[..., :length] / length
    within = covariance[..., :1] * length / (length - 1)
    correlation = 1 - (within - covariance) / (covariance[..., :1] + means.var(2, keepdim=True))
    correlation[..., 0] = 1
    pairs = correlation[..., : length // 2 * 2].unflatten(-1, (-1, 2)).sum(-1)
    time = 2 * pairs.clamp_min(0).cummin(-1).values.sum(-1) - 1
    total = halves.shape[2] * length
    return (total / time.clamp_min(1 / math.log10(total))).masked_fill(_stuck(draws), 0)


def converged(rhat: Tensor, ess: Tensor) -> Tensor:
    """The verdict, from each observation's largest R-hat and smallest sample size."""
    return (rhat < RHAT_LIMIT) & (ess > ESS_LIMIT)
