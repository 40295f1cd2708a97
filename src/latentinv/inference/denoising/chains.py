"""Running the chains of one observation: cooling, then drawing until the images are accurate."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from latentinv.arrays.tensors import Shape, normal
from latentinv.diagnostics.convergence import GROUPS
from latentinv.inference.denoising.langevin import Chains, Estimate, LatentLangevin
from latentinv.inference.denoising.summary import Tally
from latentinv.priors.denoising.bands import BandResidual, pink
from latentinv.priors.denoising.network import LEAST_NOISE, MOST_NOISE, Decoded

# τ falls by this factor at each step of cooling, and the chains then settle for some steps.
COOLING = 0.82
SETTLING_STEPS = 6
# As τ falls, z - E[x | z, y] shrinks by this power of the same factor. At 1 that is a DDIM step
# (arXiv 2010.02502), which leaves the chains too smooth; at 0 they take old noise for texture.
SHRINKING = 0.86
ROUND_DRAWS = 32
# Even the largest τ does not hide an image's coarsest features, so chains start with some of their
# own. Otherwise they would all agree on a flat grey wherever a large region is unmeasured.
CONTRAST = 0.2
DESCENT_STEPS, DESCENT_SHARE = 12, 0.7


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
    """One chain for each group, from noise around the grey `level`, until they are `finished`.

    Each round starts afresh. A network's score is not quite a gradient, and a long chain can follow
    its errors into stripes that the measurement does not see, and never leave them.
    """
    views, final = iter(range(2**62)), dynamics.tau

    def estimate(chains: Chains, tau: float) -> Estimate:
        decoded = decode(chains.z, tau, next(views))
        residual = BandResidual(decoded.bands, decode.mixing)
        return dynamics.estimate(chains.z, decoded.mean, residual, tau)

    def cooled() -> Chains:
        scene, z, noise = normal(decode.mixing, generator, 3, GROUPS, *shape)
        start = level + CONTRAST * pink(scene) + MOST_NOISE * z
        chains = Chains(start, torch.zeros_like(z), noise)
        steps = math.ceil(math.log(final / MOST_NOISE, COOLING))
        factor = (final / MOST_NOISE) ** (1 / max(steps, 1))
        for number in range(steps + SETTLING_STEPS):
            tau = final / factor ** max(steps - number, 0)
            found = estimate(chains, tau)
            chains = dynamics.step(chains, found, tau, generator)
            if number < steps:
                chains = chains._replace(z=found.image.lerp(chains.z, factor**SHRINKING))
        return chains

    tally = Tally(shape)
    while not tally.made or (tally.made < most_draws and not finished(tally)):
        chains = cooled()
        for _ in range(min(ROUND_DRAWS, most_draws - tally.made)):
            found = estimate(chains, final)
            tally.add(chains.z, found, dynamics, generator)
            chains = dynamics.step(chains, found, final, generator)

    # At the full τ, the decoder would take a latent without noise for a smooth image.
    start, tau = tally.mean[None], max(DESCENT_SHARE * final, LEAST_NOISE)
    chains = Chains(start, 0 * start, 0 * start)
    for _ in range(DESCENT_STEPS):
        chains = dynamics.step(chains, found := estimate(chains, tau), tau, None)
    return Run(tally, found.image[0])
