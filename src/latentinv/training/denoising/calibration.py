"""What inference needs to know of a trained network, measured on held-out images."""

import warnings
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from latentinv.arrays.tensors import normal, stream
from latentinv.inference.denoising.noise_level import SHARP_TAU
from latentinv.inference.invert import TrustWarning, invert
from latentinv.inference.scoring import simulate
from latentinv.noise import GaussianNoise
from latentinv.operators import Subsampling
from latentinv.priors.denoising.bands import split_into_bands
from latentinv.priors.denoising.network import MOST_NOISE, USUAL_NOISE, Denoiser
from latentinv.priors.denoising.prior import DenoisingPrior, Statistics
from latentinv.samplers import Langevin
from latentinv.system.progress import stage

# The first τ to try is `SHARP_TAU`. Much smoother images start lower, where the denoiser's error is
# this share of the noise's variance.
ERROR_SHARE = 0.15
# τ rises by this factor as long as the squared error stays within this share of its least.
TAU_STEP, SLACK = 1.5, 0.02
# The trial inpaints so many images, of at most so many pixels a side.
TRIAL_IMAGES, TRIAL_SIDE = 4, 40


def measured_statistics(denoiser: Denoiser, held_out: Tensor, seed: int) -> Statistics:
    """The errors on `held_out` images (image, *shape), on the device of the `denoiser`."""
    x = held_out.to(denoiser.exit.weight.device)
    generator, levels = stream(seed, "statistics", device=x.device), Statistics.levels()

    def decoded(level: float) -> tuple[Tensor, Tensor, Tensor]:
        """The mean's error, the variance, and each image's surprise as inference measures it."""
        tau = torch.full_like(x[:, :1, :1, :1], level)
        z = x + tau * normal(x, generator)
        mean, variance, _ = denoiser(z, tau)
        return mean - x, variance, ((z - mean).square() + variance).mean((1, 2, 3)) / level**2

    errors, variances, surprises = zip(*map(decoded, levels.tolist()), strict=True)
    error = torch.stack([own.square().mean() for own in errors]).cpu()
    widening = [(own.square() / each).mean() for own, each in zip(errors, variances, strict=True)]
    shares = (error / levels.square()).cummin(0).values
    bands = split_into_bands(decoded(USUAL_NOISE)[0]).double()
    covariance = torch.einsum("nbihw,nbjhw->bij", bands, bands)
    spread = covariance.diagonal(dim1=1, dim2=2).sqrt()[..., None].clamp_min(1e-150)
    correlation = (covariance / spread / spread.mT).lerp(torch.eye(x.shape[1]).to(bands), 1e-3)
    return Statistics(
        error=error,
        widening=torch.stack(widening).cpu(),
        scatter=float(torch.stack(surprises).log().square().mean(1).max().sqrt()),
        mixing=torch.linalg.cholesky(correlation).float().cpu(),
        tau=min(
            SHARP_TAU, float(np.exp(np.interp(-np.log(ERROR_SHARE), -shares.log(), levels.log())))
        ),
    )


@stage("Choosing the sampler's noise level")
def with_stable_tau(prior: DenoisingPrior, held_out: Tensor, accelerator: str) -> DenoisingPrior:
    """The prior with the largest τ that costs no sharpness.

    At too small a τ, a weak network leaves noise in the latent and then takes it for texture. Too
    large a τ blurs. Both show where pixels are missing, so some `held_out` images are inpainted.
    """
    side = TRIAL_SIDE**2 if prior.denoiser.signal else TRIAL_SIDE
    truth = prior.clip(prior.units(held_out[:TRIAL_IMAGES, :, :side, :side]))
    operator, noise = Subsampling(truth.shape[1:], 0.3), GaussianNoise(0.01 * prior.units.scale)
    y, best, least = simulate(truth, operator, noise), prior, torch.inf
    while prior.statistics.tau <= MOST_NOISE / TAU_STEP:
        with warnings.catch_warnings(action="ignore", category=TrustWarning):
            found = invert(
                y, operator, noise, prior, Langevin(max_draws=16), accelerator=accelerator
            )
        # So few draws leave a Monte Carlo error, which would favour a large τ.
        spread = (found.std.square().flatten(1).mean(1) * found.mc_error.square()).mean()
        error = float((found.mean - truth).square().mean() - spread)
        if error > (1 + SLACK) * least:
            break
        best, least = prior, min(error, least)
        prior = replace(
            prior, statistics=prior.statistics._replace(tau=TAU_STEP * prior.statistics.tau)
        )
    return best
