"""Additive noise that is independent between measured values, of any density."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from latentinv.arrays.tensors import uniform
from latentinv.errors import InputError, require_positive
from latentinv.noise.base import Noise, each_in_turn
from latentinv.noise.gaussian import GaussianNoise

OUTLIER = 4.0


class AdditiveNoise(Noise):
    """y = clean + η, where every entry of η has the density exp(`log_density`).

    `log_density` works on each entry of a tensor, is differentiable, and need not be normalised.
    It is tabulated once, which gives its constant, its quantiles and draws from it.
    """

    def __init__(self, log_density: Callable[[Tensor], Tensor]) -> None:
        self.log_density = log_density
        side = torch.logspace(-20, 20, 200_001, dtype=torch.float64)
        grid = torch.cat([-side.flip(0), side])
        try:
            heights = log_density(grid)
        except ValueError as error:
            reason = str(error).splitlines()[0]
            raise InputError(
                f"log_density must take any number, and give -inf outside its support: {reason}"
            ) from None
        if heights.shape != grid.shape:
            raise InputError("log_density must give one value for each entry of its argument")
        heights = heights.double().nan_to_num(-math.inf, math.inf, -math.inf)
        mass = torch.cumulative_trapezoid((heights - heights.max()).exp(), grid)
        self._grid, self._shares = grid[1:], mass / mass[-1]
        self._constant = float(heights.max() + mass[-1].log())
        edge, low, centre, high, other = self._quantile(
            grid.new_tensor([1e-6, 0.05, 0.5, 0.95, 1 - 1e-6])
        )
        if not (mass[-1].isfinite() and max(-edge, other) < 1e19 and high > low):
            raise InputError("exp(log_density) must have a finite integral above zero")
        self.centre, self.spread = float(centre), float(high - low) / 3.29

    def _heights(self, gap: Tensor) -> Tensor:
        """A user's function may hold tensors on the CPU."""
        return self.log_density(gap.cpu()).to(gap.device)

    def _quantile(self, share: Tensor) -> Tensor:
        above = torch.searchsorted(self._shares, share).clamp(1, len(self._grid) - 1)
        start, stop = self._shares[above - 1], self._shares[above]
        return self._grid[above - 1].lerp(self._grid[above], (share - start) / (stop - start))

    def log_kernel(self, y: Tensor, clean: Tensor) -> Tensor:
        # The zero keeps a density that is flat, where it is not zero, inside autograd.
        return (self._heights(y - clean) + 0 * clean).flatten(1).sum(1)

    def log_likelihood(self, y: Tensor, clean: Tensor) -> Tensor:
        return self.log_kernel(y, clean) - self._constant * y[0].numel()

    def sample(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        shares = each_in_turn(lambda row: uniform(row.double(), generator), clean)
        return clean + self._quantile(shares).to(clean)

    def stand_in(self, y: Tensor, clean: Tensor) -> tuple[Tensor, GaussianNoise]:
        """An outlier gets the width at which it costs as much as it does under the density."""
        gap = y - clean - self.centre
        cost = self._heights(torch.full_like(gap, self.centre)) - self._heights(y - clean)
        width = (gap.abs() / (2 * cost).sqrt()).nan_to_num(0, 0).clamp_min(self.spread)
        std = width.where(gap.abs() > OUTLIER * self.spread, self.spread)
        return y - self.centre, GaussianNoise(std)


class LaplaceNoise(AdditiveNoise):
    """Laplace noise with the standard deviation `std`, whose scale is `std` / √2."""

    def __init__(self, std: float) -> None:
        require_positive(std=std)
        self.std = std
        super().__init__(self._heights)

    def _heights(self, gap: Tensor) -> Tensor:
        return gap.abs() * (-math.sqrt(2) / self.std)

    def smooth_kernel(self, y: Tensor, clean: Tensor) -> Tensor:
        cost = nn.functional.smooth_l1_loss(clean, y, reduction="none", beta=self.std / 5)
        return cost.flatten(1).sum(1) * (-math.sqrt(2) / self.std)
