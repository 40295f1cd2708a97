"""Running the chains of one observation: cooling, then drawing until the images are accurate."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from latentinv.diagnostics.convergence import GROUPS
from latentinv.inference.denoising.langevin import Chains, Estimate, LatentLangevin
from latentinv.inference.denoising.summary import Tally
from latentinv.priors.denoising.bands import BandResidual
from latentinv.priors.denoising.network import MOST_NOISE, Decoded
from latentinv.tensors import Shape, normal

# τ falls by this factor at each step of cooling, and the chains then settle for some steps.
COOLING = 0.86
SETTLING_STEPS = 8
# As τ falls, z - E[x | z, y] shrinks by this power of the same factor. At 1 that is a DDIM step
# (arXiv 2010.02502), which leaves the chains too smooth; at 0 they take old noise for texture.
SHRINKING = 0.8
FIRST_ROUND = 32
DESCENT_STEPS = 12


class Decoder(Protocol):
    mixing: Tensor

    def __call__(self, z: Tensor, tau: float, view: int) -> Decoded: ...


class Run(NamedTuple):
    """The `tally` of the draws, and the conditional mean at the latent's `mode` (*shape)."""

    tally: Tally
    mode: Tensor


def run_chains(
    decode: Decoder,
    dynamics: LatentLangevin,
    shape: Shape,
    level: float,
    most_draws: int,
    finished: Callable[[Tally], bool],
    generator: torch.Generator,
) -> Run:
    """One chain for each group, from noise around the grey `level`, until they are `finished`."""
    views, final = iter(range(2**62)), dynamics.tau

    def estimate(chains: Chains, tau: float) -> Estimate:
        decoded = decode(chains.z, tau, next(views))
        residual = BandResidual(decoded.bands, decode.mixing)
        return dynamics.estimate(chains.z, decoded.mean, residual, tau)

    z, move, noise = normal(decode.mixing, generator, 3, GROUPS, *shape)
    chains = Chains(level + MOST_NOISE * z, 0 * move, noise)
    steps = math.ceil(math.log(final / MOST_NOISE, COOLING))
    factor = (final / MOST_NOISE) ** (1 / max(steps, 1))
    for number in range(steps + SETTLING_STEPS):
        tau = final / factor ** max(steps - number, 0)
        found = estimate(chains, tau)
        chains = dynamics.step(chains, found, tau, generator)
        if number < steps:
            chains = chains._replace(z=found.image.lerp(chains.z, factor**SHRINKING))

    tally, due = Tally(shape), min(FIRST_ROUND, most_draws)
    while tally.made < due:
        found = estimate(chains, final)
        tally.add(chains.z, found, dynamics, generator)
        chains = dynamics.step(chains, found, final, generator)
        if tally.made == due and not finished(tally):
            due = min(due + max(due // 8, 8), most_draws)

    start = tally.mean[None]
    chains = Chains(start, 0 * start, 0 * start)
    for _ in range(DESCENT_STEPS):
        chains = dynamics.step(chains, found := estimate(chains, final), final, None)
    return Run(tally, found.image[0])
