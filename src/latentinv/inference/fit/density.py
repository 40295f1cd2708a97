"""The tests of fit under a plain density, which has no reference images."""

from collections.abc import Callable

import torch
from torch import Tensor

from latentinv.inference.fit.p_values import FitTests, with_margin
from latentinv.priors.density import DensityPrior
from latentinv.problem.likelihood import LatentTarget, Likelihood
from latentinv.samplers import Langevin


def density_tests(
    prior: DensityPrior,
    decode: Callable[[Tensor], Tensor],
    likelihood: Likelihood,
    modes: Tensor,
    generator: torch.Generator,
) -> FitTests:
    """Chi-squared tests at the `modes` (observation, latent), for a model that is close to linear.

    The prior's part of the statistic is how far its log density is below its usual values.
    """
    one, no_data = likelihood.subset(torch.arange(1)), modes.new_zeros(1, 1)
    alone = LatentTarget(one, decode, prior.latent_dim, no_data, prior.log_weight)
    usual = prior.log_density(Langevin(max_draws=32).run(alone, generator).z).quantile(0.9)
    penalty = 2 * (usual - prior.log_density(modes)).clamp_min(0)
    clean = likelihood.clean(decode(modes))
    white = likelihood.whiten(likelihood.noise.stand_in(likelihood.y, clean)[0] - clean, clean)
    misfit = white.double().square().sum(1)
    half_freedom = torch.full_like(misfit, int((~likelihood.padding).sum()) / 2)
    half_spare = (half_freedom - prior.latent_dim / 2).clamp_min(0)
    return FitTests.of(
        p_fit=torch.special.gammaincc(half_freedom, (misfit + penalty) / 2).cpu(),
        p_noise=torch.special.gammainc(half_spare, with_margin(misfit) / 2).cpu(),
    )
