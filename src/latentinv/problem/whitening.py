"""Changing the units of a measurement, so that its Gaussian noise becomes standard normal."""

import copy
import math

import torch
from torch import Tensor

from latentinv.arrays.tensors import converted, normal
from latentinv.noise import GaussianNoise
from latentinv.operators import LinearOperator
from latentinv.priors.vae import Affine


class Whitening:
    """The map from flat measurements (batch, row) to ones whose noise is N(0, I).

    It serves observations that are alike, of which `y` (observation, *output_shape) are some. There
    are two steps. The `weights` give each value unit variance, and are zero where `y` is NaN,
    which is not `seen`. Then `decorrelated` divides by `root`, the Cholesky factor of the
    noise's correlation, which is None for independent noise.
    """

    def __init__(self, y: Tensor, noise: GaussianNoise, device: torch.device) -> None:
        self.seen = ~y[0].flatten().isnan().to(device)
        factor = noise.without(~self.seen).factor(y[:1].shape).to(device)
        self._std = factor.norm(dim=1) if noise.full else factor[0]
        self.weights = self.seen / self._std
        self.root = factor / self._std[:, None] if noise.full else None

    def __call__(self, values: Tensor) -> Tensor:
        return self.decorrelated(values * self.weights.to(values))

    def decorrelated(self, data: Tensor, transposed: bool = False) -> Tensor:
        """The second step, or its transpose."""
        if self.root is None:
            return data
        root = (self.root if transposed else self.root.T).to(data)
        return torch.linalg.solve_triangular(root, data, upper=not transposed, left=False)

    def log_normaliser(self, decorrelated: bool) -> float:
        """The constant of a normal log density, with the log Jacobian of one step or of both."""
        scales = self._std * (self.root.diagonal() if decorrelated and self.root is not None else 1)
        return -float((scales[self.seen] * math.sqrt(2 * math.pi)).log().sum())


class WeightedOperator:
    """A, from flat images in the prior's internal unit to flat data whose noise has unit variances.

    In these units Γ is the noise's correlation. It is kept, since removing it costs a triangular
    solve for each product. `white_forward` and `white_adjoint` remove it too.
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
        self.whitening = Whitening(y, noise, device)
        self.seen, weights = self.whitening.seen, self.whitening.weights
        self.rows, self.pixels = len(weights), math.prod(operator.shape)
        self._gain = weights * units.scale
        self._offset = self._measured(weights.new_full((1, *operator.shape), units.offset))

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
        values = y.to(self._offset).flatten(1).nan_to_num(0)
        return (values - self._offset) * self.whitening.weights

    def forward(self, x: Tensor) -> Tensor:
        return self._measured(x.unflatten(1, self.operator.shape)) * self._gain.to(x)

    def adjoint(self, data: Tensor) -> Tensor:
        weighted = (data * self._gain.to(data)).unflatten(1, self.operator.output_shape)
        return self._like(data).adjoint(weighted.to(self._place)).flatten(1).to(data)

    def white_data(self, y: Tensor) -> Tensor:
        return self.whitening.decorrelated(self.data(y))

    def white_forward(self, x: Tensor) -> Tensor:
        return self.whitening.decorrelated(self.forward(x))

    def white_adjoint(self, data: Tensor) -> Tensor:
        return self.adjoint(self.whitening.decorrelated(data, transposed=True))

    def noise_times(self, data: Tensor) -> Tensor:
        """Γ `data`."""
        root = self.whitening.root
        return data if root is None else data @ root.to(data) @ root.T.to(data)

    def noise(self, count: int, generator: torch.Generator, like: Tensor) -> Tensor:
        """Draws (count, row) from N(0, Γ), in the type of `like`."""
        white, root = normal(like, generator, count, self.rows) * self.seen, self.whitening.root
        return white if root is None else white @ root.to(like).T
