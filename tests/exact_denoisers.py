"""Denoising priors whose decoder and posterior are known in closed form.

Run this file for the table of the sampler's errors in docs/any-size.md.
"""

import math
import warnings

import torch
from torch import nn

import latentinv as li
from latentinv.priors.denoising.bands import band_power
from latentinv.priors.denoising.network import Decoded
from latentinv.priors.denoising.prior import DenoisingPrior, Statistics
from latentinv.priors.vae import Affine

SIDE = 16
SHAPE = (1, SIDE, SIDE)
# The error is 0.3 of the noise's variance here, as it is at the τ of a prior for photographs.
TAU = 0.145


class Mixture(nn.Module):
    """Periodic Gaussian fields with a correlation `length`, around each of the `means`."""

    channels, signal, period = 1, False, (1, 1)

    def __init__(self, length, means=(0.0,), weights=(1.0,), std=0.15):
        super().__init__()
        down, right = torch.fft.fftfreq(SIDE)[:, None], torch.fft.rfftfreq(SIDE)
        power = (1 + (2 * math.pi * length) ** 2 * (down**2 + right**2)) ** -1.25
        self.power = std**2 * power / torch.fft.irfft2(power, SHAPE[1:])[0, 0]
        self.means = torch.stack([torch.as_tensor(own).expand(SHAPE) for own in means])
        self.weights = torch.tensor(weights)

    def filtered(self, x, response):
        return torch.fft.irfft2(torch.fft.rfft2(x) * response, SHAPE[1:])

    def forward(self, z, tau, offset=(0, 0)):
        noise, gaps = float(tau[0]) ** 2, z[:, None] - self.means
        scores = self.filtered(gaps, 1 / (self.power + noise))
        shares = (self.weights.log() - (gaps * scores).sum((2, 3, 4)) / 2).softmax(1)
        shares, each = shares[..., None, None, None], z[:, None] - noise * scores
        mean = (shares * each).sum(1)
        spectrum = band_power(SIDE, SIDE, z) * self.power * noise / (self.power + noise)
        bands = torch.fft.irfft2(spectrum, SHAPE[1:])[..., :1, :1].expand(len(z), -1, *SHAPE)
        return Decoded(mean, bands.sum(1) + (shares * (each - mean[:, None]) ** 2).sum(1), bands)

    def draw(self, mode=0):
        return self.means[mode] + self.filtered(torch.randn(1, *SHAPE), self.power.sqrt())

    def prior(self, tau=TAU):
        levels = Statistics.levels()
        errors = [self(self.draw(), tau.view(1)).bands.sum(1).mean() for tau in levels]
        statistics = Statistics(
            torch.stack(errors), torch.ones_like(levels), torch.ones(4, 1, 1), tau, scatter=0.0
        )
        unit = Affine(0.0, 1.0)
        return DenoisingPrior(self, statistics, unit, None, False, False, False, {}, SHAPE)

    def covariance(self):
        return self.filtered(torch.eye(SIDE**2).view(-1, *SHAPE), self.power).flatten(1).double()

    def posterior(self, y, operator, noise):
        """The mean and standard deviation (pixel,), and each mode's probability."""
        matrix, y = operator.dense(), y.flatten().double()
        covariance, means = self.covariance(), self.means.flatten(1).double()
        root = noise.factor((1, *operator.output_shape))
        total = matrix @ covariance @ matrix.T + (
            root @ root.T if noise.full else root[0].diag() ** 2
        )
        gaps = y - means @ matrix.T
        scores = torch.linalg.solve(total, gaps.T).T
        shares = (self.weights.log() - (gaps * scores).sum(1) / 2).softmax(0)
        each, cross = means + scores @ matrix @ covariance, matrix @ covariance
        within = (covariance - cross.T @ torch.linalg.solve(total, cross)).diagonal()
        mean = shares @ each
        return mean, (within + shares @ (each - mean) ** 2).sqrt(), shares


def errors(field, operator, noise, tolerance=0.03, max_draws=2048, tau=TAU):
    """The posterior, the RMS errors of its mean and `std` in true standard deviations."""
    torch.manual_seed(0)
    y = li.simulate(field.draw(), operator, noise)
    sampler = li.samplers.Langevin(tolerance=tolerance, max_draws=max_draws)
    post = li.invert(y, operator, noise, field.prior(tau), sampler)
    mean, std, _ = field.posterior(y, operator, noise)
    gaps = (post.mean.flatten() - mean) / std, post.std.flatten() / std - 1
    return post, *(float(gap.square().mean().sqrt()) for gap in gaps)


def two_modes(height, std=0.15):
    """A bump of this `height` that is there with a probability of 0.3."""
    axis = torch.arange(SIDE) - SIDE / 2
    bump = height * (-(axis[:, None] ** 2 + axis**2) / 8).exp()
    return Mixture(3.0, (0.0, bump), (0.7, 0.3), std)


def approximate_cases():
    """Problems in which τ² A'A exceeds the identity."""
    operators, smooth, quiet = li.operators, Mixture(3.0), li.GaussianNoise(0.01)
    hole = torch.ones(SIDE, SIDE)
    hole[6:11, 6:11] = 0
    return {
        "30% of the pixels": (smooth, operators.Subsampling(SHAPE, 0.3), quiet),
        "Downsampled by 2": (smooth, operators.Downsampling(SHAPE, 2), quiet),
        "Periodic blur": (smooth, operators.Blur(SHAPE, 1.0, boundary="periodic"), quiet),
        "Blur, zero boundary": (smooth, operators.Blur(SHAPE, 1.0), quiet),
        "Tomography": (smooth, operators.Tomography(SHAPE, 6), li.GaussianNoise(0.05)),
        "Two modes, in a hole": (two_modes(0.3), operators.Subsampling(SHAPE, mask=hole), quiet),
        "Two modes, blurred": (two_modes(0.15), operators.Blur(SHAPE, 1.0), quiet),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", li.TrustWarning)
    for name, problem in approximate_cases().items():
        post, bias, spread = errors(*problem)
        print(f"| {name} | {bias:.2f} | {spread:.2f} | {float(post.mc_error):.2f} |")
