"""A decoder that the user trained elsewhere, in the place that the VAE has in a trained prior."""

from functools import cached_property
from typing import Any

from torch import nn

from latentinv.arrays.tensors import Shape
from latentinv.priors.latent import StandardCodes
from latentinv.priors.stored_module import restored_module, stored_module
from latentinv.priors.vae import Affine
from latentinv.system.trust import Trust


class OwnDecoder:
    """The decoding half of a `VAE`, with the same `codes`, `field` and `link`, around `module`.

    `module` maps latents with the standard deviation `latent_std` to images in the user's unit,
    flat or of `shape`. `units` turns the prior's internal unit into the user's. If `bounded`, the
    local residual saturates at the ends of the value range.
    """

    def __init__(
        self,
        module: nn.Module,
        shape: Shape,
        latent_dim: int,
        latent_std: float,
        units: Affine,
        bounded: bool,
    ) -> None:
        self.module, self.shape, self.latent_dim, self.bounded = module, shape, latent_dim, bounded
        to_internal = Affine(-units.offset / units.scale, 1 / units.scale)
        self.field = nn.Sequential(
            Affine(0.0, latent_std), module, to_internal, nn.Flatten(), nn.Unflatten(1, shape)
        )
        # The module has its own output activation, if it needs one.
        self.codes, self.link = StandardCodes(), nn.Identity()

    @cached_property
    def stored(self) -> tuple[Any, ...]:
        """The module as a checkpoint holds it. One that cannot be stored raises `InputError`."""
        return stored_module(self.module)

    @classmethod
    def from_checkpoint(cls, content: dict[str, Any], trust: Trust, source: str) -> "OwnDecoder":
        """That in the `content` of the file `source`."""
        decoder = cls(
            restored_module(content["decoder"], trust, source),
            content["shape"],
            content["latent_dim"],
            content["latent_std"],
            Affine(content["offset"], content["scale"]),
            content["bounded"],
        )
        # Another release of torch may add attributes to a module, which would change the digest.
        decoder.stored = content["decoder"]
        return decoder
