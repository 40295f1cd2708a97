"""A prior around a decoder that the user trained elsewhere."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from latentinv.arrays.tensors import Array, finite_tensor, normal, stream
from latentinv.data.copies import Copies
from latentinv.data.splitting import repeat_number, split
from latentinv.data.streamed import outliers_in
from latentinv.decoding import Decoder
from latentinv.errors import InputError
from latentinv.inference.fixed_size.model import Model
from latentinv.inference.fixed_size.widening import fit_widening
from latentinv.limits import DENSE_PIXELS, check_pixels
from latentinv.noise import GaussianNoise
from latentinv.operators import Identity
from latentinv.priors.covariance import global_residual
from latentinv.priors.prior import Prior
from latentinv.priors.vae import Affine
from latentinv.problem.likelihood import LatentTarget, Likelihood
from latentinv.samplers.descent import best_mode, local_covariance, root
from latentinv.system.devices import inference_device
from latentinv.training.residual import Encoding, fit_residuals
from latentinv.training.settings import Means
from latentinv.training.units import chosen_units, stuck_in_units

MOST_EXAMPLES = 4000
FEWEST_EXAMPLES = 20


class _AroundDecoder(Prior):
    held: tuple[Tensor, Tensor] | None = None

    def unit_decoder(self) -> nn.Module:
        scale = 1 / self.units.scale
        return nn.Sequential(super().unit_decoder(), Affine(-self.units.offset * scale, scale))

    def unit_examples(self) -> tuple[Tensor, Tensor] | None:
        return self.held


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
) -> Prior:
    """Fit both residual models around `decoder`, from `examples` (image, *shape).

    No encoder is needed: each example's latent is found by optimisation. The examples should not
    be those that the decoder was trained on, since it fits them better than it fits others.
    """
    images, means = finite_tensor(examples, "examples").cpu(), Means(accelerator, 1, progress)
    if images.ndim != 4 or len(images) < FEWEST_EXAMPLES:
        raise InputError(
            f"examples must be at least {FEWEST_EXAMPLES} images (image, channel, height, width), "
            f"got shape {tuple(images.shape)}"
        )
    check_pixels(images.shape[1:], DENSE_PIXELS, "fit_prior")
    images, reserve = _reserve_first(images, seed)
    outliers = outliers_in(images)
    prior = _AroundDecoder(decoder, latent_dim, images.shape[1:], None, latent_std, value_range)
    prior.units, bounded = chosen_units(images, prior.value_range, outliers)
    prior.scored_range = prior.value_range if bounded else None
    device, stuck = inference_device(accelerator), stuck_in_units(outliers, prior.units)
    images = outliers.without_sporadic(images) if outliers else images
    x, generator = (
        prior.units.inverse(images).to(device, torch.float32),
        stream(seed, "residual", device=device),
    )
    decode = Model(prior, device).decode
    mean, scale = _latents(decode, latent_dim, x, generator)

    def field(z: Tensor) -> Tensor:
        return decode(z).unflatten(-1, prior.shape)

    encoding = Encoding(
        mean[reserve:], scale[reserve:], field, lambda image: image, bounded, stuck=stuck
    )
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        covariance, local = fit_residuals(encoding, x[reserve:], residual_steps, generator, means)
    prior.residual, prior.local = global_residual(covariance, prior.units.scale), local
    prior.held = x[:reserve].flatten(1).cpu(), mean[:reserve].cpu()
    prior.widening_examples = fit_widening(prior, residual_steps // 16, accelerator, progress, None)
    return prior


def _reserve_first(images: Tensor, seed: int) -> tuple[Tensor, int]:
    """The images to use, shuffled, and how many of the first are kept from fitting the residual."""
    order, copies = (
        torch.randperm(len(images), generator=stream(seed, "split")),
        Copies.among(images),
    )
    size = min(min(len(images), MOST_EXAMPLES) // 5, 500)
    # `split` takes its parts from the end of the order.
    rest, reserve = (part.flip(0) for part in split(copies, order.flip(0), [size]))
    reserve = reserve[repeat_number(copies.scene[reserve]) == 0]
    if not len(reserve) or len(rest) < 2:
        raise InputError("the examples are copies or near copies of too few independent images")
    return images[torch.cat([reserve, rest])[:MOST_EXAMPLES]], len(reserve)


@torch.no_grad()
def _latents(
    decode: Decoder, dim: int, x: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """The mode (image, latent) of p(z | x), and a root of its covariance there.

    The residual counts as white here, at the level that the last round's fit left.
    """
    codes = normal(x, generator, 4096, dim)
    z = codes[torch.cdist(x.flatten(1), decode(codes)).topk(4, largest=False).indices]
    identity, roots = Identity(x.shape[1:]), list[Tensor]()
    for _ in range(2):
        error = (decode(z[:, 0]) - x.flatten(1)).square().mean().sqrt()
        noise, modes, roots = GaussianNoise(float(error.clamp_min(1e-4))), [], []
        for images, starts in zip(x.split(128), z.split(128), strict=True):
            target = LatentTarget(Likelihood(images, identity, noise, Affine(0, 1)), decode, dim)
            modes.append(best_mode(target, starts[:, :, None], starts[..., :1]))
            roots.append(root(local_covariance(target.metric(modes[-1][:, None])[:, 0])))
        z = torch.cat(modes)[:, None]
    return z[:, 0], torch.cat(roots)
