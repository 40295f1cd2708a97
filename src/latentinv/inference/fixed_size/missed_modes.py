"""Modes of a non-linear problem that chains under one linearisation would never visit."""

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal
from latentinv.inference.fixed_size.dense.algebra import DenseGroup
from latentinv.inference.fixed_size.model import Model
from latentinv.problem.likelihood import LatentTarget, Likelihood
from latentinv.problem.problem import Problem
from latentinv.samplers.descent import descend, local_covariance
from latentinv.samplers.target import Point, potential

# One stray chain in 32 does not make a mode, and two do.
LEAST_SHARE = 0.05
DESCENTS = 24
# A mode this many nats below the best one holds under a hundredth of the mass. A ridge this high
# is as seldom crossed.
NEGLIGIBLE = 5


def in_latent(tempered: LatentTarget, z: Tensor, stand_ins: list[Problem], model: Model) -> Tensor:
    """Whether chains `z` (observation, chain, latent) fit the data where the stand-in does not.

    Within one mode, a log likelihood varies by about half the latent's dimension.
    """
    exact, margin = tempered.log_likelihood(z), tempered.dim + 10
    each = (own.likelihood(model.prior.units, z.device) for own in stand_ins)
    linear = torch.cat([own(x[None]) for own, x in zip(each, tempered.decode(z), strict=True)])
    excess = exact - tempered.power * linear
    excess = excess - excess.quantile(0.1, 1, keepdim=True)
    plausible = exact > exact.amax(1, keepdim=True) - margin
    return (plausible & (excess > margin)).double().mean(1).cpu() > LEAST_SHARE


def in_residual(
    likelihood: Likelihood, decoded: Tensor, group: DenseGroup, generator: torch.Generator
) -> bool:
    """Whether, around one `decoded` image, a residual from the prior descends to a second mode."""
    assert group.model.explicit_residual is not None
    root = group.model.explicit_residual.root
    slopes, rows = group.whitened.matrix @ root, root.T.float()
    target = LatentTarget(likelihood, lambda rho: decoded + rho @ rows, len(root))
    misfit = group.system.misfit(group.data, decoded[None])[0]
    covariance = local_covariance(slopes.T @ slopes)
    main = (misfit @ slopes @ covariance).float()
    starts = torch.cat([main[None], normal(main, generator, DESCENTS, len(main))])[None]
    point = descend(target, Point.at(target, starts), covariance[None], 60)
    height, barrier = point.potential(), torch.zeros_like(point.log_likelihood, dtype=torch.bool)
    for fraction in torch.linspace(0.1, 0.9, 9).tolist():
        between = point.z.lerp(point.z[:, :1], fraction)
        ridge = potential(between, target.log_likelihood(between))
        barrier |= ridge > height.maximum(height[:, :1]) + NEGLIGIBLE
    return bool((barrier & (height < height[:, :1] + NEGLIGIBLE)).any())
