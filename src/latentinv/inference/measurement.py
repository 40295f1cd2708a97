"""Linear measurements in the form that inference uses: white noise and few rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from latentinv.noise import GaussianNoise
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


@dataclass(frozen=True)
class Measurements:
    """`y` (observation, *output_shape), the operator's dense matrix and the noise."""

    y: Tensor
    matrix: Tensor
    noise: GaussianNoise

    def whitened(self, units: Affine, device: torch.device) -> Iterator[tuple[Tensor, Whitened]]:
        """For each set of observations with the same noise, its indices and whitened problem.

        The problem's images are those that `units` turns into the user's.
        """
        centred = self.y.flatten(1).double() - units.offset * self.matrix.sum(1)
        factor = self.noise.factor(self.y.shape)
        if self.noise.full:
            factors, member = factor[None], torch.zeros(len(self.y))
        else:
            levels, member = factor.unique(dim=0, return_inverse=True)
            factors, member = levels[:, None], member.expand(len(self.y))
        for number, root in enumerate(factors):
            index = (member == number).nonzero()[:, 0]
            both = torch.cat([self.matrix * units.scale, centred[index].T], 1).to(device)
            white = self.noise.whiten(both[None], root)[0]
            matrix, data = white[:, : self.matrix.shape[1]], white[:, self.matrix.shape[1] :].T
            yield index, _compress(matrix, data, float(self.noise.log_normaliser(root)))


def _compress(matrix: Tensor, data: Tensor, log_normaliser: float) -> Whitened:
    """Rotate away the rows beyond the numerical rank, which is exact."""
    left, values, right = torch.linalg.svd(matrix, full_matrices=False)
    rank = max(int((values > 1e-13 * values[0]).sum()), 1)
    seen = data @ left[:, :rank]
    leftover = (data - seen @ left[:, :rank].T).square().sum(1)
    rows = values[:rank, None] * right[:rank]
    return Whitened(rows, seen, leftover, len(matrix) - rank, log_normaliser)
