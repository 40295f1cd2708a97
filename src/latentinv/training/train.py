"""From example images to a prior."""

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch

from latentinv.arrays.tensors import Array, finite_tensor, normal, stream
from latentinv.baselines import Autoencoder
from latentinv.data.mixed import Examples, Mixed, checked_images
from latentinv.data.streamed import Images, Streamed
from latentinv.errors import InputError
from latentinv.inference.fixed_size.widening import fit_widening
from latentinv.limits import DENSE_PIXELS, is_large
from latentinv.priors.architectures import architecture_for
from latentinv.priors.covariance import fit_moments, moment_images
from latentinv.priors.denoising.network import Denoiser
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.priors.latent import CorrelatedCodes
from latentinv.priors.networks import Networks
from latentinv.priors.prior import checked_range
from latentinv.priors.stuck import StuckPixels, restoring
from latentinv.priors.trained import Fitted, TrainedPrior
from latentinv.priors.vae import VAE
from latentinv.system.progress import display
from latentinv.training.augmentation import turned
from latentinv.training.autoencoder import fit_autoencoder
from latentinv.training.denoising.train import fit_denoising
from latentinv.training.family import Family, family_for, one_size
from latentinv.training.networks import Recipe
from latentinv.training.residual import Encoding, encoded, fit_residuals
from latentinv.training.settings import DENOISING, FIXED_SIZE_SETTINGS, SPATIAL, Means, Settings

ACTIVE_VARIANCE = 0.01
DENOISING_OPTIONS = ("widths", "blocks")


def train(
    images: Array | Streamed | Sequence[Array],
    latent_dim: int | None = None,
    *,
    model: str | type[Networks] = "auto",
    value_range: Sequence[float] | None = None,
    accelerator: str = "auto",
    devices: int = 1,
    progress: bool = True,
    **settings: Any,
) -> TrainedPrior | DenoisingPrior:
    """Train a prior on `images` (image, channel, height, width), in any unit.

    Give the `value_range` if the values have one: images come out sharper. It is (0, 255) for
    8-bit images. Further keywords are the fields of `Settings`, such as `max_epochs` or `seed`.

    With `model="denoising"` the prior serves images of any size, and `images` may be a list of
    arrays that differ in size. `model="auto"` picks that family for textures, scenes and mixed
    sizes, unless a setting such as `latent_dim` belongs to the VAE for one image size. Volumes
    (volume, channel, depth, height, width) train the denoising prior.
    """
    means, examples = Means(accelerator, devices, progress), any_examples(images)
    settings |= {} if latent_dim is None else {"latent_dim": latent_dim}
    if model == "auto":
        family = _family(examples, settings)
        model = "denoising" if family.denoising else model
        if progress:
            print(family, file=sys.stderr)
    if model != "denoising":
        batch = one_size(examples)
        chosen = _settings(images, batch.shape[1:], model, value_range, settings)
        with display(progress and devices == 1):
            return fit(batch, chosen, means)
    if unused := [name for name in FIXED_SIZE_SETTINGS if name in settings]:
        raise InputError(f"the denoising model takes no {unused[0]}, which is for one image size")
    chosen = _checked(Denoiser, images, value_range, DENOISING | settings)
    with display(progress and devices == 1):
        return fit_denoising(examples, chosen, means)


def _family(examples: Examples, settings: dict[str, Any]) -> Family:
    """An option or a setting that only one family has decides, and otherwise the images do."""
    given = [*settings.get("options", ()), *(n for n in FIXED_SIZE_SETTINGS if n in settings)]
    if given:
        return Family(given[0] in DENOISING_OPTIONS, f"{given[0]} is given")
    return family_for(examples)


def train_autoencoder(
    images: Array | Streamed,
    latent_dim: int | None = None,
    *,
    model: str | type[Networks] = "auto",
    value_range: Sequence[float] | None = None,
    accelerator: str = "auto",
    devices: int = 1,
    progress: bool = True,
    **settings: Any,
) -> Autoencoder:
    """Like `train`, for the plain autoencoder that `baselines.autoencoder` takes."""
    examples = one_size(any_examples(images))
    settings |= {} if latent_dim is None else {"latent_dim": latent_dim}
    chosen = _settings(images, examples.shape[1:], model, value_range, settings)
    return fit_autoencoder(examples, chosen, Means(accelerator, devices, progress))


