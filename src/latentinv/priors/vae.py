"""The variational autoencoder and its ELBO. Images are in the prior's internal unit."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from latentinv.arrays.tensors import Shape
from latentinv.errors import require_positive
from latentinv.priors.latent import CorrelatedCodes, StandardCodes
from latentinv.priors.networks import Networks

SHARPNESS = 12.0
VARIANCE_FLOOR = 1e-8
VALUES_A_LATENT = 4


class SoftClip(nn.Module):
    """softplus(u) - softplus(u - 1): the identity inside [0, 1], with rounded corners."""

    def forward(self, u: Tensor) -> Tensor:
        tail = math.exp(-SHARPNESS)
        return ((u * -SHARPNESS).sigmoid() * (1 - tail) + tail).log() / -SHARPNESS


class Affine(nn.Module):
    """`offset + scale * x`, in at least float32."""

    def __init__(self, offset: float, scale: float) -> None:
        super().__init__()
        self.offset, self.scale = offset, scale

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(torch.promote_types(x.dtype, torch.float32)) * self.scale
        return x + self.offset if self.offset else x

    def inverse(self, x: Tensor) -> Tensor:
        return x if (self.offset, self.scale) == (0, 1) else (x - self.offset) / self.scale


class Terms(NamedTuple):
    """A batch's mean squared error a pixel, and its mean KL divergence an image."""

    error: Tensor
    divergence: Tensor


class VAE(nn.Module):
    """Gaussian `codes` z and x | z ~ N(decoder(z), variance I), with a Gaussian encoder.

    The decoder is `link(field(z))`. If `bounded`, the link keeps images within [0, 1].

    Residuals of neighbouring pixels are alike, so a large image has far fewer independent ones
    than pixels. Training makes up for that by counting the KL divergence `redundancy` times.
    """

    def __init__(
        self,
        architecture: type[Networks],
        options: dict[str, Any],
        shape: Shape,
        latent_dim: int,
        bounded: bool,
    ) -> None:
        super().__init__()
        require_positive(latent_dim=latent_dim)
        self.architecture, self.options = architecture, options
        self.shape, self.latent_dim, self.bounded = shape, latent_dim, bounded
        networks = architecture(shape, latent_dim, **options)
        self.encoder = networks.encoder
        self.field = nn.Sequential(networks.decoder, Affine(0.0, 0.25))
        self.link = SoftClip() if bounded and networks.squash else nn.Identity()
        self.codes = CorrelatedCodes(latent_dim) if networks.spatial else StandardCodes()
        share = math.prod(shape) / (VALUES_A_LATENT * latent_dim)
        self.redundancy = max(share, 1.0) if networks.spatial else 1.0

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log variance of q(z|x), each (batch, latent)."""
        mean, log_variance = self.encoder(x).float().chunk(2, 1)
        # A narrow q at the start keeps latent units from being given up before they are useful.
        return mean, (log_variance - 4).clamp(-30, 10)

    def terms(self, x: Tensor, white: Tensor) -> Terms:
        """The ELBO's parts, with z reparameterised by standard normal `white` (batch, latent)."""
        mean, log_variance = self.encode(x)
        decoded = self.link(self.field(mean + (log_variance / 2).exp() * white))
        divergence = self.codes.divergence(mean, log_variance).mean()
        return Terms(nn.functional.mse_loss(decoded, x), divergence)

    def elbo(self, terms: Terms, weight: float = 1.0) -> Tensor:
        """The ELBO an image, with the KL divergence counted `weight` times.

        The decoder's variance is learned in closed form: its optimum is the mean squared error.
        """
        variance = terms.error + VARIANCE_FLOOR
        fit = math.prod(self.shape) / 2 * ((2 * math.pi * variance).log() + 1)
        return -fit - weight * terms.divergence
