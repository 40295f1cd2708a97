"""Denoising without a chain. Images are (batch, *shape), in the prior's internal unit.

If y = x + noise, and the noise is nowhere stronger than τ, then adding fresh noise to y gives an
exact draw of the latent z = x + τ ε. For white noise of the level τ there is nothing to add: z = y,
and the decoder's Gaussian is the posterior.
"""

import itertools
from typing import Any

import torch
from torch import Tensor, nn

from latentinv.arrays.tensors import normal
from latentinv.diagnostics.accuracy import Failure
from latentinv.diagnostics.convergence import GROUPS
from latentinv.inference.denoising.langevin import LatentLangevin
from latentinv.inference.denoising.summary import Found, chains_of
from latentinv.inference.denoising.tally import Spread, Tally, surprise, traced_pixels
from latentinv.inference.results import Verdict
from latentinv.inference.summary import image_accuracy
from latentinv.linalg.spectrum import Spectrum
from latentinv.priors.denoising.bands import BandResidual
from latentinv.priors.denoising.decoder import VIEWS, TiledDecoder
from latentinv.priors.denoising.network import Decoded
from latentinv.samplers import Sampler

# A missing value is redrawn from its neighbours at each pass. That forgets its start at once only
# if the holes are few, and none is as wide as this many pixels.
MOST_MISSING, WIDEST_HOLE = 0.05, 3


def white_denoising(
    decode: TiledDecoder, z: Tensor, tau: float, count: int, generator: torch.Generator
) -> Found:
    """The posterior with `count` draws, for one image `z`. There is no Monte Carlo error."""
    sums = [part / VIEWS for part in decode(z, tau, 0)]
    for view in range(1, VIEWS):
        for total, part in zip(sums, decode(z, tau, view), strict=True):
            total.add_(part, alpha=1 / VIEWS)
    mean, variance, bands = sums
    residual, draws = BandResidual(bands, decode.mixing), z.new_empty(count, *z.shape[1:])
    for part in draws.split(max(2**16 // z.numel(), 1)):
        torch.add(mean, residual.sample(len(part), generator), out=part)
    return Found(
        mean=mean.flatten(),
        variance=variance.flatten(),
        mode=mean.flatten(),
        draws=draws.flatten(1),
        surprise=surprise(z, mean, variance, tau),
        chains=chains_of(z.flatten()[traced_pixels(z.shape[1:])].expand(GROUPS, 1, -1), made=0),
        verdict=Verdict(torch.tensor([Failure.NONE]), torch.zeros(1)),
    )


def has_small_holes(y: Tensor) -> bool:
    """Whether `stationary_denoising` can serve the NaN in the image `y`."""
    missing = y.isnan().reshape(-1, 1, *y.shape[-2:]).float()
    window = [min(WIDEST_HOLE, side) for side in y.shape[-2:]]
    covered = nn.functional.avg_pool2d(missing, window, stride=1)
    return bool(missing.mean() <= MOST_MISSING and covered.max() < 0.99)


def stationary_denoising(
    decode: TiledDecoder,
    y: Tensor,
    spectrum: Spectrum,
    tau: float,
    sampler: Sampler[Any],
    count: int,
    generator: torch.Generator,
) -> Found:
    """The same for one image `y` whose noise is correlated, or that has small holes of NaN.

    The `spectrum` is that of the noise's precision. Each group draws its latents in pairs with
    opposite noise, which cancels most of their Monte Carlo error, and fills the holes by Gibbs
    sampling.
    """
    dynamics = LatentLangevin(spectrum, tau, normal(y, generator), independent=True)
    views, missing, filled = itertools.count(), y.isnan(), _neighbours_mean(y)
    if missing.any():
        filled = decode(filled, tau, next(views)).mean
    last, tally = filled.expand(GROUPS, *y.shape[1:]), Tally(tau)
    kept, bands = list[Tensor](), y.new_zeros(())
    for _ in range(sampler.max_draws // 2):
        added = tau * spectrum.apply([(dynamics.q.sqrt(), normal(last, generator))])
        unseen = 0 * y
        if missing.any():
            unseen = tau * spectrum.apply([(dynamics.m.sqrt(), normal(last, generator))])
        for sign in 1, -1:
            data = (last + sign * unseen).where(missing, y)
            z = data + sign * added
            # Two steps may be all there are, so each group has views of its own.
            each = [decode(own, tau, next(views)) for own in z.split(1)]
            decoded = Decoded(*map(torch.cat, zip(*each, strict=True)))
            residual = BandResidual(decoded.bands, decode.mixing)
            score = spectrum.apply([(spectrum.nodes, data - decoded.mean)])
            tally.add(z, found := dynamics.estimate(z, decoded.mean, residual, score, tau))
            kept += found.image if len(kept) < count else []
            bands = bands + decoded.bands.mean(0, keepdim=True)
            if missing.any():
                last = found.image + decoded.variance.sqrt() * normal(last, generator)
        residual = BandResidual(bands / tally.made, decode.mixing)
        if tally.made == 2:
            deviations = torch.cat([dynamics.deviation(residual, generator) for _ in range(count)])
            # So few draws would give each pixel's variance poorly, but tell how much it shrinks.
            shrinking = deviations.square().mean() / residual.variance.mean()
            total = deviations.flatten(1).sum(1).square().mean()
        moments = tally.moments(Spread(shrinking * residual.variance.flatten(), total))
        errors = image_accuracy(decode.prior, moments)
        if not (failure := errors.failure(sampler.tolerance)):
            break
    for number, draw in enumerate(deviations):
        draw += kept[number % len(kept)]
    return Found(
        mean=moments.means.mean(0),
        variance=moments.variance,
        mode=moments.means.mean(0),
        draws=deviations.flatten(1),
        surprise=tally.surprise,
        chains=chains_of(tally.traces, made=0),
        verdict=Verdict(torch.tensor([failure]), torch.tensor([errors.rms])),
    )


def _neighbours_mean(y: Tensor) -> Tensor:
    """`y` with each NaN replaced by the mean of the values around it."""
    planes = y.reshape(-1, 1, *y.shape[-2:])
    total, weight = (
        nn.functional.avg_pool2d(own, 2 * WIDEST_HOLE - 1, 1, WIDEST_HOLE - 1)
        for own in (planes.nan_to_num(0), (~planes.isnan()).to(y))
    )
    return (total / weight).view_as(y).where(y.isnan(), y)
