"""Additive Gaussian noise."""

import copy
import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from latentinv.arrays.tensors import Array, finite_tensor, normal
from latentinv.errors import InputError
from latentinv.noise.base import Noise, each_in_turn

MOST_CORRELATED = 2**14


def check_symmetric(matrix: Tensor, name: str) -> None:
    """Refuse a covariance that is not square and symmetric, to float32 rounding."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"{name} must be a square matrix, got shape {tuple(matrix.shape)}")
    if (matrix - matrix.T).abs().max() > 1e-5 * matrix.abs().max():
        raise InputError(f"{name} is not symmetric")


class GaussianNoise(Noise):
    """Noise N(0, Γ), from a standard deviation or a covariance.

    `std` is a number, or an array that broadcasts against (observation, *output_shape), or a
    flat vector with one entry for each measured value. To give each observation its own level,
    keep all the axes: (observation, 1, ...). `covariance` is over the flattened measurement.
    """

    upper_bound: bool = False
    """Whether the true noise may be lower. The fit check then does not ask for this much of it."""

    def __init__(self, std: Array | None = None, covariance: Array | None = None) -> None:
        self.full = covariance is not None
        if std is not None and covariance is None:
            self.root = finite_tensor(std, "std").double().cpu()
            if not (self.root > 0).all():
                raise InputError(f"std must be positive, got {float(self.root.min())}")
        elif covariance is not None and std is None:
            if max(sides := np.shape(covariance), default=0) > MOST_CORRELATED:
                raise InputError(
                    f"covariance has shape {tuple(sides)}, and at most {MOST_CORRELATED:,} rows "
                    "are supported"
                )
            matrix = finite_tensor(covariance, "covariance").double().cpu()
            check_symmetric(matrix, "covariance")
            self.root, failed = torch.linalg.cholesky_ex(matrix)
            if failed:
                raise InputError("covariance is not positive definite")
        else:
            raise InputError("give either std or covariance")

    def __repr__(self) -> str:
        size = f"<array {tuple(self.root.shape)}>" if self.root.ndim else f"{float(self.root):g}"
        return f"GaussianNoise({'covariance' if self.full else 'std'}={size})"

    def scaled(self, factor: float) -> "GaussianNoise":
        """The same noise with its standard deviation multiplied by `factor`."""
        other = copy.copy(self)
        other.root = self.root * factor
        return other

    def on(self, device: torch.device) -> Self:
        other = copy.copy(self)
        other.root = self.root.to(device)
        return other

    def check(self, y: Tensor) -> None:
        self.factor(y.shape)

    def levels(self, y: Tensor) -> Tensor:
        if self.full:
            return super().levels(y)
        return self.factor(y.shape).unique(dim=0, return_inverse=True)[1].expand(len(y))

    def of(self, y: Tensor, index: Tensor) -> Self:
        other = copy.copy(self)
        if not self.full and self.root.ndim == y.ndim and len(self.root) > 1:
            other.root = self.root[index]
        return other

    def without(self, missing: Tensor) -> Self:
        """The same noise for the other values, and independent of those that are `missing`."""
        if not (self.full and missing.any()):
            return self
        other, seen = copy.copy(self), ~missing.flatten().to(self.root.device)
        linked = (seen[:, None] & seen).fill_diagonal_(True)
        other.root = torch.linalg.cholesky(self.root @ self.root.T * linked)
        return other

    def stand_in(self, y: Tensor, clean: Tensor) -> tuple[Tensor, "GaussianNoise"]:
        return y, self

    def factor(self, shape: Sequence[int]) -> Tensor:
        """The root of Γ for measurements (observation, *output_shape).

        It is triangular, (measurement, measurement), for a full covariance. Otherwise it is the
        standard deviations (observation, measurement), in one row if observations share them.
        """
        size = math.prod(shape[1:])
        if self.full:
            if len(self.root) != size:
                raise InputError(f"covariance must be {size} x {size}, got {len(self.root)} rows")
            return self.root
        if self.root.shape == (size,):
            return self.root[None]
        if self.root.ndim == 1 and len(self.root) > 1:
            raise InputError(
                f"std has {len(self.root)} entries, and a measurement has {size} values; "
                f"levels for each observation need the shape {(shape[0], *[1] * len(shape[1:]))}"
            )
        rows = shape[0] if self.root.ndim == len(shape) and len(self.root) > 1 else 1
        try:
            return self.root.expand(rows, *shape[1:]).reshape(rows, size)
        except RuntimeError:
            raise InputError(
                f"std of shape {tuple(self.root.shape)} does not fit measurements {tuple(shape)}"
            ) from None

    def log_normaliser(self, factor: Tensor) -> Tensor:
        """-log det(2 pi Γ) / 2, (observation,), in one entry if observations share Γ."""
        scales = factor.diagonal()[None] if self.full else factor
        return -(scales * math.sqrt(2 * math.pi)).log().sum(-1)

    def log_likelihood(self, y: Tensor, clean: Tensor) -> Tensor:
        return self.log_normaliser(self.factor(y.shape)).to(y) + self.log_kernel(y, clean)

    def log_kernel(self, y: Tensor, clean: Tensor) -> Tensor:
        factor, gap = self.factor(y.shape), (y - clean).flatten(1)
        if self.full:
            white = torch.linalg.solve_triangular(factor.to(gap), gap.T, upper=False).T
        else:
            white = gap / factor.to(gap)
        return white.square().sum(1) / -2

    def sample(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        factor = self.factor(clean.shape).to(clean)
        white = each_in_turn(lambda row: normal(row, generator), clean.flatten(1))
        return clean + (white @ factor.T if self.full else white * factor).view_as(clean)
