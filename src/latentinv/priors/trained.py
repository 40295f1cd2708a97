"""A prior that latentinv trained, and its checkpoint format."""

import dataclasses
import hashlib
import importlib
import pickle
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from latentinv.errors import InputError
from latentinv.keeping import save_plain
from latentinv.priors.architectures import BUILT_IN
from latentinv.priors.covariance import global_residual
from latentinv.priors.local import LocalResidual
from latentinv.priors.networks import Networks
from latentinv.priors.prior import Prior
from latentinv.priors.vae import VAE, Affine

FORMAT = 2


@dataclass(frozen=True)
class Fitted:
    """All that training found. Tensors are in the internal unit, on the CPU.

    `examples` (image, pixel) are reserved images that no network was fitted to, and `latents` has
    one draw of q(z|x) for each. `report` holds plain values: curves, the ELBO, active units.
    `moments` are the training images' mean and covariance, for the Gaussian baseline. Large
    images have none, and `covariance` in the form of `fit_global`.
    """

    vae: VAE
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


class TrainedPrior(Prior):
    """A VAE prior. `covariance` is `local`, `global`, or None for the manifold model."""

    def __init__(self, fitted: Fitted, covariance: str | None = "local") -> None:
        if covariance not in ("local", "global", None):
            raise InputError(f"covariance must be local, global or None, got {covariance!r}")
        vae, units = fitted.vae, Affine(fitted.offset, fitted.scale)
        self._field = nn.Sequential(vae.codes.inverse(), vae.field)
        decoder = nn.Sequential(Affine(0.0, 1 / fitted.latent_std), self._field, vae.link, units)
        super().__init__(
            decoder, vae.latent_dim, vae.shape, None, fitted.latent_std, fitted.value_range
        )
        self.residual = global_residual(fitted.covariance, units.scale) if covariance else None
        self.fitted, self.covariance, self.units = fitted, covariance, units
        self.local = fitted.local if covariance == "local" else None
        self.report = fitted.report
        self.scored_range = self.value_range if vae.bounded else None

    def with_covariance(self, covariance: str | None) -> "TrainedPrior":
        """The same prior, used with another residual model."""
        return TrainedPrior(self.fitted, covariance)

    @cached_property
    def digest(self) -> str:
        """A hash of the weights. The one in `report` is of the settings and the images."""
        stored = self.fitted.covariance
        content = hashlib.sha256(
            (stored if isinstance(stored, Tensor) else stored["lags"]).numpy().tobytes()
        )
        for module in self.fitted.vae, self.fitted.local:
            for values in module.state_dict().values():
                content.update(values.numpy().tobytes())
        return content.hexdigest()[:16]

    def without_examples(self) -> "TrainedPrior":
        """The same prior with no example image in it, for sharing."""
        examples, latents = self.fitted.examples[:0].clone(), self.fitted.latents[:0].clone()
        fitted = dataclasses.replace(self.fitted, examples=examples, latents=latents)
        return TrainedPrior(fitted, self.covariance)

    @property
    def moments(self) -> tuple[Tensor, Tensor] | None:
        """The training images' mean (pixel,) and covariance in the user's unit, if it has them."""
        if not self.fitted.moments:
            return None
        mean, covariance = (part.double() for part in self.fitted.moments)
        return self.units(mean), covariance * self.units.scale**2

    def unit_decoder(self) -> nn.Module:
        return nn.Sequential(self._field, self.fitted.vae.link)

    def unit_field(self) -> nn.Module:
        return self._field

    def unit_examples(self) -> tuple[Tensor, Tensor] | None:
        return (self.fitted.examples, self.fitted.latents) if len(self.fitted.examples) else None

    def save(self, path: str | Path) -> None:
        """Write the checkpoint: plain values and tensors only."""
        vae = self.fitted.vae
        names = {architecture: name for name, architecture in BUILT_IN.items()}
        own = f"{vae.architecture.__module__}:{vae.architecture.__name__}"
        content = vars(self.fitted) | {
            "format": FORMAT,
            "vae": vae.state_dict(),
            "local": self.fitted.local.state_dict(),
            "architecture": names.get(vae.architecture, own),
            "options": vae.options,
            "shape": vae.shape,
            "bounded": vae.bounded,
            "latent_dim": vae.latent_dim,
            "use": self.covariance,
        }
        save_plain(content, path)


def load_plain(path: Path, kind: str, newest: int, lazily: bool = False) -> dict[str, Any]:
    """Read one of our torch files without running anything in it, and check its format."""
    if not path.is_file():
        raise InputError(f"{path}: no such {kind}")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=lazily)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError, OSError):
        raise InputError(f"{path} is damaged, or is not a latentinv {kind}") from None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise InputError(f"{path} is not a latentinv {kind}")
    if content["format"] > newest:
        raise InputError(
            f"{path} has format {content['format']}, and this latentinv reads up to {newest}; "
            "upgrade latentinv"
        )
    return content


def _architecture(name: str) -> type[Networks]:
    if name in BUILT_IN:
        return BUILT_IN[name]
    module, _, attribute = name.partition(":")
    try:
        found = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError):
        raise InputError(f"the checkpoint needs the networks {name}, which do not import") from None
    if not (isinstance(found, type) and issubclass(found, Networks)):
        raise InputError(f"the checkpoint names {name}, which is not a Networks class")
    return found


def _content(path: str | Path, lazily: bool = False) -> dict[str, Any]:
    content = load_plain(Path(path).expanduser(), "checkpoint", FORMAT, lazily)
    if "vae" not in content:
        raise InputError(f"{path} is not a latentinv checkpoint")
    return content


def stored_shape(path: str | Path) -> tuple[int, ...]:
    """That of a checkpoint's images."""
    return _content(path, lazily=True)["shape"]


def load_prior(path: str | Path) -> TrainedPrior:
    """Open a `prior.ckpt`."""
    content = _content(path)
    shape, bounded = content["shape"], content["bounded"]
    architecture = _architecture(content["architecture"])
    with torch.random.fork_rng(devices=[]):
        vae = VAE(architecture, content["options"], shape, content["latent_dim"], bounded)
        local = LocalResidual(shape, bounded)
    for name, module in ("vae", vae), ("local", local):
        module.load_state_dict(content[name])
        content[name] = module.eval().requires_grad_(False)
    names = {field.name for field in dataclasses.fields(Fitted)}
    fitted = Fitted(**{name: value for name, value in content.items() if name in names})
    return TrainedPrior(fitted, content["use"])
