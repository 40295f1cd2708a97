"""Iterations that need only products with a matrix. Vectors are (batch, entry), each on its own."""

import torch
from torch import Tensor

from latentinv.linalg.krylov import Product


def bidiagonalise(forward: Product, back: Product, y: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    """Golub and Kahan's process from `y`: B (batch, steps + 1, steps), and V (batch, steps, pixel).

    Within the span of V, A x = y becomes B (V x) = |y| e₁.
    """
    u = y / y.norm(dim=1, keepdim=True).clamp_min(1e-300)
    v = back(u)
    basis, small = v.new_zeros(len(y), steps, v.shape[1]), v.new_zeros(len(y), steps + 1, steps)
    floor = 1e-10 * v.norm(dim=1, keepdim=True)

    def unit(vector: Tensor) -> tuple[Tensor, Tensor]:
        length = vector.norm(dim=1, keepdim=True)
        return (vector / length).where(length > floor, 0), length.where(length > floor, 0)

    for step in range(steps):
        for _ in range(2):
            v = v - (v[:, None] @ basis[:, :step].mT @ basis[:, :step])[:, 0]
        v, alpha = unit(v)
        u, beta = unit(forward(v) - alpha * u)
        basis[:, step], small[:, step : step + 2, step] = v, torch.cat([alpha, beta], 1)
        v = back(u) - beta * v
    return small, basis
