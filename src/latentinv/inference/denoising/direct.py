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
from latentinv.diagnostics.accuracy import Failure, Moments
from latentinv.diagnostics.convergence import GROUPS
from latentinv.inference.denoising.langevin import LatentLangevin
from latentinv.inference.denoising.summary import Found, chains_of, traced_pixels
from latentinv.inference.results import Verdict
from latentinv.inference.summary import image_accuracy
from latentinv.linalg.spectrum import Spectrum
from latentinv.priors.denoising.bands import BandResidual
from latentinv.priors.denoising.decoder import VIEWS, TiledDecoder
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
        surprise=float(((z - mean).square() + variance).mean()) / tau**2,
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
    last, sums = [filled] * GROUPS, y.new_zeros(GROUPS, *y.shape[1:])
    squares, variance, bands = 0 * filled, 0 * filled, y.new_zeros(())
    kept, traces, totals, surprise = list[Tensor](), list[Tensor](), list[Tensor](), 0.0
    for made in range(2, sampler.max_draws + 1, 2):
        for group in range(GROUPS):
            added, unseen = normal(y, generator, 2, *y.shape)
            added = tau * spectrum.apply([(dynamics.q.sqrt(), added)])
            unseen = tau * spectrum.apply([(dynamics.m.sqrt(), unseen)]) if missing.any() else 0 * y
            for sign in 1, -1:
                data = (last[group] + sign * unseen).where(missing, y)
                z = data + sign * added
                decoded = decode(z, tau, next(views))
                residual = BandResidual(decoded.bands, decode.mixing)
                score = spectrum.apply([(spectrum.nodes, data - decoded.mean)])
                image = dynamics.estimate(z, decoded.mean, residual, score, tau).image
                # Sums around a first guess keep their precision in float32.
                kept += [image] if len(kept) < count else []
                offset = image - kept[0]
                sums[group] += offset[0]
                squares, variance = squares + offset.square(), variance + decoded.variance
                bands = bands + decoded.bands
                surprise += float(((z - decoded.mean).square() + decoded.variance).mean())
                traces.append(z.flatten()[traced_pixels(y.shape[1:])])
                totals.append(offset.sum())
                if missing.any():
                    last[group] = image + decoded.variance.sqrt() * normal(y, generator)
        passes = GROUPS * made
        if made == 2:
            residual = BandResidual(bands / passes, decode.mixing)
            deviations = torch.cat([dynamics.deviation(residual, generator) for _ in range(count)])
            # So few draws would give each pixel's variance poorly, but tell how much it shrinks.
            shrinking = deviations.square().mean() / (variance.mean() / passes)
        explored = (squares / passes - (sums.mean(0) / made).square()).clamp_min(0)
        moments = Moments(
            (kept[0] + sums / made).flatten(1),
            (explored + shrinking * variance / passes).flatten(),
            torch.stack(totals).var() + deviations.flatten(1).sum(1).square().mean(),
        )
        errors = image_accuracy(decode.prior, moments)
        if not (failure := errors.failure(sampler.tolerance)):
            break
    for number, draw in enumerate(deviations):
        draw += kept[number % len(kept)][0]
    by_group = torch.stack(traces).view(-1, GROUPS, 2, len(traces[0])).transpose(0, 1)
    return Found(
        mean=moments.means.mean(0),
        variance=moments.variance,
        mode=moments.means.mean(0),
        draws=deviations.flatten(1),
        surprise=surprise / passes / tau**2,
        chains=chains_of(by_group.flatten(1, 2), made=0),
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
