"""Iterations with a positive definite matrix that is known by its products. Vectors are rows."""

from collections.abc import Callable

import torch
from torch import Tensor

Product = Callable[[Tensor], Tensor]
MOST_STEPS = 400


def orthonormaliser(vectors: Tensor, images: Tensor) -> Tensor:
    """T such that the rows of T `vectors` are orthonormal under M, given `images` = `vectors` M.

    Rows that the others all but span are left out.
    """
    gram = (vectors @ images.T).double()
    unit = gram.diagonal().clamp_min(1e-300).rsqrt()
    values, axes = torch.linalg.eigh(unit[:, None] * (gram + gram.T) / 2 * unit)
    kept = values > 300 * torch.finfo(vectors.dtype).eps * values[-1].clamp_min(1)
    return ((axes[:, kept] * values[kept].rsqrt()).T * unit).to(vectors)


def block_solve(
    times: Product, guess: Product, right: Tensor, done: Callable[..., Tensor]
) -> tuple[Tensor, Tensor, bool]:
    """X with X M = `right`, then X M itself, and whether all rows became `done`.

    `guess` is roughly the inverse of M, and `done` gets X, the residuals and `right`. All
    rows share one search space, so that each large eigenvalue is paid for once.
    """
    x, residual = torch.zeros_like(right), right.clone()
    directions = guess(residual)
    for _ in range(MOST_STEPS):
        if done(x, residual, right).all():
            return x, right - residual, True
        images = times(directions)
        mixing = orthonormaliser(directions, images)
        directions, images = mixing @ directions, mixing @ images
        lengths = residual @ directions.T
        x.addmm_(lengths, directions)
        residual.addmm_(lengths, images, alpha=-1)
        guessed = guess(residual)
        directions = guessed.addmm(guessed @ images.T, directions, alpha=-1)
    return x, right - residual, False


def log_quadratic(times: Product, probes: Tensor, steps: int) -> Tensor:
    """p' log(M) p for each of `probes`, by Lanczos quadrature."""
    size = probes.norm(dim=1, keepdim=True)
    before, now, link = torch.zeros_like(probes), probes / size, torch.zeros_like(size)
    diagonal, links = [], []
    for _ in range(steps):
        image = times(now) - link * before
        diagonal.append((image * now).sum(1, keepdim=True))
        image = image - diagonal[-1] * now
        links.append(link := image.norm(dim=1, keepdim=True))
        before, now = now, image / link.clamp_min(1e-30)
    small = torch.cat(diagonal, 1).diag_embed() + torch.cat(links[:-1], 1).diag_embed(-1)
    values, vectors = torch.linalg.eigh(small.double())
    return size[:, 0].square() * (vectors[:, 0].square() * values.clamp_min(1e-30).log()).sum(1)
