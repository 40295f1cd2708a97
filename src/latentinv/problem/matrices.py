"""A linear Gaussian problem as matrices, with white noise and as few rows as possible."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import torch
from torch import Tensor

from latentinv.arrays.tensors import finite_tensor, normal
from latentinv.errors import InputError
from latentinv.limits import check_dense
from latentinv.linalg.decompositions import SVD, thin_svd
from latentinv.noise import GaussianNoise
from latentinv.operators import LinearOperator
from latentinv.priors.vae import Affine
from latentinv.problem.grouping import equal_settings
from latentinv.problem.whitening import Whitening


@dataclass(frozen=True)
class WhitenedMatrix:
    """y = A x + N(0, I), for observations that share A, in float64.

    `matrix` is (row, pixel) and `data` (observation, row). The `spare` further measurements that
    no image can affect have been summed into `leftover`, their squared norm (observation,).
    `log_normaliser` is the noise density's constant.

    The rows of `matrix` are orthogonal. It is `gain` times a `relative` one, which is the same for
    every level of white noise.
    """

    relative: Tensor
    gain: float
    data: Tensor
    leftover: Tensor
    spare: int
    log_normaliser: float

    @cached_property
    def matrix(self) -> Tensor:
        return self.gain * self.relative

    @property
    def pixels(self) -> int:
        return self.matrix.shape[1]

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.matrix.T

    def adjoint(self, data: Tensor) -> Tensor:
        return data @ self.matrix

    def noise_times(self, data: Tensor) -> Tensor:
        return data

    def noise(self, count: int, generator: torch.Generator, like: Tensor) -> Tensor:
        return normal(like, generator, count, len(self.matrix))


def checked_matrix(operator: LinearOperator) -> Tensor:
    return finite_tensor(operator.dense(), "the operator's matrix")


@dataclass(frozen=True)
class Measurements:
    """`y` (observation, *output_shape), the operator's dense matrix and the noise.

    With `rows` (observation, measurement), each observation has those rows of the matrix.
    """

    y: Tensor
    matrix: Tensor
    noise: GaussianNoise
    rows: Tensor | None = None

    @classmethod
    def of(cls, y: Tensor, operator: LinearOperator, noise: GaussianNoise) -> "Measurements":
        check_dense(operator.shape, operator.output_shape, "dense algebra")
        if operator.individual and len(y) > 1:
            raise InputError("this needs an operator that the observations share, apart from masks")
        # A single mask stays apart from the matrix too, so that shards of one can be joined.
        picked = operator.picked_rows() if operator.mask_count and not operator.individual else None
        whole, rows = picked or (operator, None)
        matrix = checked_matrix(cast(LinearOperator, whole))
        return cls(y, matrix, noise, rows if rows is None else rows.expand(len(y), -1))

    @cached_property
    def groups(self) -> list[Tensor]:
        return equal_settings(self.y, self.noise, self.rows)

    def whitened(
        self,
        index: Tensor,
        units: Affine,
        device: torch.device,
        svd: Callable[[Tensor], SVD] = thin_svd,
    ) -> WhitenedMatrix:
        """The problem of the observations at `index`, which are in one group.

        Its images are those that `units` turns into the user's.
        """
        y, matrix = self.y[index].flatten(1).to(device, torch.float64), self.matrix.to(device)
        matrix = matrix if self.rows is None else matrix[self.rows[index[0]].to(device)]
        whiten = Whitening(self.y[index], self.noise.of(self.y, index[:1]), device)
        gain = whiten.weights.max()
        columns = whiten.decorrelated(matrix.T * (whiten.weights / gain))[:, whiten.seen]
        data = whiten(y.nan_to_num(0) - units.offset * matrix.sum(1))[:, whiten.seen]
        # Rotating away the rows beyond the numerical rank is exact.
        left, values, right = svd(columns.T)
        rank = max(int((values > 1e-13 * values[0]).sum()), 1)
        seen = data @ left[:, :rank]
        return WhitenedMatrix(
            relative=values[:rank, None] * right[:rank],
            gain=float(gain) * units.scale,
            data=seen,
            leftover=(data - seen @ left[:, :rank].T).square().sum(1),
            spare=columns.shape[1] - rank,
            log_normaliser=whiten.log_normaliser(decorrelated=True),
        )
