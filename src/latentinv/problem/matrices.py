"""Linear measurements in the form that inference uses: white noise and few rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import torch
from torch import Tensor

from latentinv.arrays.tensors import finite_tensor
from latentinv.errors import InputError
from latentinv.limits import check_dense
from latentinv.noise import GaussianNoise, Noise
from latentinv.operators import ForwardMap, LinearOperator
from latentinv.priors.vae import Affine


@dataclass(frozen=True)
class Whitened:
    """y = A x + N(0, I), for observations that share A, in float64.

    `matrix` is (row, pixel) and `data` (observation, row). The `spare` further measurements that
    no image can affect have been summed into `leftover`, their squared norm (observation,).
    `log_normaliser` is the noise density's constant.
    """

    matrix: Tensor
    data: Tensor
    leftover: Tensor
    spare: int
    log_normaliser: float


def checked_matrix(operator: LinearOperator) -> Tensor:
    return finite_tensor(operator.dense(), "the operator's matrix")


def groups_of(y: Tensor, operator: ForwardMap, noise: Noise) -> list[Tensor]:
    """The indices of each set of observations that are alike: they share their noise and mask."""
    picked = operator.picked_rows() if (operator.mask_count or 0) > 1 else None
    return _alike(y, noise, picked[1] if picked else None)


def _alike(y: Tensor, noise: Noise, rows: Tensor | None) -> list[Tensor]:
    labels = noise.levels(y)
    if rows is not None:
        labels = torch.cat([labels[:, None], rows], 1).unique(dim=0, return_inverse=True)[1]
    return list(labels.argsort(stable=True).split(labels.bincount().tolist()))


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
        return _alike(self.y, self.noise, self.rows)

    def whitened(self, index: Tensor, units: Affine, device: torch.device) -> Whitened:
        """The problem of the observations at `index`, which are in one group.

        Its images are those that `units` turns into the user's.
        """
        y, noise = self.y[index].flatten(1).double(), self.noise.of(self.y, index[:1])
        matrix = self.matrix if self.rows is None else self.matrix[self.rows[index[0]]]
        root = noise.factor(self.y[:1].shape)
        if not (seen := ~y[0].isnan()).all():
            y, matrix, root = y[:, seen], matrix[seen], root[:, seen]
        both = torch.cat([matrix * units.scale, (y - units.offset * matrix.sum(1)).T], 1)
        white = noise.whiten(both[None].to(device), root)[0]
        matrix, data = white[:, : matrix.shape[1]], white[:, matrix.shape[1] :].T
        return _compress(matrix, data, float(noise.log_normaliser(root)))


def _compress(matrix: Tensor, data: Tensor, log_normaliser: float) -> Whitened:
    """Rotate away the rows beyond the numerical rank, which is exact."""
    left, values, right = torch.linalg.svd(matrix, full_matrices=False)
    rank = max(int((values > 1e-13 * values[0]).sum()), 1)
    seen = data @ left[:, :rank]
    leftover = (data - seen @ left[:, :rank].T).square().sum(1)
    rows = values[:rank, None] * right[:rank]
    return Whitened(rows, seen, leftover, len(matrix) - rank, log_normaliser)
