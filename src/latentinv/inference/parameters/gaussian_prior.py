"""A Gaussian with the prior's second moments, under which the evidence is cheap to maximise."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy import fft
from torch import Tensor

from latentinv.arrays.tensors import Shape
from latentinv.inference.noise_level import prior_moments
from latentinv.limits import is_large
from latentinv.priors.denoising.prior import DRAWN_SIDE, DenoisingPrior
from latentinv.priors.families import AnyPrior

# The prior standard deviations of an image's own gain and tilt. Photographs differ in power by
# factors of about e², and by about 0.4 in an exponent of 2.4.
GAIN_SPREAD, TILT_SPREAD = 2.0, 0.15
# The tilt leaves the power as it is at this quantile, which most operators still measure well.
PIVOT = 0.97
# The spectrum is averaged over rings of this width in octaves. The innermost has so many waves.
RING, INNER_WAVES = 0.5, 16


@dataclass(frozen=True)
class GaussianPrior:
    """Flat images in the prior's internal unit: the `mean`, plus independent coefficients.

    `analyse` turns images (image, pixel) into their coefficients in an orthonormal basis, and
    `synthesise` turns them back. The logarithm of their variances is `log_power` (pixel,), plus a
    sum of the `features` (2, pixel), whose two weights are each image's own and standard normal.
    These are a gain, for its contrast, and a tilt of the spectrum, for its roughness.
    `examples` (image, *shape) are images of the prior itself, in the user's unit.
    """

    prior: AnyPrior
    examples: Tensor
    mean: Tensor
    log_power: Tensor
    features: Tensor
    analyse: Callable[[Tensor], Tensor]
    synthesise: Callable[[Tensor], Tensor]


def gaussian_prior(prior: AnyPrior) -> GaussianPrior:
    """A prior for small images of one size keeps its whole covariance. Others become stationary."""
    examples, shape = prior.examples_or_draws(), prior.shape
    analyse: Callable[[Tensor], Tensor] = partial(_transformed, fft.dctn, shape)
    synthesise: Callable[[Tensor], Tensor] = partial(_transformed, fft.idctn, shape)
    if isinstance(prior, DenoisingPrior):
        # Beyond this corner, the examples only repeat in mirrored copies.
        drawn = DRAWN_SIDE**2 if prior.denoiser.signal else DRAWN_SIDE
        corner = [slice(max(prior.reserve.shape[2:]) if len(prior.reserve) else drawn)]
        x = prior.units.inverse(examples[:, :, *corner * (len(shape) - 1)]).float()
        mean = x.flatten(2).mean((0, 2))
        log_power = _log_spectrum(x - mean.view(-1, *[1] * (len(shape) - 1)), shape)
        mean = mean.repeat_interleave(math.prod(shape[1:]))
    elif is_large(shape):
        x = prior.units.inverse(examples).float()
        mean, log_power = x.mean(0).flatten(), _log_spectrum(x - x.mean(0), shape)
    else:
        mean, rows = prior_moments(prior, small=True)
        power, basis = torch.linalg.eigh(rows.T @ rows)
        mean, log_power = mean[0], power.clamp_min(1e-12 * power.max()).log()
        analyse, synthesise = basis.__rmatmul__, basis.T.__rmatmul__
    # Rounding in float32 would hide the noise of a very exact measurement. Large ones never are.
    dtype = torch.float32 if is_large(shape) else torch.float64
    mean, log_power = mean.to(dtype), log_power.to(dtype)
    tilt = log_power - float(np.quantile(log_power.numpy(), PIVOT))
    features = torch.stack([torch.full_like(tilt, GAIN_SPREAD), TILT_SPREAD * tilt])
    return GaussianPrior(prior, examples, mean, log_power, features, analyse, synthesise)


def _transformed(transform: Callable[..., np.ndarray], shape: tuple[int, ...], x: Tensor) -> Tensor:
    """A cosine transform of flat images. Unlike Fourier's, it sees no edge at the border.

    It runs over the channels too, which all but decorrelates colours.
    """
    axes = [axis for axis, side in enumerate(shape, 1) if side > 1]
    values, workers = x.unflatten(1, shape).numpy(), torch.get_num_threads()
    return torch.from_numpy(transform(values, axes=axes, norm="ortho", workers=workers)).flatten(1)


def _octaves(sides: tuple[int, ...]) -> Tensor:
    """The base-2 logarithm of each cosine's frequency, flat, without the constant one."""
    axes = torch.meshgrid(*(torch.arange(side) / (2 * side) for side in sides), indexing="ij")
    return torch.stack(axes).square().sum(0).flatten()[1:].log2() / 2


def _log_spectrum(x: Tensor, shape: Shape) -> Tensor:
    """The typical isotropic spectrum (pixel,) for `shape`, from images `x` of any size.

    Averaging logarithms keeps the image with the most contrast from deciding the shape. Below the
    frequencies that `x` holds, the spectrum goes on as a power law.
    """
    power = _transformed(fft.dctn, tuple(x.shape[1:]), x.flatten(1)).view_as(x).flatten(2).square()
    own, wanted = _octaves(tuple(x.shape[2:])), _octaves(shape[1:]).numpy()
    inner = own.sort().values[: min(INNER_WAVES, len(own) // 4 + 1)][-1]
    ring = ((own - inner) / RING).ceil().clamp_min(0).unique(return_inverse=True)[1]
    places, means = (
        values.new_zeros(*values.shape[:-1], int(ring.max()) + 1).index_add_(-1, ring, values)
        / ring.bincount()
        for values in (own, power[..., 1:])
    )
    # The floor gives a blank example the shape of the others' spectrum.
    rings = (means + 1e-4 * means.mean(0) + 1e-20).log().mean(0).numpy()
    spectra = []
    for values, constant in zip(rings, power[..., 0].mean(0), strict=True):
        slope = np.polyfit(places, values, 1)[0] if len(places) > 1 else 0.0
        waves = np.interp(wanted, places, values - slope * places.numpy()) + slope * wanted
        level = float(constant) * math.prod(shape[1:]) / power.shape[2]
        spectra.append(np.append(max(math.log(level + 1e-20), waves.max()), waves))
    return torch.from_numpy(np.concatenate(spectra))
