"""Estimating the level of white Gaussian noise from the measurements themselves.

Under a Gaussian with the prior's mean and covariance, the data have the variance λ + σ² along each
eigenvector of A Σ A'. Directions with λ well below σ² show the noise. For large images, waves
across the measurement stand in for the eigenvectors.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from latentinv.errors import InputError
from latentinv.inference.checks import check_sizes, checked
from latentinv.inference.free.sensor import Sensor
from latentinv.inference.measurement import Measurements, groups_of
from latentinv.inference.model import Model
from latentinv.limits import fits, is_large
from latentinv.noise import GaussianNoise
from latentinv.operators import ForwardMap, LinearOperator
from latentinv.priors.prior import Prior
from latentinv.tensors import Array, normal, stream

PRIOR_DRAWS = 4096
WAVE_DRAWS = 64
MOST_GROUPS = 16
SLACK = 1.25


@dataclass(frozen=True)
class NoiseLevel:
    """If the level is not `determined`, `std` is an upper bound, which widens the intervals."""

    std: float
    determined: bool


@torch.no_grad()
def estimate_noise(y: Array, operator: ForwardMap, prior: Prior) -> NoiseLevel:
    """One standard deviation for all of `y`."""
    y = checked(y, operator, GaussianNoise(1.0))
    check_sizes(operator, prior)
    if not isinstance(operator, LinearOperator):
        raise InputError("the noise level can be estimated with a linear operator only")
    model = Model(prior, torch.device("cpu"))
    small = fits(operator.shape, operator.output_shape) and not is_large(operator.shape)
    table = torch.cat(list((_eigenvectors if small else _waves)(y, operator, model)), 1)
    signal, squares, counts = table[:, table[0].argsort()]

    # The quietest directions hold at least the noise, whatever the images are.
    total, count = squares.cumsum(0), counts.cumsum(0)
    # Wilson and Hilferty's formula for a low quantile of chi-squared.
    low = (1 - 2 / (9 * count) - 2.6 * (2 / (9 * count)).sqrt()).clamp_min(0.1) ** 3
    bound = float((total / count / low).min().sqrt())
    if bound == 0:
        raise InputError("y has values with no noise at all, so its level cannot be estimated")

    # The images at hand may vary more or less than the prior's.
    levels = bound * torch.logspace(-1, 0, 201, dtype=torch.float64)
    costs = []
    for gain in torch.linspace(-1.5, 1.5, 13).tolist():
        variance = levels[:, None].square() + signal * torch.e**gain
        costs.append((squares / variance + counts * variance.log()).sum(1) + 4 * gain**2)
    best = float(levels[torch.stack(costs).amin(0).argmin()])
    determined = bound <= SLACK * best
    return NoiseLevel(best if determined else bound, determined)


def _eigenvectors(y: Tensor, operator: LinearOperator, model: Model) -> Iterator[Tensor]:
    """Tables (3, direction) of λ, the data's sum of squares, and its number of terms."""
    measurements, prior = Measurements.of(y, operator, GaussianNoise(1.0)), model.prior
    z = normal(torch.empty(0), stream(0, "noise level"), PRIOR_DRAWS, prior.latent_dim)
    x = model.decode(z).double()
    mean, covariance = x.mean(0), torch.atleast_2d(x.T.cov())
    covariance = covariance if model.covariance is None else covariance + model.covariance
    for index in measurements.groups[:MOST_GROUPS]:
        problem = measurements.whitened(index, prior.units, model.device)
        values, vectors = torch.linalg.eigh(problem.matrix @ covariance @ problem.matrix.T)
        squares = ((problem.data - problem.matrix @ mean) @ vectors).square().sum(0)
        yield torch.stack([values.clamp_min(0), squares, torch.full_like(values, len(index))])
        if problem.spare:
            yield values.new_tensor([[0], [problem.leftover.sum()], [problem.spare * len(index)]])


def _waves(y: Tensor, operator: LinearOperator, model: Model) -> Iterator[Tensor]:
    """The same tables for the Hartley transform, which is real and keeps white noise white."""
    generator, unit = stream(0, "noise level"), GaussianNoise(1.0)
    z = normal(torch.empty(0), generator, WAVE_DRAWS, model.prior.latent_dim)
    x = torch.cat([model.decode(part) for part in z.split(8)]).double()
    x = x if model.residual is None else x + model.residual.sample(len(x), generator)
    for index in groups_of(y, operator, unit)[:MOST_GROUPS]:
        sensor = Sensor(y[index[:1]], operator.of(index[:1]), unit, model.prior.units, model.device)
        clean = sensor.forward(x)
        both = (torch.cat([clean, sensor.data(y[index])]) - clean.mean(0))[:, sensor.seen]
        both = both.unflatten(1, operator.output_shape) if sensor.seen.all() else both
        waves = torch.fft.fftn(both, dim=list(range(1, both.ndim)), norm="ortho").flatten(1)
        signal, squares = (waves.real + waves.imag).square().split([len(x), len(index)])
        yield torch.stack([signal.mean(0), squares.sum(0), torch.full_like(signal[0], len(index))])
