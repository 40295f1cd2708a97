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


def conjugate_gradients(
    times: Product,
    target: Tensor,
    steps: int,
    start: Tensor | None = None,
    precondition: Product = lambda residual: residual,
    tolerance: float = 1e-8,
) -> Tensor:
    """Solve M x = `target` for each entry of its first axis on its own, from zero or `start`."""

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum(list(range(1, a.ndim)), keepdim=True)

    x, residual = (
        (torch.zeros_like(target), target) if start is None else (start, target - times(start))
    )
    direction = precondition(residual)
    energy, goal = dot(residual, direction), tolerance**2 * dot(target, precondition(target))
    for _ in range(steps):
        if not (busy := energy > goal).any():
            break
        image = times(direction)
        length = (energy / dot(direction, image)).where(busy, 0)
        x, residual = x + length * direction, residual - length * image
        guess = precondition(residual)
        before, energy = energy, dot(residual, guess)
        direction = guess + (energy / before).where(busy, 0) * direction
    return x


def lanczos(times: Product, probes: Tensor, steps: int) -> Tensor:
    """The lower part of the tridiagonal matrix (probe, step, step) that each of `probes` gives."""
    now = probes / probes.norm(dim=1, keepdim=True)
    before, link = torch.zeros_like(now), torch.zeros_like(now[:, :1])
    diagonal, links = [], []
    for _ in range(steps):
        image = times(now) - link * before
        diagonal.append((image * now).sum(1, keepdim=True))
        image = image - diagonal[-1] * now
        links.append(link := image.norm(dim=1, keepdim=True))
        before, now = now, image / link.clamp_min(1e-30)
    return torch.cat(diagonal, 1).diag_embed() + torch.cat(links[:-1], 1).diag_embed(-1)


def log_quadratic(times: Product, probes: Tensor, steps: int) -> Tensor:
    """p' log(M) p for each of `probes`, by Lanczos quadrature."""
    values, vectors = torch.linalg.eigh(lanczos(times, probes, steps).double())
    return probes.square().sum(1) * (vectors[:, 0].square() * values.clamp_min(1e-30).log()).sum(1)
