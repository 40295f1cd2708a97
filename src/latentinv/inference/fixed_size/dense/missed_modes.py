"""Modes of a non-linear problem that chains steered by one linearisation would never visit."""

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal
from latentinv.inference.fixed_size.model import Group, Model
from latentinv.linalg.products import square_root
from latentinv.problem.likelihood import LatentTarget, Likelihood
from latentinv.samplers.descent import descend, local_covariance
from latentinv.samplers.target import Point, potential

SHARE = 0.05
STARTS = 24
# A mode this many nats below the best one holds under a hundredth of the mass.
NEGLIGIBLE = 5


def latent_rivals(tempered: LatentTarget, z: Tensor, groups: list[Group]) -> Tensor:
    """Whether scouts `z` (observation, chain, latent) fit where the linearised map does not."""
    x, exact = tempered.decode(z).double(), tempered.log_likelihood(z)
    pairs = zip((group.problem for group in groups), x, strict=True)
    misfits = torch.stack([(p.data - own @ p.matrix.T).square().sum(1) for p, own in pairs])
    excess = tempered.power * misfits / 2 + exact
    excess = excess - excess.quantile(0.1, 1, keepdim=True)
    plausible = exact > exact.amax(1, keepdim=True) - tempered.dim - 10
    return (plausible & (excess > tempered.dim + 10)).double().mean(1) > SHARE


def residual_rivals(
    model: Model, likelihood: Likelihood, decoded: Tensor, group: Group, generator: torch.Generator
) -> bool:
    """Whether, for one observation, a residual from the prior slides into a second mode."""
    assert model.covariance is not None
    root = square_root(model.covariance)
    slopes, rows = group.problem.matrix @ root, root.T.float()
    target = LatentTarget(likelihood, lambda rho: decoded + rho @ rows, len(root))
    misfit = group.problem.data[0] - group.problem.matrix @ decoded.double()
    covariance = local_covariance(slopes.T @ slopes)
    main = (misfit @ slopes @ covariance).float()
    starts = torch.cat([main[None], normal(main, generator, STARTS, len(main))])[None]
    point = descend(target, Point.at(target, starts), covariance[None], 60)
    height, barrier = point.potential(), torch.zeros_like(point.log_likelihood, dtype=torch.bool)
    for fraction in torch.linspace(0.1, 0.9, 9).tolist():
        between = point.z.lerp(point.z[:, :1], fraction)
        barrier |= (
            potential(between, target.log_likelihood(between)) > height.maximum(height[:, :1]) + 5
        )
    return bool((barrier & (height < height[:, :1] + NEGLIGIBLE)).any())
