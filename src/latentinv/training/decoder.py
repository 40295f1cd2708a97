"""A prior around a decoder that the user trained elsewhere."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from latentinv.arrays.tensors import Array, finite_tensor, follows_gradient, stream
from latentinv.data.copies import Copies
from latentinv.data.splitting import repeat_number, split
from latentinv.data.streamed import outliers_in
from latentinv.decoding.frozen import copied
from latentinv.errors import InputError, require_positive
from latentinv.inference.fixed_size.model import Model
from latentinv.inference.fixed_size.widening import fit_widening
from latentinv.limits import DENSE_PIXELS, check_pixels
from latentinv.priors.own_decoder import OwnDecoder
from latentinv.priors.prior import Prior
from latentinv.priors.stuck import restoring
from latentinv.priors.trained import Fitted, TrainedPrior
from latentinv.system.devices import inference_device
from latentinv.system.fingerprint import fingerprint
from latentinv.training.projection import laplace_latents
from latentinv.training.residual import Encoding, fit_residuals
from latentinv.training.settings import Means
from latentinv.training.units import chosen_units, stuck_in_units

# As for training: a fifth of them, four images, is the least that calibrates the residual's width.
FEWEST_EXAMPLES = 20
# A covariance matrix needs thousands of images, and each of them costs an optimisation.
MOST_EXAMPLES = 4000
# Above DENSE_PIXELS both residual models pool over pixels, so the number of values counts, and not
# that of images. This many are 256 images of 128 x 128, or 64 of 256 x 256.
MOST_LARGE_VALUES = 2**22
# The check for a wrong prior needs ten reserved images, which a fifth of this many provides.
ENOUGH_LARGE_EXAMPLES = 64
# One image in five, up to 500, is kept from fitting the residual, and serves to calibrate it.
RESERVED_SHARE, MOST_RESERVED = 0.2, 500


def fit_prior(
    decoder: nn.Module,
    latent_dim: int,
    examples: Array,
    latent_std: float = 1.0,
    value_range: Sequence[float] | None = None,
    residual_steps: int = 1000,
    seed: int = 0,
    accelerator: str = "auto",
    progress: bool = True,
) -> TrainedPrior:
    """Fit both residual models around a copy of `decoder`, from `examples` (image, *shape).

    No encoder is needed: each example's latent is found by optimisation. The examples should not
    be those that the decoder was trained on, since it fits them better than it fits others. Up to
    4,000 of them are used, and fewer of large images: 64 at 256 x 256.
    """
    images, means = finite_tensor(examples, "examples").cpu(), Means(accelerator, 1, progress)
    if images.ndim != 4 or len(images) < FEWEST_EXAMPLES:
        raise InputError(
            f"examples must be at least {FEWEST_EXAMPLES} images (image, channel, height, width), "
            f"got shape {tuple(images.shape)}"
        )
    check_pixels(images.shape[1:])
    require_positive(residual_steps=residual_steps)
    device, decoder = inference_device(accelerator), copied(decoder, torch.device("cpu"))
    given = Prior(decoder, latent_dim, images.shape[1:], None, latent_std, value_range)
    _check_decoder(given, device)

    images, reserved = _reserve_first(images, seed)
    settings = latent_dim, given.latent_std, given.value_range, residual_steps, seed
    # As long as the hash of a prior that latentinv trains.
    report: dict[str, Any] = {"history": [], "hash": fingerprint((decoder, images, settings))[:16]}
    outliers = outliers_in(images)
    units, bounded = chosen_units(images, given.value_range, outliers)
    stuck = stuck_in_units(outliers, units)
    images = outliers.without_sporadic(images) if outliers else images
    x = units.inverse(images).to(device, torch.float32)

    own = OwnDecoder(decoder, given.shape, latent_dim, given.latent_std, units, bounded)
    decode = Model(Prior(restoring(own.field, stuck), latent_dim, own.shape, None), device).decode
    generator = stream(seed, "residual", device=device)
    modes, roots = laplace_latents(decode, latent_dim, x.flatten(1), generator, progress)

    def field(z: Tensor) -> Tensor:
        return decode(z).unflatten(-1, own.shape)

    encoding = Encoding(modes[reserved:], roots[reserved:], field, own.link, bounded, stuck=stuck)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        covariance, local = fit_residuals(encoding, x[reserved:], residual_steps, generator, means)
    fitted = Fitted(
        vae=own,
        local=local,
        covariance=covariance,
        # Saving a slice would save all the images that it is a slice of.
        examples=x[:reserved].flatten(1).to("cpu", copy=True),
        latents=modes[:reserved].to("cpu", copy=True),
        offset=units.offset,
        scale=units.scale,
        latent_std=given.latent_std,
        value_range=given.value_range,
        report=report,
        stuck=stuck,
    )
    prior = TrainedPrior(fitted)
    prior.widening_examples = report["widening_examples"] = fit_widening(
        prior, residual_steps, accelerator, progress, None
    )
    return prior


def _check_decoder(prior: Prior, device: torch.device) -> None:
    """Refuse a decoder without gradients. `Model` refuses one whose images have another shape."""
    z = torch.zeros(2, prior.latent_dim, device=device)
    if not follows_gradient(Model(prior, device).decode, z):
        raise InputError("fit_prior needs a decoder that autograd can differentiate")


def _most_examples(shape: Sequence[int]) -> int:
    if (values := math.prod(shape)) <= DENSE_PIXELS:
        return MOST_EXAMPLES
    return max(MOST_LARGE_VALUES // values, ENOUGH_LARGE_EXAMPLES)


def _reserve_first(images: Tensor, seed: int) -> tuple[Tensor, int]:
    """The images to use, shuffled, and how many of the first are kept from fitting the residual.

    No reserved image is a copy or a near copy of any other image that is used.
    """
    order = torch.randperm(len(images), generator=stream(seed, "split"))
    copies, most = Copies.among(images), _most_examples(images.shape[1:])
    size = min(int(RESERVED_SHARE * min(len(images), most)), MOST_RESERVED)
    # `split` takes its parts from the end of the order.
    rest, reserve = (part.flip(0) for part in split(copies, order.flip(0), [size]))
    reserve = reserve[repeat_number(copies.scene[reserve]) == 0]
    if not len(reserve) or len(rest) < 2:
        raise InputError("the examples are copies or near copies of too few independent images")
    return images[torch.cat([reserve, rest])[:most]], len(reserve)
