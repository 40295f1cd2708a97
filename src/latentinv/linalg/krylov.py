"""Iterations with a positive definite matrix M that is known by its products.

The first axis of each tensor runs over vectors.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from latentinv.system.progress import tick

Product: TypeAlias = Callable[[Tensor], Tensor]
Stop: TypeAlias = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Which vectors are solved, from the solutions, their residuals and the right-hand sides (flat)."""


class Solution(NamedTuple):
    """The solutions `x`, their `residual` b - M x, and whether all of them are `solved`."""

    x: Tensor
    residual: Tensor
    solved: bool


def relative(tolerance: float) -> Stop:
    """Stop when each residual is this share of its right-hand side."""
    return lambda x, residual, right: residual.norm(dim=1) <= tolerance * right.norm(dim=1)


def orthonormaliser(vectors: Tensor, images: Tensor) -> Tensor:
    """T such that the rows of T `vectors` are orthonormal under M, given `images` = `vectors` M.

    Rows that the others all but span are left out.
    """
    gram = (vectors @ images.T).double()
    unit = gram.diagonal().rsqrt().nan_to_num(0, 0)
    values, axes = torch.linalg.eigh(unit[:, None] * (gram + gram.T) / 2 * unit)
    kept = values > 300 * torch.finfo(vectors.dtype).eps * values[-1].clamp_min(1)
    return ((axes[:, kept] * values[kept].rsqrt()).T * unit).to(vectors)


def conjugate_gradients(
    times: Product,
    right: Tensor,
    steps: int,
    start: Tensor | None = None,
    precondition: Product = lambda residual: residual,
    stop: Stop = relative(1e-8),  # noqa: B008
    block: bool = False,
) -> Solution:
    """Solve M x = `right` in at most so many `steps`, from zero or `start`.

    Each vector is solved on its own (Hestenes and Stiefel, 1952), and may then have its own M.
    In a `block` they share one search space, so that each large eigenvalue is paid for once
    (O'Leary, 1980). `precondition` is roughly the inverse of M.
    """

    def flat(function: Product, rows: Tensor) -> Tensor:
        return function(rows.view(-1, *right.shape[1:])).flatten(1)

    def inner(rows: Tensor, others: Tensor) -> Tensor:
        return rows @ others.T if block else (rows * others).sum(1, keepdim=True)

    combined, wanted = torch.matmul if block else torch.mul, right.flatten(1)
    x = torch.zeros_like(wanted) if start is None else start.flatten(1).clone()
    residual = wanted.clone() if start is None else wanted - flat(times, x)
    directions = images = None
    for _ in range(steps):
        tick("Krylov step")
        if (done := stop(x, residual, wanted)).all():
            break
        search = flat(precondition, residual)
        if directions is not None and images is not None:
            search = search - combined(inner(search, images), directions)
        images = flat(times, search)
        if block:
            scale = orthonormaliser(search, images)
        else:
            scale = inner(search, images).rsqrt().nan_to_num(0, 0) * ~done[:, None]
        directions, images = combined(scale, search), combined(scale, images)
        lengths = inner(residual, directions)
        x += combined(lengths, directions)
        residual -= combined(lengths, images)
    solved = bool(stop(x, residual, wanted).all())
    return Solution(x.view_as(right), residual.view_as(right), solved)


def lanczos(times: Product, probes: Tensor, steps: int) -> Tensor:
    """The lower part of the tridiagonal matrix (probe, step, step) that each of `probes` gives."""
    now = probes / probes.norm(dim=1, keepdim=True)
    before, link = torch.zeros_like(now), torch.zeros_like(now[:, :1])
    diagonal, links = [], []
    for _ in range(steps):
        tick("Krylov step")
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
