"""The linear Gaussian formulas with their matrices multiplied out, in float64."""

from functools import cached_property

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal
from latentinv.inference.fixed_size.linear_gaussian import LinearGaussian
from latentinv.linalg.covariance import Explicit
from latentinv.linalg.products import product, square_root
from latentinv.problem.matrices import WhitenedMatrix


class DenseSystem(LinearGaussian[WhitenedMatrix]):
    """With C = R R' and the singular value decomposition A R = U diag(s) V',

        S = U diag(1 + s²) U',    C - C A' S⁻¹ A C = R V diag(1 / (1 + s²)) V' R'.

    Neither needs a subtraction, which keeps both right however small the noise is.
    """

    def __init__(self, operator: WhitenedMatrix, covariance: Tensor | None) -> None:
        super().__init__(operator, None if covariance is None else Explicit(covariance))
        matrix, self.like = operator.matrix, operator.matrix.new_empty(0)
        root = (
            matrix.new_zeros(operator.pixels, 1) if covariance is None else square_root(covariance)
        )
        left, values, right = torch.linalg.svd(matrix @ root)
        rank, axes, spread = len(values), root @ right.T, (1 + values.square()).sqrt()
        self._half_log_det = float(spread.log().sum())
        self.inverse_root = left.T.clone()
        """W, with W'W = S⁻¹."""
        self.inverse_root[:rank] /= spread[:, None]
        self.marginal_matrix = self.inverse_root @ matrix
        """W A, so that the log likelihood is -|W y - W A f|² / 2."""
        self._gain = (axes[:, :rank] * values / spread).T
        """G, with C A' S⁻¹ = G'W."""
        axes[:, :rank] /= spread
        self._conditional_root, self.variance = axes.float().contiguous(), axes.square().sum(1)
        self.total_variance = axes.sum(0).square().sum()

    def solve(self, data: Tensor) -> Tensor:
        return data @ self.inverse_root.T @ self.inverse_root

    def log_normaliser(self) -> tuple[float, float]:
        return self.operator.log_normaliser - self._half_log_det, 0.0

    def mean(self, y: Tensor, f: Tensor) -> Tensor:
        """The mean is linear in f, and images differ little enough from their own for float32."""
        if self.residual is None:
            return f.double()
        centre = f.mean(0, keepdim=True)
        white = self.misfit(y, centre) @ self.inverse_root[: len(self._gain)].T
        mean = centre + white @ self._gain
        return mean if len(f) == 1 else mean + product(f - centre, self._slope)

    @cached_property
    def _slope(self) -> Tensor:
        """I - C A' S⁻¹ A."""
        matrix = -self._gain.T @ self.marginal_matrix[: len(self._gain)]
        matrix.diagonal().add_(1)
        return matrix.float()

    def draws(self, y: Tensor, f: Tensor, generator: torch.Generator) -> Tensor:
        root = self._conditional_root
        return self.mean(y, f) + product(normal(root, generator, len(f), root.shape[1]), root)

    def information(self, y: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
        """H and h, for which h'f - f'H f / 2 is the log likelihood of the image f + `offset`."""
        white = self.misfit(y, offset[None])[0] @ self.inverse_root.T
        return self.marginal_matrix.T @ self.marginal_matrix, white @ self.marginal_matrix
