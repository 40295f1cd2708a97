"""R-hat and effective sample sizes. Draws are (observation, chain, draw, quantity) throughout."""

import math

import torch
from torch import Tensor, nn

# Chains run in so many groups that start independently, which is Stan's number of chains.
GROUPS = 4
# Stan's limit for split R-hat. It asks each chain for about twenty effective draws of its own.
SPLIT_RHAT_LIMIT = 1.05
# A chain whose normal scores spread less than this has seen only a sliver of the posterior.
NARROWEST_CHAIN = 0.2


def chain_groups(chains: int) -> Tensor:
    """Each chain's group. A group is a run of neighbouring chains."""
    return torch.arange(chains) // (chains // GROUPS)


def by_group(draws: Tensor) -> Tensor:
    """One observation's draws (chain, draw, ...) as (group, draw, ...)."""
    return draws.unflatten(0, (GROUPS, -1)).flatten(1, 2)


def _stuck(draws: Tensor) -> Tensor:
    """Where a chain never moved or is not finite, (observation, quantity)."""
    return ~((draws.amax(2) > draws.amin(2)) & draws.isfinite().all(2)).all(1)


def _halves(draws: Tensor) -> Tensor:
    """Each chain's first and last half, as chains of their own."""
    length = draws.shape[2] // 2
    return torch.cat([draws[:, :, :length], draws[:, :, -length:]], 1)


def normal_scores(draws: Tensor) -> Tensor:
    """The ranks among all chains' draws, as quantiles of N(0, 1). Ties share their mean rank.

    This is the rank normalisation of Vehtari et al. (arXiv 1903.08008, equation 14).
    """
    pooled = draws.flatten(1, 2).mT.contiguous()
    ordered, order = pooled.sort()
    count = pooled.shape[-1]
    place = torch.arange(count, device=draws.device)
    # A rejected proposal repeats a draw, so ties are common.
    differs = ordered[..., 1:] != ordered[..., :-1]
    first = (place * nn.functional.pad(differs, (1, 0))).cummax(-1).values
    last = count - 1 - (place * nn.functional.pad(differs.flip(-1), (1, 0))).cummax(-1).values
    ranks = (first + last.flip(-1)) / 2 + 1
    scores = torch.special.ndtri((ranks - 3 / 8) / (count + 1 / 4))
    return torch.empty_like(scores).scatter_(-1, order, scores).mT.reshape(draws.shape)


def split_rhat(draws: Tensor) -> Tensor:
    """Gelman and Rubin's R-hat across the halves of single chains, (observation, quantity)."""
    halves = _halves(draws).double()
    length, within = halves.shape[2], halves.var(2).mean(1)
    return ((length - 1) / length + halves.mean(2).var(1) / within).sqrt()


def nested_rhat(draws: Tensor) -> Tensor:
    """Nested R-hat across the groups (arXiv 2110.13017), (observation, quantity)."""
    grouped = draws.double().unflatten(1, (GROUPS, -1))
    means = grouped.mean(3)
    within = grouped.var(3).mean(2) + (means.var(2) if means.shape[2] > 1 else 0)
    rhat = (1 + means.mean(2).var(1) / within.mean(1)).sqrt()
    return rhat.masked_fill(_stuck(draws), torch.inf)


def rhat(draws: Tensor) -> Tensor:
    """The R-hat that a run reports, (observation, quantity).

    It is nested R-hat, which shows groups that disagree. Adding chains makes the groups agree
    however little each chain moves, so split R-hat takes its place where that is past its own
    limit. Both are computed on normal scores, of the draws and of their distance from the median
    ("folded", arXiv 1903.08008), and so see a wrong spread as well as a wrong location.
    """
    bulk = normal_scores(draws)
    median = draws.flatten(1, 2).median(1).values[:, None, None]
    folded = normal_scores((draws - median).abs())
    nested = nested_rhat(bulk).maximum(nested_rhat(folded))
    split = split_rhat(bulk).maximum(split_rhat(folded))
    found = nested.where(split < SPLIT_RHAT_LIMIT, nested.fmax(split))
    confined = (bulk.std(2) < NARROWEST_CHAIN).any(1)
    return found.masked_fill(_stuck(draws) | confined, torch.inf)


def effective_size(draws: Tensor) -> Tensor:
    """The effective sample size of the mean, (observation, quantity).

    Split chains and Geyer's initial monotone sequence, as in arXiv 1903.08008.
    """
    halves = _halves(draws).double().movedim(3, 1)
    length, means = halves.shape[-1], halves.mean(-1)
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
