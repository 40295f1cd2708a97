"""A prior on images: a decoder of a Gaussian latent, and a Gaussian residual around it."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from latentinv.arrays.tensors import Array, as_tensor, image_shape, normal, stream
from latentinv.decoding import Decoder
from latentinv.errors import InputError, require_positive
from latentinv.linalg.covariance import Explicit
from latentinv.priors.covariance import checked_residual
from latentinv.priors.local import LocalResidual
from latentinv.priors.plotting import Plottable
from latentinv.priors.vae import Affine

# Draws that stand in for examples hold about this many values in all.
DRAWN_VALUES = 2**22
FEWEST_DRAWS, MOST_DRAWS = 64, 500


def checked_range(value_range: Sequence[float] | None) -> tuple[float, float] | None:
    """Check that a value range is (low, high), or None."""
    if value_range is None:
        return None
    if len(value_range) != 2 or not -math.inf < value_range[0] < value_range[1] < math.inf:
        raise InputError(f"value_range must be finite (low, high), got {tuple(value_range)}")
    return float(value_range[0]), float(value_range[1])


class Prior(Plottable):
    """z ~ N(0, latent_std² I) and x | z ~ N(decoder(z), residual).

    `decoder` maps (batch, latent) to images, flat or of `shape`. `residual` is a covariance
    (pixel, pixel), the variances (pixel,) of a diagonal one, or None for the overconfident manifold
    model x = decoder(z). With a `value_range`, no estimate, bound or draw leaves it.

    Inference works on the standard latent, and on images in an internal unit that `units` turns
    into the user's. The `unit_` members are in those terms.
    """

    local: LocalResidual | None = None
    """The local residual, if this prior has one and uses it."""
    widening_examples: int | None = 0
    """How many of the first examples set the local residual's width, or None if unknown."""

    def __init__(
        self,
        decoder: nn.Module,
        latent_dim: int,
        shape: Sequence[int],
        residual: Array | None,
        latent_std: float = 1.0,
        value_range: Sequence[float] | None = None,
    ) -> None:
        require_positive(latent_dim=latent_dim, latent_std=latent_std)
        self.decoder, self.latent_dim, self.latent_std = decoder, latent_dim, float(latent_std)
        self.shape, self.value_range = image_shape(shape), checked_range(value_range)
        self.residual = None if residual is None else checked_residual(residual, self.shape)
        self.units = Affine(0.0, 1.0)
        self.scored_range = self.value_range
        """The range to score and draw in: none if images use little of it, as 12 bits of 16 do."""

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(shape={self.shape}, latent_dim={self.latent_dim}, "
            f"value_range={self.value_range})"
        )

    @property
    def examples(self) -> Tensor:
        """The held-out images (image, *shape), in the user's unit."""
        held = self.unit_examples()
        flat = torch.empty(0, math.prod(self.shape)) if held is None else held[0]
        return self.clip(self.units(flat)).unflatten(1, self.shape)

    def examples_or_draws(self) -> Tensor:
        """Images (image, *shape) to tune on: the examples, or else draws with their residual."""
        examples = self.examples
        return examples if len(examples) else self.clip(self.draws_with_residual()[0])

    def draws_with_residual(self, spread: float = 0.0) -> tuple[Tensor, Tensor]:
        """Fixed images (image, *shape) with the global residual, and their standard latents.

        They are not clipped. Each residual has a log-normal scale of this `spread`, whose mean
        square is one.
        """
        count = min(max(DRAWN_VALUES // math.prod(self.shape), FEWEST_DRAWS), MOST_DRAWS)
        generator = stream(0, "prior draws")
        z = normal(torch.empty(0, dtype=torch.float32), generator, count, self.latent_dim)
        x = torch.cat([self.decode(part * self.latent_std) for part in z.split(16)])
        if (residual := self.residual) is not None:
            covariance = Explicit(residual) if isinstance(residual, Tensor) else residual
            scale = (spread * normal(z, generator, count, 1) - spread**2).exp()
            x = x + (scale * covariance.sample(count, generator)).view_as(x)
        return x, z

    def unit_decoder(self) -> nn.Module:
        """The map from the standard latent to images."""
        return nn.Sequential(Affine(0.0, self.latent_std), self.decoder)

    def unit_field(self) -> nn.Module:
        """The decoder before its output is bent into the value range."""
        return self.unit_decoder()

    def unit_examples(self) -> tuple[Tensor, Tensor] | None:
        """Held-out images (image, pixel) with a latent for each, if the prior carries any."""
        return None

    def clip(self, x: Tensor) -> Tensor:
        """Keep images in the user's unit within the value range."""
        return x if self.value_range is None else x.clamp(*self.value_range)

    @torch.no_grad()
    def decode(self, z: Array) -> Tensor:
        """The decoded images (..., *shape) of latents (..., latent)."""
        z = as_tensor(z).float()
        return Decoder(self.decoder, z.device)(z).unflatten(-1, self.shape)

    def sample(self, count: int, seed: int = 0) -> Tensor:
        """Decoded images (count, *shape) of latents from the prior, without the residual."""
        z = normal(torch.empty(0), stream(seed, "prior"), count, self.latent_dim)
        return self.clip(self.decode(z * self.latent_std))

    def save(self, path: str | Path, examples: bool = False) -> None:
        raise InputError("only a prior from li.train or li.fit_prior has a checkpoint")
