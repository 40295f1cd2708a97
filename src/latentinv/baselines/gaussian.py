"""The exact posterior under a Gaussian prior."""

from statistics import NormalDist

import torch
from torch import Tensor

from latentinv.arrays.tensors import Array, finite_tensor, normal, stream
from latentinv.baselines.problem import Estimate, Problem
from latentinv.baselines.system import DenseFit, System
from latentinv.errors import InputError
from latentinv.limits import DENSE_PIXELS
from latentinv.linalg.products import square_root
from latentinv.priors.covariance import checked_covariance, fit_moments

DRAWS = 256
SHRINKAGE = 0.01


class _Covariance:
    """A `matrix`, or if that is too large, the sample covariance of `centred`, slightly shrunk."""

    def __init__(self, matrix: Tensor | None = None, centred: Tensor | None = None) -> None:
        self.matrix = matrix
        if centred is not None:
            self.rows = centred / len(centred) ** 0.5
            self.floor = SHRINKAGE * centred.square().mean()

    def times(self, x: Tensor) -> Tensor:
        if self.matrix is not None:
            return x @ self.matrix
        return x @ self.rows.T @ self.rows + self.floor * x

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        rows = self.rows if self.matrix is None else square_root(self.matrix).T
        x = normal(rows, generator, count, len(rows)) @ rows
        return x + self.floor.sqrt() * normal(x, generator) if self.matrix is None else x


def gaussian(
    problem: Problem, mean: Array | None = None, covariance: Array | None = None
) -> Estimate:
    """The prior is N(`mean`, `covariance`) over flattened images, or fitted to the examples.

    Without a matrix, `std` comes from random draws and is right to about 4%.
    """
    pixels = torch.Size(problem.shape).numel()
    if mean is None and covariance is None:
        if len(examples := problem.examples) < 2:
            raise InputError("gaussian needs examples, or a mean and a covariance")
        if pixels <= DENSE_PIXELS:
            centre, matrix = fit_moments(examples)
            spread = _Covariance(matrix)
        else:
            centre = examples.flatten(1).double().mean(0)
            spread = _Covariance(centred=examples.flatten(1) - centre)
    elif mean is None or covariance is None:
        raise InputError("give both the mean and the covariance")
    else:
        centre = finite_tensor(mean, "mean").cpu().double().flatten()
        if len(centre) not in (1, pixels):
            raise InputError(f"mean must have {pixels} values, got {len(centre)}")
        spread = _Covariance(checked_covariance(covariance, pixels, "covariance").double())
    centre = centre.expand(1, pixels)

    def one(system: System) -> dict[str, Tensor]:
        fit, unit = system.fitter(spread.times), centre.new_ones(1, 1)
        x = centre + fit(system.data - system.forward(centre), unit)
        if isinstance(fit, DenseFit) and spread.matrix is not None:
            variance = spread.matrix.diagonal() - 1 / (fit.values + 1) @ fit.cross.square()
        else:
            # The error of the posterior mean for images drawn from the prior.
            generator = stream(problem.seed, "gaussian")
            draws = spread.sample(DRAWS, generator).split(32)
            errors = [part - fit(system.simulate(part, generator), unit) for part in draws]
            variance = torch.cat(errors).square().mean(0)
        return {"x": x, "std": variance.clamp_min(0).sqrt().expand_as(x)}

    x, std = problem.gather(one).values()
    reach = NormalDist().inv_cdf(0.95) * std
    estimate, lower, upper = (problem.images(part) for part in (x, x - reach, x + reach))
    return Estimate(estimate, std.to(estimate).view_as(estimate), lower, upper)
