"""The whitened problem y = A x + N(0, I), with a matrix or without.

Images are flat, and products keep the precision of their argument.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal, stream
from latentinv.baselines.circulant import convolution, response_of
from latentinv.baselines.krylov import bidiagonalise
from latentinv.linalg.krylov import Product, Solution, conjugate_gradients
from latentinv.linalg.spectrum import Spectrum, spectrum_of
from latentinv.noise import GaussianNoise
from latentinv.operators import LinearOperator
from latentinv.priors.vae import Affine
from latentinv.problem.matrices import WhitenedMatrix
from latentinv.problem.whitening import WeightedOperator

# The Krylov space of one image has so many dimensions, as far as its basis fits into so many
# values. Keeping that basis orthogonal costs the square of its dimension.
FEWEST_DIMENSIONS, MOST_DIMENSIONS = 32, 300
KRYLOV_VALUES = 2**23
# Without a matrix, tuning takes examples of about this many values in all.
TUNING_VALUES = 2**17
# Past this condition number, float32 would leave under two digits of a solution.
SINGLE_CONDITION = 1e5
# `nearest` is a step of an outer iteration, which mends what it leaves of its error.
NEAREST_STEPS, NEAREST_TOLERANCE = 8, 0.03

Fit = Callable[[Tensor, Tensor], Tensor]
"""From y and a weight (batch, 1) to the x that minimises |A x - y|² + weight x'P x."""


class SingularValues(NamedTuple):
    """A's singular `values` and the data's `coefficients`, each (batch, component).

    `images` turns amounts of the right singular vectors into images.
    """

    values: Tensor
    coefficients: Tensor
    images: Callable[[Tensor], Tensor]


class System(ABC):
    """`data` is (observation, row). The `size` measured values also hold `leftover` (observation,),
    the squared norm of the data that no image can affect.

    Tuning takes at `most_examples` images, and `singular_values` at `most_decomposed` at once.
    """

    data: Tensor
    leftover: Tensor
    size: int
    most_examples: int
    most_decomposed: int

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def back(self, y: Tensor) -> Tensor: ...

    @abstractmethod
    def fitter(self, spread: Product) -> Fit:
        """The solver for the penalty P whose inverse `spread` applies."""

    @abstractmethod
    def nearest(self, x: Tensor, y: Tensor, weight: float) -> Tensor:
        """The z that minimises |A z - y|² + `weight` |z - x|²: a data-consistency step."""

    @abstractmethod
    def singular_values(self, y: Tensor) -> SingularValues: ...

    @property
    @abstractmethod
    def stiffness(self) -> float:
        """The largest eigenvalue of A'A."""

    def gram(self, x: Tensor) -> Tensor:
        """A'A x."""
        return self.back(self.forward(x))

    def simulate(self, x: Tensor, generator: torch.Generator) -> Tensor:
        clean = self.forward(x)
        return clean + normal(clean, generator)

    def misfit(self, x: Tensor) -> Tensor:
        """The mean squared whitened residual (observation,), which noise alone puts near 1."""
        return ((self.forward(x) - self.data).square().sum(1) + self.leftover) / self.size

    @cached_property
    def probe(self) -> Tensor:
        """A fixed image (1, pixel) of white noise."""
        like = self.back(self.data[:1])
        return normal(like.cpu(), stream(0)).to(like)

    @cached_property
    def precision(self) -> float:
        """About the mean eigenvalue of A'A, which is 1 / variance in denoising."""
        return float(self.forward(self.probe).square().sum() / self.probe.square().sum())

    @cached_property
    def typical(self) -> float:
        """The rough size of an image's values."""
        power = self.data.square().sum(1).mean() / self.probe.square().sum() / self.precision
        return float(power.sqrt().nan_to_num(1, 1)) or 1.0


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

    def __call__(self, y: Tensor, weight: Tensor) -> Tensor:
        return (y @ self.axes / (self.values + weight)) @ self.cross


class DenseSystem(System):
    """The rows of its `matrix` are A's right singular vectors, times their values."""

    most_examples = most_decomposed = 100

    def __init__(self, problem: WhitenedMatrix) -> None:
        self.matrix, self.data, self.leftover = problem.matrix, problem.data, problem.leftover
        self.size = len(problem.matrix) + problem.spare
        self._values = self.matrix.norm(dim=1).clamp_min(1e-300)

    @cached_property
    def _single(self) -> Tensor:
        return self.matrix.float()

    def _like(self, values: Tensor) -> Tensor:
        return self._single if values.dtype == torch.float32 else self.matrix

    def forward(self, x: Tensor) -> Tensor:
        return x @ self._like(x).T

    def back(self, y: Tensor) -> Tensor:
        return y @ self._like(y)

    @property
    def stiffness(self) -> float:
        return float(self._values.max()) ** 2

    def fitter(self, spread: Product) -> DenseFit:
        return DenseFit(self.matrix, spread)

    def nearest(self, x: Tensor, y: Tensor, weight: float) -> Tensor:
        return x + self.back((y.to(x) - self.forward(x)) / (self._values.square() + weight).to(x))

    def singular_values(self, y: Tensor) -> SingularValues:
        values = self._values
        return SingularValues(values.expand_as(y), y, lambda amounts: self.back(amounts / values))


