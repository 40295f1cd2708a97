"""Simulation-based calibration: invert images drawn from the model itself."""

from typing import Any, cast

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal, stream, thinned
from latentinv.diagnostics.ranks import uniform_ranks
from latentinv.inference.fixed_size.conditional import GaussianConditional
from latentinv.inference.fixed_size.dense.new_draws import conditionals
from latentinv.inference.fixed_size.model import Model
from latentinv.inference.invert import invert
from latentinv.inference.posterior import Posterior
from latentinv.inference.scoring import simulate
from latentinv.limits import check_dense
from latentinv.linalg.covariance import Modulated
from latentinv.linalg.products import square_root
from latentinv.noise import GaussianNoise
from latentinv.operators import LinearOperator
from latentinv.priors.prior import Prior
from latentinv.problem.matrices import Measurements

RANKED_DRAWS = 63


@torch.no_grad()
def sbc_ranks(
    operator: LinearOperator,
    noise: GaussianNoise,
    assumed: GaussianNoise,
    prior: Prior,
    count: int,
    seed: int = 0,
    **options: Any,
) -> tuple[dict[str, Tensor], Posterior]:
    """Ranks (observation,) of the two likelihoods and of each latent coordinate.

    Images are unclipped draws with the global residual, measured with `noise` and inverted as
    if it were `assumed`, with no value range. `options` go to `invert`.
    """
    check_dense(operator.shape, operator.output_shape, "the rank test")
    residual = prior.residual
    assert not isinstance(residual, Modulated)
    prior = Prior(prior.decoder, prior.latent_dim, prior.shape, residual, prior.latent_std)
    generator = stream(seed, "sbc")
    z = normal(torch.empty(0), generator, count, prior.latent_dim) * prior.latent_std
    x = prior.decode(z).cpu()
    if residual is not None:
        root = square_root(residual.double())
        x = x + (normal(root, generator, count, len(root)) @ root.T).to(x).view_as(x)
    y = simulate(x, operator, noise, seed)
    posterior = invert(y, operator, assumed, prior, seed=seed, **options)

    latents = torch.cat(
        [z[:, None], torch.stack([thinned(own, RANKED_DRAWS) for own in posterior.z])], 1
    )
    model = Model(prior, torch.device("cpu"))
    given_z = torch.empty(latents.shape[:2], dtype=torch.float64)
    for index, conditional in conditionals(model, Measurements.of(y, operator, assumed), None):
        own = cast(GaussianConditional, conditional)
        given_z[index] = own.log_likelihood(latents[index] / prior.latent_std)
    images = torch.cat([x[:, None], posterior.sample(RANKED_DRAWS)], 1)
    given_x = torch.stack(
        [assumed.log_likelihood(y.nan_to_num(0), operator(part)) for part in images.unbind(1)], 1
    )
    values = {"p(y|z)": given_z, "p(y|x)": given_x}
    values |= {f"z[{axis}]": part for axis, part in enumerate(latents.unbind(2))}
    ranks = {name: uniform_ranks(v[:, 0], v[:, 1:], generator) for name, v in values.items()}
    return ranks, posterior
