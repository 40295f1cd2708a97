"""The linear Gaussian formulas with their matrices multiplied out, in float64."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal
from latentinv.inference.fixed_size.linear_gaussian import LinearGaussian
from latentinv.linalg.covariance import Explicit
from latentinv.linalg.decompositions import thin_svd
from latentinv.linalg.products import product
from latentinv.problem.matrices import WhitenedMatrix


class Factors(NamedTuple):
    """The costly part of a `DenseSystem`, which is the same at every level of white noise.

    With B the operator's `relative` matrix and B R = U diag(s) V', these are `root` R, `left` U',
    `values` s, `right` V', `axes` R V and `rotated` U'B.
    """

    root: Tensor
    left: Tensor
    values: Tensor
    right: Tensor
    axes: Tensor
    rotated: Tensor


def factors_of(residual: Explicit | None, relative: Tensor) -> Factors:
    rows, pixels = relative.shape
    if residual is None:
        root, right = relative.new_zeros(pixels, 1), relative.new_zeros(rows, 1)
        left, values = torch.eye(rows).to(relative), relative.new_zeros(rows)
    else:
        root = residual.root
        left, values, right = thin_svd(relative @ root)
    return Factors(root, left.T, values, right, root @ right.T, left.T @ relative)


class DenseSystem(LinearGaussian[WhitenedMatrix]):
    """With C = R R' and the thin singular value decomposition A R = U diag(s) V',

        S = U diag(1 + s²) U'
        C - C A' S⁻¹ A C = T T',    with T = R - R V diag(1 - 1 / √(1 + s²)) V'.

    Neither subtracts one variance from another, which keeps both right however small the noise is.
    """

    def __init__(
        self, operator: WhitenedMatrix, residual: Explicit | None, factors: Factors | None = None
    ) -> None:
        super().__init__(operator, residual)
        root, left, values, right, axes, rotated = factors or factors_of(
            residual, operator.relative
        )
        self.like, values = root.new_empty(0), operator.gain * values
        spread = (1 + values.square()).sqrt()
        self._half_log_det = float(spread.log().sum())
        self.inverse_root = left / spread[:, None]
        """W, with W'W = S⁻¹."""
        self.marginal_matrix = rotated * (operator.gain / spread[:, None])
        """W A, so that the log likelihood is -|W y - W A f|² / 2."""
        self._gain = (axes * values / spread).T
        """G, with C A' S⁻¹ = G'W."""
        # With as many rows as pixels, V is square, and T V is a root too.
        square = right.shape[0] == right.shape[1]
        root = axes / spread if square else root - axes * (1 - 1 / spread) @ right
        self._conditional_root, self.variance = root.float().contiguous(), root.square().sum(1)
        self.total_variance = root.sum(0).square().sum()

    def solve(self, data: Tensor) -> Tensor:
        return data @ self.inverse_root.T @ self.inverse_root

    def log_normaliser(self) -> tuple[float, float]:
        return self.operator.log_normaliser - self._half_log_det, 0.0

    def mean(self, y: Tensor, f: Tensor) -> Tensor:
        """The mean is linear in f, and images differ little enough from their own for float32."""
        if self.residual is None:
            return f.double()
        centre = f.mean(0, keepdim=True)
        white = self.misfit(y, centre) @ self.inverse_root.T
        mean = centre + white @ self._gain
        return mean if len(f) == 1 else mean + product(f - centre, self._slope)

    @cached_property
    def _slope(self) -> Tensor:
        """I - C A' S⁻¹ A."""
        matrix = -self._gain.T @ self.marginal_matrix
        matrix.diagonal().add_(1)
        return matrix.float()

    def draws(self, y: Tensor, f: Tensor, generator: torch.Generator) -> Tensor:
        root = self._conditional_root
        return self.mean(y, f) + product(normal(root, generator, len(f), root.shape[1]), root)

    def likelihood_rows(self, y: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
        """M and d, for which -|d - M f|² / 2 is the log likelihood of the image f + `offset`."""
        return self.marginal_matrix, self.misfit(y, offset[None])[0] @ self.inverse_root.T
