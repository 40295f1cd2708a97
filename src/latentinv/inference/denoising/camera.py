"""Denoising a camera's frame after its noise has been made equally strong everywhere.

The prior then describes the stabilised image. That is a smooth change of contrast, which leaves a
scene much like the examples, and it takes a few passes of the network in place of hundreds.
"""

from dataclasses import replace

import torch
from numpy.polynomial.hermite_e import hermegauss
from torch import Tensor

from latentinv.inference.denoising.direct import has_small_holes
from latentinv.inference.denoising.summary import Found, gaussian_bounds
from latentinv.noise import CameraNoise
from latentinv.noise.stabilising import Stabiliser, plausible_range
from latentinv.operators import Identity
from latentinv.priors.denoising.network import MOST_NOISE
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.problem.problem import Problem

# Below this share of saturated pixels, they are taken for hot pixels and not for a bright region.
FEW_SATURATED = 1e-4
QUADRATURE_NODES = 9
# From so many photons on, the stabilised noise has its full variance to within 2%.
STABLE_PHOTONS = 3


def stabiliser_for(problem: Problem, prior: DenoisingPrior) -> Stabiliser | None:
    """That of one observation, if it can be denoised in this way."""
    y, noise = problem.y, problem.noise
    if not (isinstance(noise, CameraNoise) and type(problem.operator) is Identity):
        return None
    ends = prior.value_range or plausible_range(y, noise)
    # Only a chain can tell how far above the ceiling a saturated region lies.
    beyond = noise.ceiling is not None and ends[1] > noise.ceiling - noise.offset
    if not has_small_holes(y) or (beyond and (noise.clipped(y) > 0).float().mean() > FEW_SATURATED):
        return None
    usual = prior.units(prior.grey_level + torch.tensor([-0.5, 0.5], dtype=torch.float64))
    stabiliser = Stabiliser(noise, float(usual[0]), float(usual[1]), ends)
    strongest = stabiliser.std * noise.correlation.peak**0.5
    return stabiliser if strongest <= MOST_NOISE * prior.units.scale else None


def widened(found: Found, y: Tensor, stabiliser: Stabiliser, prior: DenoisingPrior) -> Found:
    """What was `found` from the stabilised frame `y`, with as much variance as it has error.

    A microscope often resolves finer detail than the examples show, and the network smooths that
    away. The detail then stays in the residual. By Stein's unbiased risk estimate (1981), with
    Tweedie's formula for the divergence, the squared error is residual² + 2 variance - noise².
    """
    residual = prior.units.inverse(y.flatten()).to(found.mean) - found.mean
    photons = stabiliser.noise.photons(stabiliser.restored(prior.units(found.mean)))
    counted = (photons >= STABLE_PHOTONS) & ~residual.isnan()
    if (count := int(counted.sum())) < 2:
        return found
    noise = (stabiliser.std / prior.units.scale) ** 2
    # Two standard errors of the residual's square are left to chance.
    chance = 2 * (2 * stabiliser.noise.correlation.peak / count) ** 0.5
    excess = (residual.square() + found.variance)[counted].mean() - noise * (1 + chance)
    factor = 1 + max(float(excess / found.variance[counted].mean()), 0)
    found.draws.sub_(found.mean).mul_(factor**0.5).add_(found.mean)
    return replace(found, variance=factor * found.variance)


def restored(found: Found, stabiliser: Stabiliser, prior: DenoisingPrior) -> tuple[Found, Tensor]:
    """What was `found` of the stabilised image, for the image itself, and its intervals' bounds."""

    def inverse(stabilised: Tensor) -> Tensor:
        return prior.units.inverse(stabiliser.restored(prior.units(stabilised)))

    nodes, weights = (torch.from_numpy(own).to(found.mean) for own in hermegauss(QUADRATURE_NODES))
    values = inverse(found.mean + nodes[:, None] * found.variance.sqrt())
    mean = weights @ values / weights.sum()
    variance = weights @ (values - mean).square() / weights.sum()
    for draw in found.draws:
        draw.copy_(inverse(draw))
    bounds = inverse(gaussian_bounds(found.mean, found.variance))
    return replace(found, mean=mean, variance=variance, mode=inverse(found.mode)), bounds
