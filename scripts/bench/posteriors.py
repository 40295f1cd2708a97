"""The posteriors that all samplers get, and the score of their draws."""

import math
import time
from dataclasses import dataclass

import torch

from latentinv.arrays.tensors import stream
from latentinv.decoding import Decoder
from latentinv.decoding.frozen import copied
from latentinv.diagnostics.convergence import effective_size, rhat
from latentinv.inference.fixed_size.dense.algebra import DenseGroup
from latentinv.inference.fixed_size.dense.features import Features, Rows
from latentinv.inference.fixed_size.dense.system import DenseSystem
from latentinv.inference.fixed_size.model import Model
from latentinv.limits import is_large
from latentinv.linalg.covariance import Explicit
from latentinv.problem.matrices import Measurements
from latentinv.samplers import Langevin

CPU = torch.device("cpu")
# What our sampler is asked for in a contest: the Monte Carlo error of 400 independent draws.
TOLERANCE = 0.05


def dense_group(prior, y, problem):
    """The observations `y` as inference sets them up, under the global residual or none."""
    whitened = Measurements.of(y, *problem).whitened(torch.arange(len(y)), prior.units, CPU)
    return DenseGroup(Model(prior, CPU), whitened)


@dataclass
class Plain:
    """log p(z | y) = -(|data - rows decoder(z)|² + |z|²) / 2, with `data` (observation, row)."""

    decoder: torch.nn.Module
    rows: torch.Tensor
    data: torch.Tensor
    dim: int

    @classmethod
    def of(cls, y, operator, noise, prior):
        """With the residual integrated out, and without the rows that our sampler drops."""
        model = Model(prior, CPU)
        problem = Measurements.of(y, operator, noise).whitened(
            torch.arange(len(y)), prior.units, CPU
        )
        covariance = model.residual and Explicit(
            model.residual.times(torch.eye(model.pixels).double())
        )
        system = DenseSystem(problem, covariance)
        decoder, dim = copied(prior.unit_decoder(), CPU), prior.latent_dim
        rows, data = system.marginal_matrix, problem.data @ system.inverse_root.T
        if not is_large(prior.shape):
            probes = torch.randn(64, dim, generator=torch.Generator().manual_seed(0))
            kept = Rows(Features(Decoder(decoder, CPU), probes), rows)
            rows, data = kept.weights, kept.reduced(data)[0]
        return cls(decoder, rows.float().contiguous(), data.float(), dim)

    def measured(self, z):
        return self.decoder(z).flatten(1) @ self.rows.T

    def potential(self, z, index):
        """(point,), for latents (point, latent) of the observation at `index`, or at each."""
        misfit = self.data[index] - self.measured(z)
        return (misfit.square().sum(1) + z.square().sum(1)) / 2

    @torch.enable_grad()
    def starts(self, observations, steps=200):
        """(observation, 4, latent): the best of 16 optimised draws, as an expert would start."""
        z = torch.randn(observations, 16, self.dim, generator=stream(0, "starts"))
        index = torch.arange(observations).repeat_interleave(16)
        optimiser = torch.optim.Adam([z.requires_grad_()], 0.2)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
        for _ in range(steps):
            optimiser.zero_grad()
            (height := self.potential(z.flatten(0, 1), index)).sum().backward()
            optimiser.step()
            schedule.step()
        return z.detach().take_along_dim(height.view(-1, 16, 1).argsort(1)[:, :4], 1)


def timed(run, index, starts, patience):
    """A peer's draws (observation, chain, draw, latent), its seconds and whether it converged.

    It stops at an R-hat of 1.01 and an effective size of 400, with 2,048 draws or more. That is the
    accuracy of `TOLERANCE`. It gives up after `patience` seconds for each observation, or 2.5 times
    that if it is short of draws. The test is not on its clock.
    """
    rounds, draws, seconds = run(index, starts), [], 0.0
    while True:
        start = time.perf_counter()
        draws.append(next(rounds))
        seconds += time.perf_counter() - start
        z = torch.cat(draws, 2)
        enough = z[0, ..., 0].numel() >= 2048
        fine = (
            enough
            and z.shape[1] > 1
            and bool(rhat(z).max() < 1.01 and effective_size(z).min() > 400)
        )
        if fine or seconds > patience * len(index) * (1 if enough else 2.5):
            return z, seconds, fine


def long_run(target, chains, draws):
    """Draws (observation, chain, draw, latent) of our kernel, after a warm-up of their own."""
    sampler, generator = Langevin(chains=chains, cooling=16), stream(1, "reference")
    state, z = sampler.warm_up(target, generator, None), None
    for count in draws // 8, draws // 8, draws:
        state, records = state if z is None else sampler.retune(target, state, z, generator), []
        for _ in range(count):
            state, record = sampler.draw(target, state, generator)
            records.append(record.z)
        z = torch.stack(records, 2)
    return z


@dataclass
class Reference:
    """The moments of one observation's long run, and the squared error that it has itself."""

    mean: torch.Tensor
    variance: torch.Tensor
    fourth: torch.Tensor
    errors: torch.Tensor

    @classmethod
    def of(cls, z):
        z = z.double()
        mean = z.mean((0, 1))
        squares = (z - mean).square()
        errors = torch.stack([(1 / effective_size(q[None])).mean() for q in (z, squares)])
        return cls(mean, squares.mean((0, 1)), squares.var((0, 1)), errors)

    def effective_size(self, z):
        """How many independent draws would miss the means, or the variances, as far as `z` does."""
        variance, mean = torch.var_mean(z.double().flatten(0, 1), 0)
        means = ((mean - self.mean).square() / self.variance).mean()
        variances = ((variance - self.variance).square() / self.fourth).mean()
        found = torch.stack([means, variances]).nan_to_num(math.inf)
        return float(1 / (found - self.errors).maximum(found / 2).max())