def any_examples(images: Array | Streamed | Sequence[Array]) -> Examples:
    """A batch (image, channel, height, width), or a list if the images differ in size."""
    if isinstance(images, Streamed | Mixed):
        return images
    if isinstance(images, list | tuple):
        each = checked_images(images)
        return torch.stack(each) if len({own.shape for own in each}) == 1 else each
    batch = finite_tensor(cast(Array, images), "images").cpu()
    if batch.ndim not in (4, 5):
        raise InputError(
            "images must be (image, channel, height, width), or volumes with a depth before the "
            f"height; got {tuple(batch.shape)}"
        )
    return batch


def _settings(
    images: Any,
    shape: Sequence[int],
    model: str | type[Networks],
    value_range: Sequence[float] | None,
    settings: dict[str, Any],
) -> Settings:
    if model == "auto" and "hidden" in settings.get("options", ()):
        model = "mlp"
    architecture = architecture_for(model, shape) if isinstance(model, str) else model
    if architecture.spatial and is_large(shape):
        settings = SPATIAL | settings
    return _checked(architecture, images, value_range, settings)


def _checked(
    architecture: type[Networks] | type[Denoiser],
    images: Any,
    value_range: Sequence[float] | None,
    settings: dict[str, Any],
) -> Settings:
    if unknown := settings.keys() - {field.name for field in dataclasses.fields(Settings)}:
        raise InputError(f"{min(unknown)} is not a training setting")
    each = images if isinstance(images, list | tuple) else [images]
    types = [getattr(own, "dtype", None) for own in each]
    if value_range is None and all(own in (np.dtype("uint8"), torch.uint8) for own in types):
        value_range = (0, 255)
    return Settings(architecture, value_range=checked_range(value_range), **settings)


def fit(images: Images, settings: Settings, means: Means) -> TrainedPrior:
    """Train the VAE, then fit its residual."""
    recipe = Recipe(images, settings, means)
    data, units, device = recipe.data, recipe.units, recipe.device
    module = recipe.trained(VAE)
    vae, held_out = module.vae, data.held_out.to(device)
    if isinstance(vae.codes, CorrelatedCodes):
        _refit_codes(vae, vae.codes, recipe)
    generator = stream(settings.seed, "residual", device=device)
    stuck, (residual_images, examples) = recipe.stuck, data.as_measured
    field, link = (restoring(part, stuck).to(device) for part in (vae.field, vae.link))
    encoding = Encoding(*encoded(vae, held_out), field, link, vae.bounded, vae.redundancy, stuck)
    with torch.random.fork_rng():
        torch.manual_seed(settings.seed)
        covariance, local = fit_residuals(
            encoding, residual_images.to(device), settings.residual_steps, generator, means
        )
    mean, spread = encoded(vae, data.reserve.to(device))
    latents = vae.codes(mean + spread * normal(mean, generator)).cpu()
    report = {
        "history": module.history,
        "validation_elbo": max(row["validation_elbo"] for row in module.history),
        "active_units": int((encoded(vae, held_out)[0].var(0) > ACTIVE_VARIANCE).sum()),
        "hash": settings.fingerprint(images),
    }
    moments: tuple[torch.Tensor, ...] = ()
    if held_out[0].numel() <= DENSE_PIXELS:
        some = data.training[: moment_images(recipe.shape)]
        moments = fit_moments(some if stuck is None else StuckPixels(stuck)(some))
    prior = TrainedPrior(
        Fitted(
            vae=vae.cpu(),
            local=local,
            covariance=covariance,
            examples=examples.flatten(1),
            latents=latents,
            offset=units.offset,
            scale=units.scale,
            latent_std=float(settings.latent_std),
            value_range=settings.value_range,
            report=report,
            moments=tuple(part.float() for part in moments),
            stuck=stuck,
        )
    )
    prior.widening_examples = report["widening_examples"] = fit_widening(
        prior,
        settings.residual_steps,
        means.accelerator,
        means.progress,
        means.kept("widening"),
    )
    return prior


def _refit_codes(vae: VAE, codes: CorrelatedCodes, recipe: Recipe) -> None:
    """On training images, turned as they were in training."""
    settings, images = recipe.settings, recipe.data.training
    some = torch.arange(min(len(images), 16 * settings.latent_dim)).split(32)
    parts = (turned(images[own], settings.flips, settings.rotations) for own in some)
    with torch.random.fork_rng():
        torch.manual_seed(settings.seed)
        found = zip(*(encoded(vae, part.to(recipe.device)) for part in parts), strict=True)
        codes.refit(*map(torch.cat, found))
