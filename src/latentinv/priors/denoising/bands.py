"""The decoder's residual: octave bands of spatial frequency, each with its own variance map.

A denoiser's errors are correlated. In a flat region they are small and smooth, and along an edge
large and fine. Independent pixels would make the interval for a region's mean far too narrow.
Images are (batch, channel, height, width), and a band axis comes second. In a volume, the bands
are those of each plane.
"""

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from latentinv.arrays.tensors import normal

# The widths, in pixels, of the Gaussian low-pass filters between neighbouring bands.
WIDTHS = (0.8, 1.8, 4.0)
BANDS = len(WIDTHS) + 1
# The coarsest band's correlation is below 0.02 at this distance, so it does not wrap around.
MARGIN = 16


def band_power(height: int, width: int, like: Tensor) -> Tensor:
    """Each band's share (band, 1, *frequencies) of white noise, as `rfft2` orders them."""
    down = torch.fft.fftfreq(height, dtype=like.dtype, device=like.device)
    right = torch.fft.rfftfreq(width, dtype=like.dtype, device=like.device)
    squared = (2 * torch.pi) ** 2 * (down[:, None].square() + right.square())
    passed = [(-squared * own**2).exp() for own in (0.0, *WIDTHS)]
    return -torch.stack([*passed, torch.zeros_like(squared)]).diff(dim=0)[:, None]


def unit_band_power(height: int, width: int, like: Tensor) -> Tensor:
    """`band_power`, scaled so that each band has unit variance."""
    power = band_power(height, width, like)
    return power / torch.fft.irfft2(power, (height, width))[..., :1, :1]


def _broadcast(power: Tensor, ndim: int) -> Tensor:
    """`band_power` for a batch of `ndim` axes, which has a depth if it is of volumes."""
    return power[:, None] if ndim == 5 else power


def pink(white: Tensor, power: float = 1.0) -> Tensor:
    """Noise of unit variance whose amplitude falls as the frequency to this `power`.

    At a power of one every octave has the same energy, as in most scenes.
    """
    height, width = white.shape[-2:]
    frequency = torch.fft.fftfreq(height)[:, None].hypot(torch.fft.rfftfreq(width))
    response = ((frequency + 1 / max(height, width)) ** -power).to(white)
    variance = torch.fft.irfft2(response.square(), (height, width))[0, 0]
    return torch.fft.irfft2(torch.fft.rfft2(white) * response / variance.sqrt(), (height, width))


def split_into_bands(images: Tensor) -> Tensor:
    """The bands (batch, band, channel, height, width), whose energies add up to the images'."""
    size = images.shape[-2:]
    power = _broadcast(band_power(size[0], size[1], images), images.ndim)
    spectra = torch.fft.rfft2(images)[:, None] * power.sqrt()
    return torch.fft.irfft2(spectra, size)


def band_shares(images: Tensor) -> Tensor:
    """Each band's share (band,) of the `images`' energy, over the share that white noise has."""
    energies = split_into_bands(images).square().flatten(2).mean((0, 2))
    size = images.shape[-2:]
    white = torch.fft.irfft2(band_power(size[0], size[1], images), size)[:, 0, 0, 0]
    return energies / (white * energies.sum()).clamp_min(1e-30)


def unmixed(energies: Tensor) -> Tensor:
    """The variances of `BandResidual` whose draws have these `energies` in the bands.

    Neighbouring bands overlap, so a draw of one has some of its energy in the others.
    """
    size = (1, 256) if energies.shape[-2] == 1 else (64, 64)
    power = band_power(*size, energies)[:, 0]
    overlap = torch.fft.irfft2(power[:, None] * power, size)[..., 0, 0]
    variances = torch.linalg.inv(overlap / overlap.sum(0)) @ energies.flatten(2)
    return variances.view_as(energies).maximum(0.05 * energies)


class BandResidual:
    """r = Σ_b s_b · (stationary noise of unit variance in band b), with the covariance C.

    `variances` (batch, band, channel, height, width) are the s_b², with a batch of one if they are
    shared. `mixing` (band, channel, channel) is a root of each band's correlation across channels.
    """

    def __init__(self, variances: Tensor, mixing: Tensor) -> None:
        self.scales, self.mixing = variances.sqrt(), mixing
        height, width = (
            next_fast_len(side + MARGIN, real=True) if side > 1 else 1
            for side in variances.shape[-2:]
        )
        self.size, power = (height, width), unit_band_power(height, width, variances)
        self.power = _broadcast(power, variances.ndim - 1)

    def times(self, images: Tensor) -> Tensor:
        """C `images`."""
        spectra = torch.fft.rfft2(self.scales * images[:, None], self.size) * self.power
        return self._summed(spectra, self.mixing @ self.mixing.mT)

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        white = normal(self.scales, generator, count, *self.scales.shape[1:-2], *self.size)
        return self._summed(torch.fft.rfft2(white) * self.power.sqrt(), self.mixing)

    def _summed(self, spectra: Tensor, mixing: Tensor) -> Tensor:
        height, width = self.scales.shape[-2:]
        bands = torch.fft.irfft2(spectra, self.size)[..., :height, :width]
        if mixing.shape[-1] > 1:
            bands = torch.einsum("bij,nbj...->nbi...", mixing, bands)
        return (self.scales * bands).sum(1)
