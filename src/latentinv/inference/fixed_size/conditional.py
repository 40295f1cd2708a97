"""The image given the latent and the measurement, when the residual is Gaussian."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal
from latentinv.linalg.products import product, square_root
from latentinv.problem.matrices import Whitened


class Moments(NamedTuple):
    """For each decoded image, x's conditional mean, variance and draws: (draw, pixel)."""

    mean: Tensor
    variance: Tensor
    draws: Tensor


class Conditional(ABC):
    """p(x | z, y) for one observation. It sees z through the decoded image f, (draw, pixel)."""

    @abstractmethod
    def moments(self, decoded: Tensor, repeats: int, generator: torch.Generator) -> Moments:
        """The moments for each of `decoded`, with `repeats` draws for each."""


class Marginalised:
    """y = A (f + r) + N(0, I) with r ~ N(0, C) integrated out: y ~ N(A f, S), S = I + A C A'.

    `rows` and `whiten` apply a root of the inverse of S. No covariance is the manifold model.
    """

    def __init__(self, matrix: Tensor, covariance: Tensor | None) -> None:
        pixels = matrix.shape[1]
        root = matrix.new_zeros(pixels, 1) if covariance is None else square_root(covariance)
        # With A R = U diag(s) V', S and the conditional covariance need no subtraction, which
        # keeps them right however small the noise is.
        left, values, right = torch.linalg.svd(matrix @ root)
        self.manifold = covariance is None
        self.rank, axes = len(values), root @ right.T
        inflation = (1 + values.square()).sqrt()
        self.log_volume = float(inflation.log().sum())
        self.whiten = left.T.clone()
        self.whiten[: self.rank] /= inflation[:, None]
        self.rows = self.whiten @ matrix
        self.gain = (axes[:, : self.rank] * values / inflation).T
        axes[:, : self.rank] /= inflation
        self.root, self.variance = axes.float().contiguous(), axes.square().sum(1)

    @cached_property
    def kept(self) -> Tensor:
        """How much of a change of the decoded image reaches the conditional mean."""
        matrix = -self.gain.T @ self.rows[: self.rank]
        matrix.diagonal().add_(1)
        return matrix.float()

    def misfit(self, y: Tensor, decoded: Tensor) -> Tensor:
        """The whitened residual (..., row) of `y` (..., row) at `decoded` (..., pixel)."""
        return y @ self.whiten.T - decoded.double() @ self.rows.T

    def log_likelihood(self, problem: Whitened, index: int, decoded: Tensor) -> Tensor:
        """log p(y | f) for one observation, with every constant: (draw,)."""
        misfit = self.misfit(problem.data[index], decoded).square().sum(-1)
        return problem.log_normaliser - self.log_volume - (misfit + problem.leftover[index]) / 2


class GaussianConditional(Conditional):
    """x = f + offset + r, in closed form."""

    def __init__(self, system: Marginalised, y: Tensor, offset: Tensor | float = 0.0) -> None:
        self.system, self.y, self.offset = system, y, offset

    def mean(self, decoded: Tensor) -> Tensor:
        """Around their own mean, images differ little enough for float32."""
        system, centre = self.system, decoded.mean(0, keepdim=True)
        if system.manifold:
            return decoded.double() + self.offset
        shifted = centre.double() + self.offset
        shifted = shifted + system.misfit(self.y, shifted)[:, : system.rank] @ system.gain
        return shifted + product(decoded - centre, system.kept)

    def moments(self, decoded: Tensor, repeats: int, generator: torch.Generator) -> Moments:
        system, mean = self.system, self.mean(decoded)
        white = normal(system.root, generator, repeats, len(mean), system.root.shape[1])
        draws = (mean + product(white, system.root)).flatten(0, 1) if repeats else mean[:0]
        return Moments(mean, system.variance.expand_as(mean), draws)

    def information(self) -> tuple[Tensor, Tensor]:
        """H and h of the log likelihood h'f - f'H f / 2."""
        rows = self.system.rows
        origin = torch.zeros_like(rows[0]) + self.offset
        return rows.T @ rows, self.system.misfit(self.y, origin) @ rows
