"""A prior, made ready on a device."""

import copy
import math
from functools import cached_property

import torch
from torch import Tensor

from latentinv.arrays.tensors import follows_gradient, normal, stream
from latentinv.decoding import Decoder
from latentinv.errors import InputError
from latentinv.inference.fit.reference import Reference, reference_images
from latentinv.inference.summary import user_images
from latentinv.linalg.covariance import Explicit, Modulated
from latentinv.priors.prior import Prior


class Model:
    """Latents are standard here, and images are flat and in the prior's internal unit."""

    def __init__(self, prior: Prior, device: torch.device) -> None:
        self.prior, self.device, self.pixels = prior, device, math.prod(prior.shape)
        like = torch.empty(0, dtype=torch.float32, device=device)
        z = normal(like, stream(0, "reach", device=device), 64, prior.latent_dim)
        self.decode = Decoder(prior.unit_decoder(), device, z)
        self.field = self.decode if prior.local is None else Decoder(prior.unit_field(), device, z)
        """What the final conditional sees: with the local residual, the unclipped decoder."""
        self.local = None if prior.local is None else copy.deepcopy(prior.local).to(device)
        decoded, pixels = self.decode.module(z[:2].to(self.decode.place)), self.pixels
        squeezed = [
            [side for side in shape if side > 1] for shape in (decoded.shape[1:], prior.shape)
        ]
        if decoded.shape[1:] != (pixels,) and squeezed[0] != squeezed[1]:
            raise InputError(
                f"the decoder gives images of shape {tuple(decoded.shape[1:])}, "
                f"and the prior declares {prior.shape}"
            )
        self.probes = z
        """Some latents (draw, latent) from the prior."""

    @cached_property
    def reference(self) -> Reference:
        return reference_images(self.prior)

    @cached_property
    def differentiable(self) -> bool:
        return follows_gradient(self.decode, self.probes[:1])

    def images(self, flat: Tensor) -> Tensor:
        """(..., pixel) to (..., *shape), in the user's unit and range."""
        return user_images(self.prior, flat)

    @cached_property
    def residual(self) -> Explicit | Modulated | None:
        """The covariance of the global residual."""
        residual, scale = self.prior.residual, self.prior.units.scale
        if isinstance(residual, Tensor):
            return Explicit(residual.to(self.device, torch.float64) / scale**2)
        return residual and residual.scaled(1 / scale, self.device)

    @property
    def explicit_residual(self) -> Explicit | None:
        """The same, for images that are small enough for it to be a matrix."""
        assert not isinstance(self.residual, Modulated)
        return self.residual
