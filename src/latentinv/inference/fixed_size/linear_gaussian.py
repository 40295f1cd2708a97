"""The image as a decoded image plus a Gaussian residual, seen through a linear operator.

    x = f + r,    r ~ N(0, C)                   f = μ(z) is the decoded image
    y = A x + η,  η ~ N(0, Γ)

Integrating r out gives the three formulas of docs/method.md:

    S = Γ + A C A'                                                              `covariance_times`
    y | f ~ N(A f, S)                                                           `log_likelihood`
    x | f, y ~ N(f + C A' S⁻¹ (y - A f),  C - C A' S⁻¹ A C)                     `mean`, `draws`

A subclass says how S is solved. Images are (batch, pixel) and data (batch, row).
"""

from abc import ABC, abstractmethod
from typing import Generic, Protocol, TypeVar

import torch
from torch import Tensor

from latentinv.linalg.covariance import Covariance
from latentinv.system.memory import in_chunks


class NoisyOperator(Protocol):
    """Products with A, A' and Γ, and draws of the noise."""

    @property
    def pixels(self) -> int: ...
    def forward(self, x: Tensor) -> Tensor: ...
    def adjoint(self, data: Tensor) -> Tensor: ...
    def noise_times(self, data: Tensor) -> Tensor: ...
    def noise(self, count: int, generator: torch.Generator, like: Tensor) -> Tensor: ...


Operator = TypeVar("Operator", bound=NoisyOperator)


class LinearGaussian(ABC, Generic[Operator]):
    """The `operator` A with its noise, and the `residual`'s covariance C. None is C = 0."""

    like: Tensor
    """An empty tensor with the type and the device in which the algebra works."""
    variance: Tensor | None = None
    """The diagonal (pixel,) of the covariance of x given f and y, where that is at hand."""
    total_variance: Tensor | None = None
    """The sum of all the entries of that covariance, likewise."""
    solved = True
    """Whether every solve so far has reached its tolerance."""

    def __init__(self, operator: Operator, residual: Covariance | None) -> None:
        self.operator, self.residual = operator, residual

    @abstractmethod
    def solve(self, data: Tensor) -> Tensor:
        """S⁻¹ `data`."""

    def precision(self, data: Tensor) -> Tensor:
        """S⁻¹ `data`, or a fixed approximation to it that is cheap enough for every gradient."""
        return self.solve(data)

    @abstractmethod
    def log_normaliser(self) -> tuple[float, float]:
        """The constant that `log_likelihood` lacks, and the standard error of its estimate."""

    def covariance_times(self, data: Tensor) -> Tensor:
        """S `data`."""
        return self.operator.noise_times(data) + self.residual_part(data)

    def residual_part(self, data: Tensor) -> Tensor:
        """A C A' `data`."""
        A, C = self.operator, self.residual
        if C is None:
            return torch.zeros_like(data)
        return in_chunks(lambda part: A.forward(C.times(A.adjoint(part))), data, 2 * A.pixels)

    def misfit(self, y: Tensor, f: Tensor) -> Tensor:
        """y - A f."""
        A = self.operator
        return y.to(self.like) - in_chunks(A.forward, f.to(self.like), 2 * A.pixels)

    def log_likelihood(self, y: Tensor, f: Tensor) -> Tensor:
        """log N(y; A f, S) without its constant, (batch,)."""
        misfit = self.misfit(y, f)
        return (misfit * self.solve(misfit)).sum(1, dtype=torch.float64) / -2

    def mean(self, y: Tensor, f: Tensor) -> Tensor:
        """E[x | f, y]."""
        A, C = self.operator, self.residual
        if C is None:
            return f.to(self.like)
        weights = self.solve(self.misfit(y, f))
        return f + in_chunks(lambda part: C.times(A.adjoint(part)), weights, 2 * A.pixels)

    def draws(self, y: Tensor, f: Tensor, generator: torch.Generator) -> Tensor:
        """A draw of x for each f, by perturbing and solving (Papandreou and Yuille, 2010).

        The mean for a perturbed image and perturbed data has exactly the conditional covariance.
        """
        A, C = self.operator, self.residual
        if C is None:
            return f.to(self.like, copy=True)
        perturbed = f + in_chunks(lambda part: C.sample(len(part), generator), f, 2 * A.pixels)
        return self.mean(y + A.noise(len(f), generator, self.like), perturbed)
