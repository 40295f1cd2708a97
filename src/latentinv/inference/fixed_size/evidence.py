"""The evidence p(y), by bridge sampling from the kept draws (Meng and Wong, 1996)."""

import math
from typing import cast

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal, thinned
from latentinv.diagnostics.convergence import effective_size
from latentinv.inference.fixed_size.algebra import LatentPosterior
from latentinv.inference.fixed_size.conditional import GaussianConditional
from latentinv.inference.fixed_size.dense.joint import JointTarget
from latentinv.inference.fixed_size.model import Model
from latentinv.inference.results import Evidence
from latentinv.problem.likelihood import Likelihood
from latentinv.samplers.base import Draws, best_draws
from latentinv.samplers.descent import local_covariance
from latentinv.samplers.matching import matched
from latentinv.samplers.mixture import Mixture
from latentinv.samplers.modes import find_modes
from latentinv.samplers.target import Target, potential

# With a larger variance than this, the two ends of the bridge hardly overlap.
OVERLAP = 0.25
# With hundreds of coordinates for the residual, an estimate with a larger error can be far off.
MOST_JOINT_ERROR = 0.4
CHECKED_DRAWS = 32
# So many draws for each latent give the posterior's covariance well enough.
AMPLE_DRAWS = 24
# A draw from the bridge's Gaussian end needs no gradient, so a short run can afford more of them.
FRESH_DRAWS = 384


def gaussian_evidence(
    posterior: LatentPosterior, draws: Draws, leftover: Tensor, generator: torch.Generator
) -> Evidence:
    """That of a linear Gaussian problem, whose data leave out rows with the norm² `leftover`.

    The target lacks constants, and may be approximate. The step from its likelihood to the exact
    one is a lower bound, by about half the variance of their difference.
    """
    estimate, error = _bridge_sampling(posterior.target, draws, generator)
    errors = likelihood_errors(posterior, draws)
    constant, constant_error = errors.new_tensor(
        [cast(GaussianConditional, own).system.log_normaliser() for own in posterior.conditionals]
    ).T
    spread = errors.var(1)
    variance = error**2 + constant_error**2 + spread / errors.shape[1] + (spread / 2) ** 2
    return Evidence(estimate + errors.mean(1) + constant - leftover / 2, variance.sqrt())


def likelihood_errors(posterior: LatentPosterior, draws: Draws) -> Tensor:
    """The exact Gaussian log likelihood less the target's, (observation, draw), at some draws."""
    z = torch.stack([thinned(own, CHECKED_DRAWS) for own in draws.z])
    pairs = zip(posterior.conditionals, z, strict=True)
    exact = [
        cast(GaussianConditional, conditional).log_likelihood(own) for conditional, own in pairs
    ]
    return torch.stack(exact) - posterior.target.log_likelihood(z)


def exact_evidence(
    model: Model, target: Target, likelihood: Likelihood, draws: Draws, generator: torch.Generator
) -> Evidence:
    """That of a `target` which is the `likelihood` itself, less its constants."""
    estimate, error = _bridge_sampling(target, draws, generator)
    estimate = estimate + likelihood.constant(
        model.decode(best_draws(draws)[:, : target.guide.dim])
    )
    if isinstance(target, JointTarget):
        estimate = (estimate + target.log_jacobian).where(error <= MOST_JOINT_ERROR, torch.nan)
    return Evidence(estimate, error)


def _bridge_sampling(
    target: Target, draws: Draws, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """log ∫ likelihood(z) N(z; 0, I) dz and its standard error, each (observation,).

    The bridge's other end is a Gaussian for each mode. It is fitted to half of the groups and
    used with the other half, and then the halves change places.
    """
    guide, dim = target.guide, target.guide.dim
    covariance = local_covariance(guide.metric(draws.z[:, :1, -1, :dim])[:, 0])
    modes = find_modes(guide, draws.z[:, :, -1, :dim], covariance)
    constant = dim / 2 * math.log(2 * math.pi)
    halves = draws.z.chunk(2, 1)
    results = []
    for fitted, used, heights in zip(
        halves[::-1], halves, draws.potential.chunk(2, 1), strict=True
    ):
        proposal = _fitted(guide, modes, fitted[..., :dim].flatten(1, 2))
        fresh = proposal.sample(
            max(heights[0].numel(), 0 if target.wide else FRESH_DRAWS), generator
        )
        if dim < target.dim:
            further = normal(fresh, generator, *fresh.shape[:2], target.dim - dim)
            fresh = torch.cat([fresh, further], -1)
        values = torch.cat([target.log_likelihood(part) for part in fresh.split(128, 1)], 1)
        ours = -heights - _log_density(proposal, used.flatten(1, 2)).view_as(heights)
        theirs = -potential(fresh, values) - _log_density(proposal, fresh)
        results.append(_bridge(ours.double() - constant, theirs.double() - constant))
    estimates, variances = (torch.stack(part) for part in zip(*results, strict=True))
    # The halves reuse each other's draws, so their errors are not taken to be independent.
    return estimates.mean(0), (variances.mean(0) / 1.5).sqrt()


def _fitted(target: Target, modes: Mixture, z: Tensor) -> Mixture:
    """The `modes`, fitted to draws `z` (observation, draw, latent).

    Few draws give a poor covariance by themselves, so their gradients help.
    """
    if target.wide:
        return modes.refit(z, 4 * target.dim)
    if z.shape[1] >= AMPLE_DRAWS * target.dim:
        return modes.refit(z, 1).refit(z, target.dim)
    force = target.value_and_gradient(z)[1] - z
    for _ in range(2):
        modes = matched(modes, z, force, trust=target.dim / 2)
    return modes


def _log_density(proposal: Mixture, z: Tensor) -> Tensor:
    """Coordinates past the guide's are standard normal, whose constant cancels the prior's."""
    dim = proposal.mean.shape[-1]
    return proposal.log_density(z[..., :dim]) - z[..., dim:].square().sum(-1) / 2


def _bridge(ours: Tensor, theirs: Tensor) -> tuple[Tensor, Tensor]:
    """The estimate and its variance, from log(posterior / proposal) at both kinds of draw.

    `ours` is (observation, chain, draw) and `theirs` (observation, draw).
    """
    size = effective_size(ours[..., None])[:, 0].nan_to_num(1).clamp(1, ours[0].numel())
    odds = (size / theirs.shape[1]).log()
    estimate = ours.flatten(1).median(1).values
    for _ in range(100):
        level = estimate - odds
        up, down = (theirs - level[:, None]).sigmoid(), (level[:, None, None] - ours).sigmoid()
        rise, fall = up.mean(1).clamp_min(1e-150), down.mean((1, 2)).clamp_min(1e-150)
        # Whole steps would swing for ever between ends that do not overlap.
        estimate = (estimate + level + (rise / fall).log()) / 2
    size = effective_size(down[..., None])[:, 0].nan_to_num(1).clamp(min=1)
    variance = up.var(1) / rise.square() / up.shape[1] + down.var((1, 2)) / fall.square() / size
    # Ends that do not overlap only bracket the value.
    bracket = (ours.flatten(1).median(1).values - theirs.median(1).values).square() / 16
    return estimate, variance.where(variance < OVERLAP, bracket.fmax(variance))
