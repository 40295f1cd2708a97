"""Trusting the best measured directions a little less, so that a sampler need not resolve them.

In tomography, every view measures the image's coarsest features again, and rays through air have
little noise. Those few directions set the largest eigenvalue of A'A, and with it the cost of every
function of that matrix, yet they add almost nothing to a pixel's variance.

So the whitened data are split into bands of frequency along the detector, and each value of each
band is scaled by a factor of at most one. The bands form a tight frame, so this map W has W'W ≤ I.
Taking W y to have unit noise is therefore the same as assuming a larger noise covariance: the
posterior is a little wider than it could be, and never narrower.
"""

import math

import torch
from scipy.fft import next_fast_len
from torch import Tensor, nn

from latentinv.noise import GaussianNoise
from latentinv.operators import LinearOperator
from latentinv.priors.vae import Affine
from latentinv.problem.whitening import WeightedOperator

# Damping may add this share to the mean variance of the pixels, under a white prior of variance τ².
MOST_LOSS = 0.01
# The caps on τ² A'A to choose from. The last keeps it within what polynomials can follow.
CAPS = tuple(2 ** (half / 2) for half in range(4, 21))
# Each band lies this factor below the last. More bands would cost more than their precision saves.
BAND_RATIO = 4
# Filtering has its own cost, so it has to lower the largest eigenvalue by at least this factor.
LEAST_SAVING = 4
# τ is at least the noise of the rays at this quantile, but need not pass the second figure.
# Below that, chains on validation slices were too slow to find thin bone, and covered too little.
NOISY_RAYS, AMPLE_TAU = 0.9, 0.15
# With fewer rays than half the pixels, τ is also this many times the prior's. On a measured scan,
# twice the prior's took double the time, and followed the errors of the model more closely.
SPARSE_FACTOR = 2.5


class DampedOperator(WeightedOperator):
    """Its white data are (batch, band * row), for a prior with the noise level `tau`.

    They are those of a `WeightedOperator` if there is little to gain, if the noise is correlated,
    or if the operator does not state its `stiffness`. The chains should use a τ of `least_tau` or
    more, so that they move freely where only the noisier rays see the image.
    """

    def __init__(
        self,
        y: Tensor,
        operator: LinearOperator,
        noise: GaussianNoise,
        units: Affine,
        device: torch.device,
        tau: float,
    ) -> None:
        super().__init__(y, operator, noise, units, device)
        self._factors: Tensor | None = None
        self.least_tau = 0.0
        length = operator.output_shape[-1]
        bands = torch.arange(math.ceil(math.log(length, BAND_RATIO)) or 1)
        centres = 0.5 * float(BAND_RATIO) ** -bands
        if noise.full or (stiffness := operator.stiffness(centres)) is None:
            return
        self._size = next_fast_len(length, real=True)
        self._windows = _windows(self._size, len(bands)).to(device)
        precision = (units.scale * self.whitening.weights).square().view(-1, length)
        stiffness = stiffness.to(precision).view(len(bands), -1, length)
        # Where several views measure the same direction, each has only a part of it.
        directions = (stiffness[:1] / stiffness).nan_to_num(0) * self.seen.view(-1, length)
        directions *= self._windows.square().mean(-1, keepdim=True)
        sparse = bool(directions.sum() < self.pixels / 2)
        wanted = max(_ray_noise(stiffness[0], precision), SPARSE_FACTOR * tau * sparse)
        self.least_tau = min(wanted, AMPLE_TAU)
        precision *= max(tau, self.least_tau) ** 2
        t = stiffness * torch.stack([_spread(precision, 0.25 / float(f)) for f in centres])
        cap = _lowest_cap(t, directions, self.pixels)
        if t.max() > LEAST_SAVING * cap:
            padded = nn.functional.pad(t, (0, self._size - length), mode="replicate")
            self._factors = (cap / padded).clamp_max(1).sqrt()

    @property
    def damps(self) -> bool:
        """Whether its white data have less than unit noise, in the stiffest directions."""
        return self._factors is not None

    def white_data(self, y: Tensor) -> Tensor:
        return self._damped(super().white_data(y))

    def white_forward(self, x: Tensor) -> Tensor:
        return self._damped(super().white_forward(x))

    def white_adjoint(self, data: Tensor) -> Tensor:
        if self._factors is not None:
            bands = data.view(-1, *self._factors.shape) * self._factors.to(data)
            spectrum = (torch.fft.rfft(bands) * self._windows.to(data)).sum(1)
            rows = torch.fft.irfft(spectrum, self._size)
            data = rows[..., : self.operator.output_shape[-1]].flatten(1)
        return super().white_adjoint(data)

    def _damped(self, data: Tensor) -> Tensor:
        if self._factors is None:
            return data
        rows = data.view(len(data), 1, -1, self.operator.output_shape[-1])
        spectra = torch.fft.rfft(rows, self._size) * self._windows.to(data)
        return (torch.fft.irfft(spectra, self._size) * self._factors.to(data)).flatten(1)


def _ray_noise(chords: Tensor, precision: Tensor) -> float:
    """That of the noisier rays, as a pixel's value. Rays that only clip a corner are left out."""
    own = (chords * precision)[(chords > chords.max() / 2) & (precision > 0)]
    rank = math.ceil((1 - NOISY_RAYS) * len(own))
    return float(own.kthvalue(rank).values.rsqrt()) if rank else 0.0


def _windows(size: int, count: int) -> Tensor:
    """(band, 1, frequency), from the highest band down. Their squares sum to one."""
    place = ((0.5 / torch.fft.rfftfreq(size)).log() / math.log(BAND_RATIO)).clamp(0, count - 1)
    return (1 - (place - torch.arange(count)[:, None, None]).abs()).clamp_min(0).sqrt()


def _spread(values: Tensor, reach: float) -> Tensor:
    """The larger of each value (row, detector) and the mean of those within `reach` of it."""
    half = math.ceil(reach)
    means = nn.functional.avg_pool1d(values, 2 * half + 1, 1, half, count_include_pad=False)
    return values.maximum(means)


def _lowest_cap(t: Tensor, directions: Tensor, pixels: int) -> float:
    """For so many `directions` with each eigenvalue `t`, where the variance is τ² / (1 + t)."""
    unmeasured = max(pixels - float(directions.sum()), 0)

    def variance(cap: float) -> float:
        return unmeasured + float((directions / (1 + t.clamp_max(cap))).sum())

    allowed = (1 + MOST_LOSS) * variance(math.inf)
    return next((cap for cap in CAPS if variance(cap) <= allowed), CAPS[-1])