class FreeSystem(System):
    """Works through the operator and its adjoint."""

    def __init__(
        self, y: Tensor, operator: LinearOperator, noise: GaussianNoise, device: torch.device
    ) -> None:
        self.weighted = WeightedOperator(y[:1], operator, noise, Affine(0, 1), device)
        self.data, self.leftover = self.weighted.white_data(y), y.new_zeros(len(y))
        self.size, self.shape = int(self.weighted.seen.sum()), operator.shape
        self.most_examples = min(max(TUNING_VALUES // math.prod(self.shape), 1), 24)
        self.most_decomposed = min(self.most_examples, 4)

    def forward(self, x: Tensor) -> Tensor:
        return self.weighted.white_forward(x)

    def back(self, y: Tensor) -> Tensor:
        return self.weighted.white_adjoint(y)

    @cached_property
    def response(self) -> Tensor:
        """That of a periodic convolution which resembles A'A."""
        return response_of(self.gram, self.shape, self.data.device)

    def solve(
        self,
        right: Tensor,
        penalty: Product,
        response: Tensor | float,
        steps: int,
        tolerance: float,
        start: Tensor | None = None,
    ) -> Solution:
        """(A'A + P) x = `right`, by conjugate gradients, to a relative error of about `tolerance`.

        `penalty` multiplies by P, which resembles the periodic convolution with this `response`.
        """
        total = self.response + response
        total = total.clamp_min(1e-15 * float(total.max()))
        inverse = convolution(1 / total, self.shape)
        condition = float(total.max() / total.min())
        single = condition < SINGLE_CONDITION and tolerance >= 1 / SINGLE_CONDITION
        dtype = torch.float32 if single else torch.float64
        x, residual, solved = conjugate_gradients(
            lambda v: self.gram(v) + penalty(v),
            right.to(dtype),
            steps,
            None if start is None else start.to(dtype),
            inverse,
            lambda x, residual, _: inverse(residual).norm(dim=1) <= tolerance * x.norm(dim=1),
        )
        return Solution(x.to(right), residual.to(right), solved)

    def fitter(self, spread: Product) -> Fit:
        def fit(y: Tensor, weight: Tensor) -> Tensor:
            def times(v: Tensor) -> Tensor:
                return self.forward(spread(self.back(v))) + weight * v

            return spread(self.back(conjugate_gradients(times, y, 2000).x))

        return fit

    @cached_property
    def _spectrum(self) -> Spectrum:
        probe = self.probe.view(1, *self.shape)
        return spectrum_of(lambda x: self.gram(x.flatten(1)).view_as(x), probe)

    @property
    def stiffness(self) -> float:
        return self._spectrum.most

    def nearest(self, x: Tensor, y: Tensor, weight: float) -> Tensor:
        """It is exact for masks, periodic blurs and the means of blocks."""
        spectrum = self._spectrum
        own = x if self.stiffness < SINGLE_CONDITION * weight else x.double()
        pull = self.back(y.to(own) - self.forward(own))
        if spectrum.exact:
            term = 1 / (spectrum.nodes + weight), pull.view(-1, *self.shape)
            return x + spectrum.apply([term]).flatten(1).to(x)
        step = self.solve(pull, lambda v: weight * v, weight, NEAREST_STEPS, NEAREST_TOLERANCE)
        return x + step.x.to(x)

    def singular_values(self, y: Tensor) -> SingularValues:
        """Those that the data excite most."""
        pixels = math.prod(self.shape)
        steps = min(MOST_DIMENSIONS, pixels, max(KRYLOV_VALUES // pixels, FEWEST_DIMENSIONS))
        small, basis = bidiagonalise(self.forward, self.back, y, steps)
        left, values, right = torch.linalg.svd(small, full_matrices=False)
        coefficients = left[:, 0] * y.norm(dim=1, keepdim=True)
        return SingularValues(
            values, coefficients, lambda parts: (parts[:, None] @ right @ basis)[:, 0]
        )
