"""A linear operator and its Gaussian noise, as the matrix-free algebra sees them."""

import copy

import torch
from torch import Tensor

from latentinv.arrays.tensors import converted, normal
from latentinv.noise import GaussianNoise
from latentinv.operators import LinearOperator
from latentinv.priors.vae import Affine


class Sensor:
    """From flat images in the internal unit to flat data, whose noise has unit variances.

    It serves observations that are alike, of which `y` (1, *output_shape) is one. `root` is a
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
        self.operator, self.device = operator, device
        # An operator that is written in NumPy stays on the CPU.
        self._place = device if device.type == "cpu" or operator.in_torch else torch.device("cpu")
        self._copies: dict[torch.dtype, LinearOperator] = {}
        self.seen, factor = ~y.flatten().isnan().to(device), noise.factor(y.shape).to(device)
        std = factor.norm(dim=1) if noise.full else factor[0]
        self.root = factor / std[:, None] if noise.full else None
        self._weight, self._gain = self.seen / std, self.seen / std * units.scale
        self._dark = self._measured(std.new_full((1, *operator.shape), units.offset))
        self.size = len(std)
        self.log_normaliser = float(GaussianNoise(1).log_normaliser(std[self.seen][None]))

    def _like(self, values: Tensor) -> LinearOperator:
        if values.dtype not in self._copies:
            self._copies[values.dtype] = converted(
                copy.deepcopy(self.operator), self._place, values.dtype
            )
        return self._copies[values.dtype]

    def _measured(self, images: Tensor) -> Tensor:
        return self._like(images)(images.to(self._place)).flatten(1).to(images)

    def data(self, y: Tensor) -> Tensor:
        """Measurements (observation, *output_shape) as data (observation, row), in float64."""
        return (y.to(self._dark).flatten(1).nan_to_num(0) - self._dark) * self._weight

    def forward(self, x: Tensor) -> Tensor:
        return self._measured(x.unflatten(1, self.operator.shape)) * self._gain.to(x)

    def back(self, data: Tensor) -> Tensor:
        weighted = (data * self._gain.to(data)).unflatten(1, self.operator.output_shape)
        return self._like(data).adjoint(weighted.to(self._place)).flatten(1).to(data)

    def whitened(self, data: Tensor, transposed: bool = False) -> Tensor:
        """`data` (batch, row) without the noise's correlation, or that map's transpose."""
        if self.root is None:
            return data
        root = (self.root if transposed else self.root.T).to(data)
        return torch.linalg.solve_triangular(root, data, upper=not transposed, left=False)

    def white_forward(self, x: Tensor) -> Tensor:
        return self.whitened(self.forward(x))

    def white_back(self, data: Tensor) -> Tensor:
        return self.back(self.whitened(data, transposed=True))

    def noise(self, count: int, generator: torch.Generator, like: Tensor) -> Tensor:
        white = normal(like, generator, count, self.size) * self.seen
        return white if self.root is None else white @ self.root.to(like).T
