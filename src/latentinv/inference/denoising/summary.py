"""What was found of one observation: its images, their intervals and the traces of its chains."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.special import ndtri

from latentinv.diagnostics.convergence import effective_size, rhat
from latentinv.inference.clipping import clipped_moments
from latentinv.inference.results import Chains, Verdict
from latentinv.inference.summary import LEVELS
from latentinv.priors.denoising.prior import DenoisingPrior

# So many steps of the traces are stored.
TRACED_DRAWS = 32


@dataclass(frozen=True)
class Found:
    """One observation's flat images in the internal unit, and what its chains say of themselves.

    `surprise` is the mean of (z - x)² / τ² under the decoder.
    """

    mean: Tensor
    variance: Tensor
    mode: Tensor
    draws: Tensor
    surprise: float
    chains: Chains
    verdict: Verdict


def gaussian_bounds(mean: Tensor, variance: Tensor) -> Tensor:
    """The central intervals (level, 2, pixel). They are steadier than those of a few draws."""
    half = ndtri((1 + mean.new_tensor(LEVELS)) / 2)[:, None] * mean.new_tensor([-1, 1])
    return mean + half[..., None] * variance.sqrt()


def clipped(found: Found, prior: DenoisingPrior) -> tuple[Found, Tensor]:
    """What was `found`, with each pixel's Gaussian clipped to the value range, and its bounds."""
    mean, variance = found.mean, found.variance
    bounds = gaussian_bounds(mean, variance)
    if prior.value_range:
        ends = prior.units.inverse(torch.tensor(prior.value_range, dtype=torch.float64)).tolist()
        mean, variance = clipped_moments(mean, variance, *ends)
    return replace(found, mean=mean, variance=variance), bounds


def chains_of(traces: Tensor, made: int) -> Chains:
    """A batch of one, from `traces` (chain, draw, pixel) of the latent over `made` steps."""
    z = traces[None, :, torch.arange(TRACED_DRAWS) * traces.shape[1] // TRACED_DRAWS]
    unknown, worst = torch.full_like(z[..., 0], math.nan), torch.full((1,), math.nan).double()
    ess = worst
    if made:
        worst, ess = rhat(traces[None]).amax(1), effective_size(traces[None]).amin(1)
    return Chains(z, unknown, unknown, worst, ess, torch.tensor([made]))
