"""The whitened problem y = A x + N(0, I), with a matrix or without. Images are flat."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal, stream
from latentinv.baselines.krylov import Product, bidiagonalise
from latentinv.linalg.krylov import conjugate_gradients
from latentinv.noise import GaussianNoise
from latentinv.operators import LinearOperator
from latentinv.priors.vae import Affine
from latentinv.problem.matrices import WhitenedMatrix
from latentinv.problem.whitening import WeightedOperator

KRYLOV_STEPS = 300
KRYLOV_VALUES = 2**26


class Fit(Protocol):
    def __call__(self, y: Tensor, weight: Tensor, steps: int | None = None) -> Tensor:
        """The x that minimises |A x - y|² + weight x'P x, with `weight` (batch, 1).

        Given `steps`, an iterative solver makes only so many, from where its last call ended.
        """


class Spectrum(NamedTuple):
    """A's singular `values` and the data's `coefficients`, each (batch, component).

    `images` turns amounts of the right singular vectors into images.
    """

    values: Tensor
    coefficients: Tensor
    images: Callable[[Tensor], Tensor]


class System(ABC):
    """`data` is (observation, row). The `size` measured values also hold `leftover` (observation,),
    the squared norm of the data that no image can affect."""

    data: Tensor
    leftover: Tensor
    size: int
    most_examples: int

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def back(self, y: Tensor) -> Tensor: ...

    @abstractmethod
    def fitter(self, spread: Product) -> Fit:
        """The solver for the penalty P whose inverse `spread` applies."""

    @abstractmethod
    def spectrum(self, y: Tensor) -> Spectrum: ...

    def simulate(self, x: Tensor, generator: torch.Generator) -> Tensor:
        clean = self.forward(x)
        return clean + normal(clean, generator)

    def misfit(self, x: Tensor) -> Tensor:
        """The mean squared whitened residual (observation,), which noise alone puts near 1."""
        return ((self.forward(x) - self.data).square().sum(1) + self.leftover) / self.size

    @cached_property
    def typical(self) -> float:
        """The rough size of an image's values."""
        probe = self.forward(normal(self.back(self.data[:1]), stream(0)))
        return (
            float((self.data.square().sum(1).mean() / probe.square().sum()).sqrt().nan_to_num(1, 1))
            or 1.0
        )


class DenseFit:
    """P⁻¹A'(A P⁻¹A' + weight)⁻¹, for every weight from one eigendecomposition."""

    def __init__(self, matrix: Tensor, spread: Product) -> None:
        cross = spread(matrix)
        if cross is matrix:
            # With no penalty matrix, the orthogonal rows are the decomposition already.
            values, self.axes = matrix.square().sum(1), torch.eye(len(matrix), dtype=matrix.dtype)
            self.cross = matrix
        else:
            values, self.axes = torch.linalg.eigh(cross @ matrix.T)
            self.cross = self.axes.T @ cross
        self.values = values.clamp_min(1e-15 * values.max())

    def __call__(self, y: Tensor, weight: Tensor, steps: int | None = None) -> Tensor:
        return (y @ self.axes / (self.values + weight)) @ self.cross


class DenseSystem(System):
    most_examples = 100

    def __init__(self, problem: WhitenedMatrix) -> None:
        self.matrix, self.data, self.leftover = problem.matrix, problem.data, problem.leftover
        self.size = len(problem.matrix) + problem.spare

    def forward(self, x: Tensor) -> Tensor:
        return x.double() @ self.matrix.T

    def back(self, y: Tensor) -> Tensor:
        return y @ self.matrix

    def fitter(self, spread: Product) -> DenseFit:
        return DenseFit(self.matrix, spread)

    def spectrum(self, y: Tensor) -> Spectrum:
        # The rows of a `WhitenedMatrix` matrix are its right singular vectors, times their values.
        values = self.matrix.norm(dim=1).clamp_min(1e-300)
        return Spectrum(values.expand_as(y), y, lambda amounts: amounts / values @ self.matrix)


class FreeSystem(System):
    """Works through the operator and its adjoint."""

    most_examples = 4

    def __init__(self, y: Tensor, operator: LinearOperator, noise: GaussianNoise) -> None:
        self.weighted = WeightedOperator(y[:1], operator, noise, Affine(0, 1), torch.device("cpu"))
        self.data, self.leftover = self.weighted.white_data(y), y.new_zeros(len(y))
        self.size = int(self.weighted.seen.sum())

    def forward(self, x: Tensor) -> Tensor:
        return self.weighted.white_forward(x.double())

    def back(self, y: Tensor) -> Tensor:
        return self.weighted.white_adjoint(y)

    def fitter(self, spread: Product) -> Fit:
        last = self.data[:0]

        def fit(y: Tensor, weight: Tensor, steps: int | None = None) -> Tensor:
            nonlocal last
            start = last if steps and last.shape == y.shape else torch.zeros_like(y)
            last = conjugate_gradients(
                lambda v: self.forward(spread(self.back(v))) + weight * v, y, steps or 2000, start
            ).x
            return spread(self.back(last))

        return fit

    def spectrum(self, y: Tensor) -> Spectrum:
        """The part of it that the data excite most."""
        pixels = math.prod(self.weighted.operator.shape)
        steps = min(KRYLOV_STEPS, pixels, max(KRYLOV_VALUES // (self.most_examples * pixels), 32))
        small, basis = bidiagonalise(self.forward, self.back, y, steps)
        left, values, right = torch.linalg.svd(small, full_matrices=False)
        coefficients = left[:, 0] * y.norm(dim=1, keepdim=True)
        return Spectrum(values, coefficients, lambda parts: (parts[:, None] @ right @ basis)[:, 0])
