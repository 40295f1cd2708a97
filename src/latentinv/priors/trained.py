"""A prior that latentinv trained, or fitted around a user's decoder, and its checkpoint."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from latentinv.arrays.tensors import Module
from latentinv.errors import InputError
from latentinv.priors import checkpoint
from latentinv.priors.architectures import BUILT_IN
from latentinv.priors.covariance import global_residual
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.priors.local import LocalResidual
from latentinv.priors.networks import Networks
from latentinv.priors.own_decoder import OwnDecoder
from latentinv.priors.prior import Prior
from latentinv.priors.stuck import restoring
from latentinv.priors.vae import VAE, Affine
from latentinv.system.checkpointing import save_plain
from latentinv.system.trust import Trust, imported


@dataclass(frozen=True)
class Fitted:
    """All that training found. Tensors are in the internal unit, on the CPU.

    `vae` has the networks: for a prior from `fit_prior`, only the user's decoder.
    `examples` (image, pixel) are reserved images that no network was fitted to, and `latents` has
    a standard latent for each. `report` holds plain values: curves, the ELBO, active units.
    `moments` are the training images' mean and covariance, for the Gaussian baseline. Large
    images have none, and `covariance` in the form of `fit_global`. `stuck` (*shape) has the
    levels of stuck pixels, if there are any, and NaN at the others.
    """

    vae: VAE | OwnDecoder
    local: LocalResidual
    covariance: Tensor | dict[str, Tensor]
    examples: Tensor
    latents: Tensor
    offset: float
    scale: float
    latent_std: float
    value_range: tuple[float, float] | None
    report: dict[str, Any]
    moments: tuple[Tensor, ...] = ()
    stuck: Tensor | None = None


class TrainedPrior(Prior):
    """A prior from `train` or `fit_prior`, with both residual models.

    `covariance` says which one it uses: `local`, `global`, or None for the manifold model.
    """

    def __init__(self, fitted: Fitted, covariance: str | None = "local") -> None:
        if covariance not in ("local", "global", None):
            raise InputError(f"covariance must be local, global or None, got {covariance!r}")
        vae, units = fitted.vae, Affine(fitted.offset, fitted.scale)
        self._field = restoring(nn.Sequential(vae.codes.inverse(), vae.field), fitted.stuck)
        self._link = restoring(vae.link, fitted.stuck)
        decoder = nn.Sequential(Affine(0.0, 1 / fitted.latent_std), self._field, self._link, units)
        super().__init__(
            decoder, vae.latent_dim, vae.shape, None, fitted.latent_std, fitted.value_range
        )
        self.residual = global_residual(fitted.covariance, units.scale) if covariance else None
        self.fitted, self.covariance, self.units = fitted, covariance, units
        self.local = fitted.local if covariance == "local" else None
        self.report = fitted.report
        self.widening_examples = fitted.report.get("widening_examples")
        self.scored_range = self.value_range if vae.bounded else None

    def with_covariance(self, covariance: str | None) -> "TrainedPrior":
        """The same prior, used with another residual model."""
        return TrainedPrior(self.fitted, covariance)

    @cached_property
    def digest(self) -> str:
        """A hash of the weights. The one in `report` is of the settings and the images."""
        return checkpoint.weights_digest(self._plain())

    def without_examples(self) -> "TrainedPrior":
        """The same prior with no example image in it, and without the training images' moments."""
        return self._with(_no_examples(self.shape, self.latent_dim))

    def with_cached_examples(self, cache: str | Path) -> "TrainedPrior":
        """The same prior, with the examples that it lacks if the folder `cache` has them.

        They are taken only from a cached prior with the same weights.
        """
        if len(self.fitted.examples):
            return self
        folder = Path(cache).expanduser()
        return self._with(checkpoint.cached_private_part(folder, self.report["hash"], self.digest))

    def _with(self, changes: dict[str, Any]) -> "TrainedPrior":
        return TrainedPrior(dataclasses.replace(self.fitted, **changes), self.covariance)

    @property
    def moments(self) -> tuple[Tensor, Tensor] | None:
        """The training images' mean (pixel,) and covariance in the user's unit, if it has them."""
        if not self.fitted.moments:
            return None
        mean, covariance = (part.double() for part in self.fitted.moments)
        return self.units(mean), covariance * self.units.scale**2

    def unit_decoder(self) -> nn.Module:
        return nn.Sequential(self._field, self._link)

    def unit_field(self) -> nn.Module:
        return self._field

    def unit_examples(self) -> tuple[Tensor, Tensor] | None:
        return (self.fitted.examples, self.fitted.latents) if len(self.fitted.examples) else None

    def save(self, path: str | Path, examples: bool = False) -> None:
        """Write the checkpoint: plain values and tensors, and none of your images.

        With `examples`, those go in a second file: `prior.examples.pt` for `prior.ckpt`. A file is
        replaced only if latentinv wrote it.
        """
        path = Path(path).expanduser()
        content = {k: v for k, v in self._plain().items() if k not in checkpoint.PRIVATE}
        checkpoint.refuse_foreign(path, checkpoint.read_checkpoint)
        # The checkpoint comes last, so that a job that finds it in the cache finds both.
        if examples:
            self.save_examples(path)
        save_plain(content, path)

    def save_examples(self, beside: Path) -> None:
        """Write only the file of examples that belongs `beside` a checkpoint."""
        content = {name: getattr(self.fitted, name) for name in checkpoint.PRIVATE}
        checkpoint.save_private_part(content, self.digest, beside)

    def _plain(self) -> dict[str, Any]:
        vae = self.fitted.vae
        return {name: value for name, value in vars(self.fitted).items() if name != "vae"} | {
            **({"decoder": vae.stored} if isinstance(vae, OwnDecoder) else _stored_vae(vae)),
            "format": checkpoint.FORMAT,
            "local": self.fitted.local.state_dict(),
            "shape": vae.shape,
            "bounded": vae.bounded,
            "latent_dim": vae.latent_dim,
            "use": self.covariance,
        }


