"""A linear operator and its Gaussian noise, as the matrix-free algebra sees them."""

import copy

import torch
from torch import Tensor

from latentinv.noise import GaussianNoise
from latentinv.operators import LinearOperator
from latentinv.priors.vae import Affine
from latentinv.tensors import normal


class Sensor:
    """From flat images in the internal unit to flat data, whose noise has unit variances.

    It serves observations that are `alike`, of which `y` (1, *output_shape) is one. `root` is a
    factor of the noise's correlation, or None if that is the identity. Entries that only pad `y`
    are not `seen`, and are always zero.
    """

    def __init__(
        self,
        y: Tensor,
        operator: LinearOperator,
        noise: GaussianNoise,
        units: Affine,
        device: torch.device,
    ) -> None:
        self.operator, self.device = copy.deepcopy(operator).to(device), device
        self.seen, factor = ~y.flatten().isnan().to(device), noise.factor(y.shape).to(device)
        std = factor.norm(dim=1) if noise.full else factor[0]
        self.root = factor / std[:, None] if noise.full else None
        self._weight, self._gain = self.seen / std, self.seen / std * units.scale
        self._dark = self.operator(std.new_full(operator.shape, units.offset)).flatten()
        self.size = len(std)
        self.log_normaliser = float(GaussianNoise(1).log_normaliser(std[self.seen][None]))

    def data(self, y: Tensor) -> Tensor:
        """Measurements (observation, *output_shape) as data (observation, row), in float64."""
        return (y.to(self._dark).flatten(1).nan_to_num(0) - self._dark) * self._weight

    def forward(self, x: Tensor) -> Tensor:
        return self.operator(x.unflatten(1, self.operator.shape)).flatten(1) * self._gain.to(x)

    def back(self, data: Tensor) -> Tensor:
        weighted = (data * self._gain.to(data)).unflatten(1, self.operator.output_shape)
        return self.operator.adjoint(weighted).flatten(1)

    def noise(self, count: int, generator: torch.Generator, like: Tensor) -> Tensor:
        white = normal(like, generator, count, self.size) * self.seen
        return white if self.root is None else white @ self.root.to(like).T
