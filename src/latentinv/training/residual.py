"""Fitting both residual models to held-out images, once the VAE is trained."""

import torch
from torch import Tensor, nn

from latentinv.priors.covariance import fit_covariance
from latentinv.priors.local import LocalResidual
from latentinv.priors.vae import VAE
from latentinv.progress import progress_bar
from latentinv.tensors import normal
from latentinv.training.module import one_cycle


@torch.no_grad()
def encoded(vae: VAE, images: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """The mean of q(z|x) and one draw from it, each (image, latent)."""
    parts = zip(*(vae.encode(batch) for batch in images.split(1024)), strict=True)
    mean, log_variance = map(torch.cat, parts)
    return mean, mean + (log_variance / 2).exp() * normal(mean, generator)


def fit_residuals(
    vae: VAE, images: Tensor, z: Tensor, steps: int, generator: torch.Generator, progress: bool
) -> tuple[Tensor, LocalResidual]:
    """The global covariance and the local model, from `images` (image, *shape) and their `z`."""
    with torch.no_grad():
        fields = torch.cat([vae.field(batch) for batch in z.split(1024)])
    covariance = fit_covariance(images - vae.link(fields))
    local = LocalResidual(vae.shape, vae.bounded).to(images.device)
    local.typical.copy_(covariance.diagonal().sqrt().view(vae.shape))
    fields, images = fields.flatten(1), images.flatten(1)
    # Few images are soon learned by heart, which would make the residual too narrow.
    steps = min(steps, 2 * len(images))
    optimiser = torch.optim.Adam(local.parameters(), 1e-2)
    schedule = one_cycle(optimiser, steps)
    with progress_bar("Fitting the residual", steps, progress, "step") as bar:
        for _ in range(steps):
            batch = torch.randint(len(images), (24,), generator=generator, device=images.device)
            optimiser.zero_grad()
            local.loss(fields[batch], images[batch], 24, generator).backward()
            if nn.utils.clip_grad_norm_(local.parameters(), 0.5).isfinite():
                optimiser.step()
            schedule.step()
            bar.update()
    return covariance.cpu(), local.cpu().eval().requires_grad_(False)