def _no_examples(shape: tuple[int, ...], latent_dim: int) -> dict[str, Any]:
    examples, latents = torch.empty(0, math.prod(shape)), torch.empty(0, latent_dim)
    return {"examples": examples, "latents": latents, "moments": ()}


def _stored_vae(vae: VAE) -> dict[str, Any]:
    names = {architecture: name for name, architecture in BUILT_IN.items()}
    own = f"{vae.architecture.__module__}:{vae.architecture.__name__}"
    architecture = names.get(vae.architecture, own)
    return {"vae": vae.state_dict(), "architecture": architecture, "options": vae.options}


def _restored_networks(content: dict[str, Any], trust: Trust, path: Path) -> VAE | OwnDecoder:
    if "decoder" in content:
        return OwnDecoder.from_checkpoint(content, trust, str(path))
    architecture = _architecture(content["architecture"], trust, path)
    arguments = (content[name] for name in ("options", "shape", "latent_dim", "bounded"))
    return _with_weights(VAE(architecture, *arguments), content["vae"])


def _with_weights(module: Module, weights: dict[str, Tensor]) -> Module:
    module.load_state_dict(weights)
    return module.eval().requires_grad_(False)


def _architecture(name: str, trust: Trust, path: Path) -> type[Networks]:
    if name in BUILT_IN:
        return BUILT_IN[name]
    found = imported(name.replace(":", "."), trust, str(path))
    if not (isinstance(found, type) and issubclass(found, Networks)):
        raise InputError(f"{path} names {name}, which is not a Networks class")
    return found


def load_prior(path: str | Path, trust: Trust = ()) -> TrainedPrior | DenoisingPrior:
    """Open a `prior.ckpt`, with its examples if their file lies beside it.

    A checkpoint that needs classes or functions other than latentinv's and the layers of torch
    loads only if `trust` has each class, or its dotted name, or that of its module or package.
    Loading it runs that code.
    """
    path = Path(path).expanduser()
    content = checkpoint.read_checkpoint(path)
    if "denoiser" in content:
        return DenoisingPrior.from_checkpoint(content | checkpoint.private_part(path, content))
    # New networks draw initial weights, which must not move the user's random numbers on.
    with torch.random.fork_rng(devices=[]):
        vae = _restored_networks(content, trust, path)
        local = LocalResidual(vae.shape, vae.bounded, content.get("stuck"))
    content |= _no_examples(vae.shape, vae.latent_dim) | checkpoint.private_part(path, content)
    content |= {"vae": vae, "local": _with_weights(local, content["local"])}
    names = {field.name for field in dataclasses.fields(Fitted)}
    fitted = Fitted(**{name: value for name, value in content.items() if name in names})
    return TrainedPrior(fitted, content["use"])
