"""From one observation's latent draws to its images, by perturbing and solving."""

import torch
from torch import Tensor

from latentinv.arrays.tensors import spread_index, thinned
from latentinv.inference.fixed_size.matrix_free.systems import BLOCK
from latentinv.inference.fixed_size.matrix_free.target import FreeTarget
from latentinv.inference.fixed_size.model import Model
from latentinv.inference.kept import packed
from latentinv.inference.solver import Parts
from latentinv.inference.summary import described

DRAWN_VALUES = 2**22
LATENTS = 256
MOST_KEPT = 512
# The share of clipping's pull on the mean that stays. With none, a pixel whose Gaussian mean is
# past a bound would be certain to lie at it.
CLIPPING_PULL = 0.2


def draw_count(pixels: int) -> int:
    return min(max(DRAWN_VALUES // pixels, 256), 2048)


def summarise(
    model: Model,
    target: FreeTarget,
    offset: Tensor | float,
    z: Tensor,
    mode: Tensor,
    generator: torch.Generator,
) -> Parts:
    """The images that a `Posterior` stores, from latents (chain, draw, latent).

    x = decode(z) + `offset` + r, and the target's data have had the offset taken off. A draw of r
    from its prior, moved by the gain on its own noisy misfit, is a draw from its posterior.
    """
    marginal, sensor, count = target.marginal, target.sensor, draw_count(model.pixels)
    covariance = marginal.covariance
    latents = thinned(z, count if covariance is None else max(LATENTS, count // 2))
    decoded = marginal.chunked(model.decode, latents)
    draws = decoded[torch.arange(count) * len(decoded) // count]
    estimates = torch.stack([decoded.mean(0), model.decode(mode[None])[0]])

    def condition(x: Tensor, noise: Tensor | float) -> None:
        misfit = target.data + noise - marginal.chunked(sensor.forward, x.to(marginal.like))
        x += marginal.chunked(marginal.gain, marginal.solve(misfit))

    if covariance is not None:
        condition(estimates, 0.0)
        for part in draws.split(BLOCK):
            part += marginal.chunked(lambda own: covariance.sample(len(own), generator), part)
            condition(part, sensor.noise(len(part), generator, marginal.like))
        # The mean is known more exactly than these draws give it.
        draws += estimates[0] - draws.mean(0, dtype=torch.float64)
    draws, best = draws + offset, estimates[1] + offset
    if model.local is not None and model.local.bounded:
        _, level, spread = model.local.saturation
        draws = _saturated(draws, level[0] - 3 * spread[0], level[1] + 3 * spread[1])
        best = best.clamp(*level)
    draws = model.images(draws)
    kept = packed(draws[spread_index(count, MOST_KEPT)])
    return described(draws) | kept | {"map": model.images(best)}


def _saturated(draws: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Gaussian `draws` (draw, pixel) within the bounds, with nearly the mean that they had.

    The Gaussian has the moments of a residual that is saturated already, so clipping it as it is
    would pull pixels away from a bound twice. Newton's method shifts each pixel to undo that.
    """
    wanted = draws.mean(0).clamp(low, high).lerp(draws.clamp(low, high).mean(0), CLIPPING_PULL)
    for _ in range(4):
        clipped = draws.clamp(low, high)
        inside = (clipped == draws).sum(0).clamp_min(1) / len(draws)
        draws = draws + (wanted - clipped.mean(0)) / inside
    return draws.clamp(low, high)
