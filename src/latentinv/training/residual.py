"""Fitting both residual models to held-out images, once the VAE is trained."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from latentinv.arrays.tensors import image_shape, normal
from latentinv.priors.covariance import fit_global
from latentinv.priors.local import LocalResidual
from latentinv.priors.saturation import fit_saturation
from latentinv.priors.vae import VAE
from latentinv.system.checkpointing import Checkpointer
from latentinv.system.memory import chunk_size
from latentinv.system.progress import progress_bar
from latentinv.training.muon import Muon
from latentinv.training.schedule import one_cycle
from latentinv.training.settings import Means

BATCH = 24
BATCH_VALUES = 2**15
SETS = 480
# On validation digits, Muon reaches in 400 steps nearly the likelihood that Adam does in 2,000.
MUON_RATE, ADAM_RATE = 0.07, 0.01


def _chunk(images: Tensor) -> int:
    return chunk_size(images.shape[1:].numel(), images.device)


@torch.no_grad()
def encoded(vae: VAE, images: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and standard deviation of q(z|x), each (image, latent)."""
    parts = zip(*(vae.encode(batch) for batch in images.split(_chunk(images))), strict=True)
    mean, log_variance = map(torch.cat, parts)
    return mean, (log_variance / 2).exp()


@dataclass(frozen=True)
class Encoding:
    """A Gaussian q(z|x) for each image, and the decoder `link`(`field`(z)).

    `spread` is its standard deviations (image, latent), or a root (image, latent, latent). Training
    has already widened it by the root of `redundancy`. `stuck` has the levels of any stuck pixels.
    """

    mean: Tensor
    spread: Tensor
    field: Callable[[Tensor], Tensor]
    link: Callable[[Tensor], Tensor]
    bounded: bool
    redundancy: float = 1.0
    stuck: Tensor | None = None


def _drawn(mean: Tensor, spread: Tensor, generator: torch.Generator) -> Tensor:
    white = normal(mean, generator)
    return mean + (spread * white if spread.ndim == 2 else (spread @ white[..., None])[..., 0])


def fit_residuals(
    encoding: Encoding, images: Tensor, steps: int, generator: torch.Generator, means: Means
) -> tuple[Tensor | dict[str, Tensor], LocalResidual]:
    """The global covariance and the local model, from `images` (image, *shape)."""
    mean, spread, shape = encoding.mean, encoding.spread, image_shape(images.shape[1:])
    with torch.no_grad():
        centre, decoded = (
            torch.cat([encoding.link(encoding.field(batch)) for batch in z.split(_chunk(images))])
            for z in (mean, _drawn(mean, spread, generator))
        )
    covariance = fit_global(images - decoded)
    # q(z|x) takes all pixels to be equally noisy, but z moves the hard ones most. With so narrow
    # a q, the encoder would have explained part of the residual away.
    moved, missed = (decoded - centre).square(), (images - decoded).square()
    widening = ((moved * missed).mean() / (moved.mean() * missed.mean())).nan_to_num(1).sqrt()
    spread = (spread * (widening / encoding.redundancy**0.5).clamp_min(1)).clamp(-1, 1)

    local = LocalResidual(shape, encoding.bounded, encoding.stuck).to(images.device)
    typical = covariance["spread"] if isinstance(covariance, dict) else covariance.diagonal().sqrt()
    local.typical.copy_(typical.view(shape))
    local.ends.copy_(torch.stack(fit_saturation(images)))
    # Few images are soon learned by heart, which would make the residual too narrow.
    size = min(max(BATCH_VALUES // images[0].numel(), 2), BATCH)
    steps = min(steps, 2 * BATCH * len(images) // size)
    inner = [layer.weight for layer in [*local.network][:-1] if isinstance(layer, nn.Conv2d)]
    others = [own for own in local.parameters() if not any(own is weight for weight in inner)]
    optimiser = Muon(inner, others, MUON_RATE, ADAM_RATE)
    schedule = one_cycle(optimiser, steps)
    checkpointer = Checkpointer(means.kept("local-residual.pt"))
    parts: list[Any] = [local, optimiser, schedule]

    def state() -> list[Any]:
        return [generator.get_state(), *(part.state_dict() for part in parts)]

    if saved := checkpointer.load():
        generator.set_state(saved[0])
        for part, own in zip(parts, saved[1:], strict=True):
            part.load_state_dict(own)
    done = schedule.last_epoch
    with progress_bar("Fitting the residual", steps, means.progress, "step", done) as bar:
        for _ in range(done, steps):
            batch = torch.randint(len(images), (size,), generator=generator, device=images.device)
            z = _drawn(mean[batch], spread[batch], generator)
            optimiser.zero_grad()
            local.loss(
                encoding.field(z).flatten(1), images[batch].flatten(1), SETS // size, generator
            ).backward()
            if nn.utils.clip_grad_norm_(local.parameters(), 0.5).isfinite():
                optimiser.step()
            schedule.step()
            bar.update()
            checkpointer.offer(state)
    checkpointer.save(state())
    return covariance, local.cpu().eval().requires_grad_(False)
