"""Finding the latent of each image by optimisation, for a decoder that has no encoder."""

import math

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal
from latentinv.decoding import Decoder
from latentinv.samplers.descent import best_mode, local_covariance, root
from latentinv.samplers.target import PROBE, Target, probes
from latentinv.system.memory import chunk_size
from latentinv.system.progress import progress_bar

# The search for a latent begins at the STARTS nearest of so many decoded draws from the prior,
# because from a single start it often ends in a poor local optimum.
CANDIDATES, STARTS = 4096, 4
# The first round takes the residual's level from the starts, which overstates it. The second takes
# it from the first round's fit.
ROUNDS = 2
# In the internal unit. A decoder that fits exactly would otherwise have an infinite curvature.
LEAST_RESIDUAL = 1e-4


class _ImageFit(Target):
    """The posterior of z, if each of `images` (image, pixel) is decode(z) + N(0, std² I)."""

    def __init__(self, decode: Decoder, dim: int, images: Tensor, std: float) -> None:
        super().__init__(len(images), dim, images.device)
        self.decode, self.images, self.std = decode, images, std

    def subset(self, index: Tensor) -> "_ImageFit":
        return _ImageFit(self.decode, self.dim, self.images[index], self.std)

    def log_likelihood(self, z: Tensor) -> Tensor:
        return (self.decode(z) - self.images[:, None]).square().sum(-1) / (-2 * self.std**2)

    def metric(self, z: Tensor) -> Tensor:
        """The Gauss-Newton matrix J'J / std², with the Jacobian J by finite differences."""
        pixels, points = self.images.shape[1], probes(z).flatten(0, 1)
        matrices = []
        # A Jacobian has as many values as `dim` images, so few are held at once.
        for some in points.split(chunk_size(pixels * self.dim, self.device)):
            parts = some.flatten(0, 1).split(chunk_size(pixels, self.device))
            decoded = torch.cat([self.decode(part) for part in parts]).unflatten(0, some.shape[:2])
            slopes = (decoded[:, 1:] - decoded[:, :1]).double().div_(PROBE * self.std)
            matrices.append(slopes @ slopes.mT)
        return torch.cat(matrices).unflatten(0, z.shape[:2])


@torch.no_grad()
def laplace_latents(
    decode: Decoder, dim: int, images: Tensor, generator: torch.Generator, progress: bool
) -> tuple[Tensor, Tensor]:
    """The Laplace approximation of p(z | x) for each of `images` (image, pixel).

    That is its mode (image, latent), and a Cholesky factor (image, latent, latent) of the inverse
    curvature there. The residual has not been fitted yet, so it counts as white noise.
    """
    z, roots = _nearest_draws(decode, dim, images, generator), list[Tensor]()
    # An image takes up either its decoded starts or a curvature matrix, whichever is larger.
    size = chunk_size(max(STARTS * images.shape[1], dim**2), images.device)
    with progress_bar("Finding the latents", ROUNDS * len(images), progress, "image") as bar:
        for number in range(1, ROUNDS + 1):
            chunks, modes = list(zip(images.split(size), z.split(size), strict=True)), []
            error = sum(float((decode(starts[:, 0]) - x).square().sum()) for x, starts in chunks)
            std = max(math.sqrt(error / images.numel()), LEAST_RESIDUAL)
            for x, starts in chunks:
                target = _ImageFit(decode, dim, x, std)
                # Each start is a chain of one draw, so its potential decides nothing.
                mode = best_mode(target, starts[:, :, None], torch.zeros_like(starts[..., :1]))
                modes.append(mode[:, None])
                if number == ROUNDS:
                    roots.append(root(local_covariance(target.metric(modes[-1])[:, 0])))
                bar.update(len(x))
            z = torch.cat(modes)
    return z[:, 0], torch.cat(roots)


def _nearest_draws(decode: Decoder, dim: int, images: Tensor, generator: torch.Generator) -> Tensor:
    """The latents (image, start, latent) from the prior that decode nearest to each image."""
    draws, distances = normal(images, generator, CANDIDATES, dim), []
    for part in draws.split(chunk_size(images.shape[1], images.device)):
        decoded = decode(part)
        # The squared distance, less the image's own squared norm, which changes no ranking.
        distances.append(decoded.square().sum(1) - 2 * images @ decoded.T)
    return draws[torch.cat(distances, 1).topk(STARTS, largest=False).indices]
