"""Sharpening an estimate with the prior's own evidence, which a VAE for one size has.

Such a prior knows its images far better than a Gaussian does. So it pins a parameter down more
closely, and its reconstructions also suffer more from a given error. Parameters are in prior
standard deviations from their start.
"""

import itertools
import warnings
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from latentinv.errors import InputError
from latentinv.inference.invert import TrustWarning, invert
from latentinv.inference.plan import default_sampler
from latentinv.priors.prior import Prior
from latentinv.priors.trained import TrainedPrior
from latentinv.problem.problem import Problem

# The evidence needs far fewer draws than images do.
TOLERANCE = 0.4
# A parabola is trusted up to so many of the first estimate's errors from its middle.
REACH, MOST_ROUNDS = 1.5, 3


def refined(
    problem_at: Callable[[Tensor], Problem],
    prior: Prior,
    point: Tensor,
    covariance: Tensor,
    seed: int,
) -> tuple[Tensor, Tensor]:
    """Laplace's approximation, from a quadratic through the evidence around `point` (parameter,).

    The first estimate's `covariance` sets the spacing. That estimate is returned as it is if the
    evidence shows no sharper peak.
    """
    root, centre = torch.linalg.cholesky(covariance), point
    design, places = _stencil(len(point))
    for _ in range(MOST_ROUNDS):
        points = centre + places @ root.T
        try:
            problems = [problem_at(own) for own in points]
        except InputError:
            break
        heights, errors = map(
            torch.stack, zip(*(_evidence(p, prior, seed) for p in problems), strict=True)
        )
        heights = heights - points.square().sum(1, keepdim=True) / 2 / heights.shape[1]
        if not (heights + errors).isfinite().all():
            break
        gradients, curvatures = _derivatives(torch.linalg.solve(design, heights), len(point))
        factor, failed = torch.linalg.cholesky_ex(curvatures.sum(0))
        if failed:
            break
        inverse = torch.cholesky_inverse(factor)
        step = inverse @ gradients.sum(0)
        if step.norm() > REACH:
            centre = centre + root @ step * min(2 * REACH / float(step.norm()), 1)
            continue
        # Observations that disagree by more than they should widen the error (Birge's ratio), and
        # so does the Monte Carlo error of the differences.
        rest = gradients - curvatures @ step
        excess = ((rest @ inverse) * rest).sum() / len(point) * len(rest) / max(len(rest) - 1, 1)
        noise = errors.square().sum(1).mean() / 2
        found = inverse * excess.clamp_min(1) + noise * inverse @ inverse
        if found.trace() < len(point):
            return centre + root @ step, root @ found @ root.T
        break
    return point, covariance


def _evidence(problem: Problem, prior: Prior, seed: int) -> tuple[Tensor, Tensor]:
    """log p(y) and its error, (observation,). Only the global residual gives a proper one."""
    if isinstance(prior, TrainedPrior) and prior.local:
        prior = prior.with_covariance("global")
    sampler = replace(default_sampler(prior.shape), tolerance=TOLERANCE)
    # Neither the fit check nor the images are used.
    plan = {"reference_images": 16, "image_draws": 16}
    with warnings.catch_warnings(action="ignore", category=TrustWarning):
        given = problem.y, problem.operator, problem.noise, prior, sampler, seed
        found = invert(*given, accelerator="cpu", plan=plan)
    return found.log_evidence.double(), found.log_evidence_error.double()


def _stencil(count: int) -> tuple[Tensor, Tensor]:
    """The fewest places (place, parameter) that fix a quadratic, after their monomials."""
    axes = torch.eye(count).double()
    corners = [first + second for first, second in itertools.combinations(axes, 2)]
    places = torch.stack([0 * axes[0], *axes, *-axes, *corners])
    rows, columns = torch.triu_indices(count, count)
    return torch.cat([places[:, :1] ** 0, places, places[:, rows] * places[:, columns]], 1), places


def _derivatives(coefficients: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each observation's gradient and negated Hessian, from (monomial, observation)."""
    upper = coefficients.new_zeros(coefficients.shape[1], count, count)
    rows, columns = torch.triu_indices(count, count)
    upper[:, rows, columns] = coefficients[1 + count :].T
    return coefficients[1 : 1 + count].T, -(upper + upper.mT)
