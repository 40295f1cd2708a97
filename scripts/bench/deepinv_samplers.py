"""deepinv's ULA, SK-ROCK, DiffPIR and DPS, with our network as their denoiser: see `denoising.py`.

Images are (batch, 1, height, width) with values from 0 to 1. Each sampler makes one run for every
measurement in `y`, and returns a `Run`.
"""

import math
import time
from typing import NamedTuple

import deepinv
import torch

from latentinv.priors.denoising.decoder import TiledDecoder
from latentinv.priors.denoising.network import LEAST_NOISE

# A chain takes so many passes of the network, and drops the first ones.
CHAIN_PASSES, BURN_IN = 160, 60
# SK-ROCK's damping, as in Pereyra, Vargas Mieles and Zygalakis (2020).
DAMPING = 0.05


class Run(NamedTuple):
    """The `means` and `variances` of each run's draws, and the `burn_in`'s share of its cost."""

    means: torch.Tensor
    variances: torch.Tensor | float = 0.0
    burn_in: float = 0.0


class Network(deepinv.models.Denoiser):
    """It changes its view at every pass, as in our sampler, unless its gradient is needed."""

    def __init__(self, prior):
        super().__init__()
        self.decode, self.units = TiledDecoder(prior, torch.device("cpu")), prior.units
        self.passes = 0

    def forward(self, x, sigma, **unused):
        self.passes += 1
        z, tau = self.units.inverse(x), max(float(sigma) / self.units.scale, LEAST_NOISE)
        if torch.is_grad_enabled():
            return self.units(self.decode.network(z, z.new_full((1, 1, 1, 1), tau)).mean)
        return self.units(self.decode(z, tau, self.passes).mean)


def _least_squares(y, physics, std):
    """A start for every sampler: Tikhonov's solution, for a prior spread of 0.1 around `y`."""
    return physics.prox_l2(y, y, gamma=(0.1 / std) ** 2)


def _chain(iterator, passes_a_step, network, y, physics, std):
    parts = y, physics, deepinv.optim.L2(std), deepinv.optim.ScorePrior(network), 0
    state, moments = {"x": _least_squares(y, physics, std)}, None
    for step in range(CHAIN_PASSES // passes_a_step):
        state = iterator(state, *parts)
        if moments is not None:
            moments.update(state["x"])
        elif step * passes_a_step >= BURN_IN:
            moments = deepinv.sampling.utils.Welford(state["x"])
    variances = moments.var() * (moments.k - 1) / moments.k
    return Run(moments.mean(), variances, BURN_IN / CHAIN_PASSES)


def ula(network, y, physics, std, sigma, alpha, step):
    """`sigma` is the denoiser's level, `alpha` its weight, and `step` a share of the stable one."""
    size = step * 2 / (std**-2 + alpha / sigma**2)
    iterator = deepinv.sampling.ULAIterator({"step_size": size, "alpha": alpha, "sigma": sigma})
    return _chain(iterator, 1, network, y, physics, std)


def sk_rock(network, y, physics, std, sigma, alpha, step, stages):
    reach = (stages - 0.5) ** 2 * (2 - 4 * DAMPING / 3) - 1.5
    settings = {"alpha": alpha, "sigma": sigma, "inner_iter": stages, "eta": DAMPING}
    settings["step_size"] = step * reach / (std**-2 + alpha / sigma**2)
    return _chain(deepinv.sampling.SKRockIterator(settings), stages, network, y, physics, std)


def diffpir(network, y, physics, std, steps, start, weight, zeta):
    """deepinv's schedule begins at a noise level of 78, far above any that our network knows.

    So its steps are spaced as usual, but from the level `start`. Its images run from -1 to 1.
    """
    sampler = deepinv.sampling.DiffPIR(network, deepinv.optim.L2(), std, steps, zeta, weight)
    first = int(sampler.find_nearest(sampler.reduced_alpha_cumprod, 2 * start))
    sampler.seq = 999 - (first * (1 - torch.linspace(0, 1, steps).sqrt())).round().long()
    scales = [own[: first + 1] for own in sampler.get_alpha_prod()]
    sampler.get_alpha_prod = lambda: scales
    return Run(sampler(y, physics, x_init=_least_squares(y, physics, std)))


def dps(network, y, physics, std, steps, start, weight):
    """It too begins at the level `start`, and steps geometrically down to our network's least.

    Its guidance is the gradient of the misfit over the sum of the noise's and the level's
    variances, since that of the misfit's norm would need another `weight` at each image size.
    """
    sampler = deepinv.sampling.DPS(
        network, "ve", num_steps=steps, weight=weight, guidance="annealed", dtype=torch.float32
    )
    least, most = (math.log(sampler.sde.sigma_t(t)) for t in (0, 1))
    ends = ((math.log(2 * level) - least) / (most - least) for level in (start, LEAST_NOISE))
    physics.noise_model = deepinv.physics.GaussianNoise(std)
    x = 2 * (_least_squares(y, physics, std) + start * torch.randn_like(y)) - 1
    return Run(sampler(y, physics, x, timesteps=torch.linspace(*ends, steps)))


SAMPLERS = {"ULA": ula, "SK-ROCK": sk_rock, "DiffPIR": diffpir, "DPS": dps}


def timed(name, settings, prior, operator, y, std):
    """The `Run` of the sampler of this `name`, its seconds, and the passes that each run took."""
    kernel, network = operator.kernel.float()[None, None], Network(prior)
    physics = deepinv.physics.BlurFFT(operator.shape, kernel)
    torch.testing.assert_close(physics.A(y), operator(y))
    torch.manual_seed(0)
    start = time.perf_counter()
    run = SAMPLERS[name](network, y, physics, std, **settings)
    return run, time.perf_counter() - start, network.passes
