"""The decoder's residual: octave bands of spatial frequency, each with its own variance map.

A denoiser's errors are correlated. In a flat region they are small and smooth, and along an edge
large and fine. Independent pixels would make the interval for a region's mean far too narrow.
Images are (batch, channel, height, width), and a band axis comes second. In a volume, the bands
are those of each plane.
"""

from collections.abc import Iterable

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from latentinv.arrays.tensors import normal

# The widths, in pixels, of the Gaussian low-pass filters between neighbouring bands.
WIDTHS = (0.8, 1.8, 4.0)
BANDS = len(WIDTHS) + 1
# The coarsest band's correlation is below 0.02 at this distance, so it does not wrap around.
MARGIN = 16
# Frequencies with less than this share of the largest power hold about that share of the variance.
NEGLIGIBLE = 1e-4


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
        self.variance = variances.sum(1)
        """That of each pixel."""
        self.band_variances = variances.flatten(2).mean((0, 2))
        """That of each band, averaged over the pixels and the batch."""
        height, width = (
            next_fast_len(side + MARGIN, real=True) if side > 1 else 1
            for side in variances.shape[-2:]
        )
        self.size, self.power = (height, width), unit_band_power(height, width, variances)[:, 0]

    def times(self, images: Tensor) -> Tensor:
        """C `images`."""
        spectra = (
            torch.fft.rfft2(scales * images, self.size).mul_(power)
            for scales, power in zip(self.scales.unbind(1), self.power, strict=True)
        )
        fields = (torch.fft.irfft2(spectrum, self.size) for spectrum in spectra)
        return self._summed(fields, self.mixing @ self.mixing.mT)

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        leading = count, *self.scales.shape[2:-2]
        fields = (_stationary_noise(own, leading, self.size[1], generator) for own in self.power)
        return self._summed(fields, self.mixing)

    def _summed(self, fields: Iterable[Tensor], mixing: Tensor) -> Tensor:
        """Σ_b s_b · `mixing`_b `fields`_b. One band at a time takes a quarter of the memory."""
        (height, width), total = self.scales.shape[-2:], self.scales.new_zeros(())
        for scales, field, matrix in zip(self.scales.unbind(1), fields, mixing, strict=True):
            field = field[..., :height, :width]
            if len(matrix) > 1:
                field = torch.einsum("ij,nj...->ni...", matrix, field)
            total = torch.addcmul(total, scales, field)
        return total


def _stationary_noise(
    power: Tensor, leading: tuple[int, ...], width: int, generator: torch.Generator
) -> Tensor:
    """Fields (*leading, height, width) with this `power` spectrum, as `rfft2` orders it.

    Their Fourier coefficients are drawn directly, and only in the columns that have any power.
    """
    columns = int((power.amax(0) > NEGLIGIBLE * power.max()).nonzero()[-1]) + 1
    amplitude = (power[:, :columns] / 2).sqrt()
    waves = normal(power, generator, *leading, *amplitude.shape, 2).mul_(amplitude[..., None])
    rows = torch.fft.ifft(torch.view_as_complex(waves), dim=-2, norm="ortho")
    # The constant wave along a row is real, as is the one that alternates from pixel to pixel.
    real = [0, columns - 1] if 2 * (columns - 1) == width else [0]
    rows[..., real] = (2**0.5 * rows[..., real].real).to(rows.dtype)
    return torch.fft.irfft(rows, width, norm="ortho")
