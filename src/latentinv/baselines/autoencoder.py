"""The best fit to the data over the latent of a plain autoencoder."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from latentinv.baselines.problem import Estimate, Problem
from latentinv.baselines.system import System
from latentinv.decoding import Decoder
from latentinv.priors.vae import Affine
from latentinv.problem.likelihood import LatentTarget, Likelihood
from latentinv.samplers.descent import best_mode

STARTS = 12
BLOCK = 32
# A metric decodes an image for every latent.
BLOCK_VALUES = 2**23


@dataclass(frozen=True)
class Autoencoder:
    """`decoder` maps latents of about unit size to images, and `codes` are those of examples."""

    decoder: nn.Module
    codes: Tensor


@torch.no_grad()
def autoencoder(problem: Problem, trained: Autoencoder) -> Estimate:
    """Minimise the misfit, with no prior, from the codes that fit best."""
    decode = Decoder(trained.decoder, torch.device("cpu"))

    def nearest(system: System) -> dict[str, Tensor]:
        parts = trained.codes.split(64)
        clean = torch.cat([system.forward(decode(part).double()) for part in parts])
        order = torch.cdist(system.data, clean).argsort(1)
        return {"z": trained.codes[order[:, :STARTS]]}

    starts, best = (
        problem.gather(nearest)["z"],
        trained.codes.new_empty(len(problem.y), trained.codes.shape[1]),
    )
    size = min(max(BLOCK_VALUES // (math.prod(problem.shape) * best.shape[1]), 1), BLOCK)
    for group in problem.groups:
        noise = problem.noise.of(problem.y, group[:1])
        for index in group.split(size):
            y, operator = problem.y[index].float().nan_to_num(0), problem.operator.of(group[:1])
            likelihood = Likelihood(y, operator, noise, Affine(0, 1))
            target = LatentTarget(likelihood, decode, best.shape[1], log_weight=_no_prior)
            z = starts[index]
            for _ in range(2):
                z = best_mode(target, z[:, :, None], z[..., :1])[:, None]
            best[index] = z[:, 0]
    return Estimate(problem.images(decode(best)))


def _no_prior(z: Tensor) -> Tensor:
    return z.square().sum(-1) / 2
