"""Linear measurements in the form that inference uses: white noise and few rows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from latentinv.errors import InputError
from latentinv.noise import GaussianNoise, Noise
from latentinv.operators import ForwardMap
from latentinv.priors.vae import Affine
from latentinv.tensors import Array, finite_tensor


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


def checked(y: Array, operator: ForwardMap, noise: Noise) -> Tensor:
    """A user's measurements as a batch (observation, *output_shape) on the CPU."""
    if not isinstance(operator, ForwardMap) or not isinstance(noise, Noise):
        raise InputError("expected y, an operator and a noise model, in that order")
    y = finite_tensor(y, "y").cpu().clone()
    y = y[None] if y.shape == operator.output_shape else y
    if y.shape[1:] != operator.output_shape or not len(y):
        raise InputError(
            f"y has shape {tuple(y.shape)}, and the operator gives {operator.output_shape} "
            "for each observation"
        )
    noise.check(y)
    return y


def alike(y: Tensor, noise: Noise) -> list[Tensor]:
    """The indices of each set of observations that share their noise."""
    labels = noise.levels(y)
    return [(labels == label).nonzero()[:, 0] for label in labels.unique()]


@dataclass(frozen=True)
class Measurements:
    """`y` (observation, *output_shape), the operator's dense matrix and the noise."""

    y: Tensor
    matrix: Tensor
    noise: GaussianNoise

    def whitened(self, index: Tensor, units: Affine, device: torch.device) -> Whitened:
        """The problem of the observations at `index`, which are `alike`.

        Its images are those that `units` turns into the user's.
        """
        y, noise = self.y[index], self.noise.of(self.y, index[:1])
        centred = y.flatten(1).double() - units.offset * self.matrix.sum(1)
        root = noise.factor(y[:1].shape)
        both = torch.cat([self.matrix * units.scale, centred.T], 1).to(device)
        white = noise.whiten(both[None], root)[0]
        matrix, data = white[:, : self.matrix.shape[1]], white[:, self.matrix.shape[1] :].T
        return _compress(matrix, data, float(noise.log_normaliser(root)))


def _compress(matrix: Tensor, data: Tensor, log_normaliser: float) -> Whitened:
    """Rotate away the rows beyond the numerical rank, which is exact."""
    left, values, right = torch.linalg.svd(matrix, full_matrices=False)
    rank = max(int((values > 1e-13 * values[0]).sum()), 1)
    seen = data @ left[:, :rank]
    leftover = (data - seen @ left[:, :rank].T).square().sum(1)
    rows = values[:rank, None] * right[:rank]
    return Whitened(rows, seen, leftover, len(matrix) - rank, log_normaliser)
