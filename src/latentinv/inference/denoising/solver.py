"""Inversion under the denoising prior. Any other likelihood is first made linear and Gaussian."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal, spread_index, stream
from latentinv.diagnostics.accuracy import Failure, explores
from latentinv.diagnostics.convergence import GROUPS
from latentinv.inference.denoising.chains import Annealer
from latentinv.inference.denoising.langevin import LatentLangevin
from latentinv.inference.denoising.noise_level import noise_level
from latentinv.inference.denoising.stand_in import linearised
from latentinv.inference.denoising.summary import Tally, chains_of, gaussian_summary, traced_pixels
from latentinv.inference.fit.predictive import mean_misfit, predictive_tests
from latentinv.inference.plan import Plan
from latentinv.inference.results import Chains, Evidence, Results, Verdict
from latentinv.inference.solver import Block, Solver
from latentinv.inference.summary import image_accuracy, user_images
from latentinv.linalg.spectrum import Spectrum, spectrum_of
from latentinv.priors.denoising.bands import BandResidual
from latentinv.priors.denoising.decoder import VIEWS, TiledDecoder
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.problem.problem import MOST_LINEARISATION_ERROR, Problem
from latentinv.problem.whitening import WeightedOperator
from latentinv.samplers import Sampler

# A misfit that is so many times too large is given up after its first round.
GROSS = 10.0


@dataclass(frozen=True)
class Setting:
    """Linear Gaussian observations that are alike, the `spectrum` of their whitened A'A, and τ."""

    y: Tensor
    operator: WeightedOperator
    spectrum: Spectrum
    tau: float

    @property
    def direct(self) -> bool:
        """Whether this is white-noise denoising, where the measurement is the latent."""
        ends = self.spectrum.least, self.spectrum.most
        return all(math.isclose(self.tau**2 * end, 1, rel_tol=1e-3) for end in ends)


@dataclass(frozen=True)
class Found:
    """One observation's flat images in the internal unit, and what its chains say of themselves.

    `surprise` is the mean of (z - x)² / τ² under the decoder.
    """

    mean: Tensor
    variance: Tensor
    mode: Tensor
    draws: Tensor
    surprise: float
    chains: Chains
    verdict: Verdict


class DenoisingSolver(Solver[Setting | Problem]):
    """Each block is one observation."""

    def __init__(
        self,
        prior: DenoisingPrior,
        plan: Plan,
        sampler: Sampler[Any],
        seed: int,
        device: torch.device,
    ) -> None:
        super().__init__(plan, sampler, seed, device)
        self.prior, self.decode = prior, TiledDecoder(prior, device)

    def identity(self) -> tuple[Any, Tensor]:
        prior = self.prior
        x = prior.clip(prior.units(torch.rand(1, *prior.shape, generator=stream(0, "probe"))))
        return (prior.digest, prior.value_range, prior.units.offset, prior.units.scale), x

    def prepare(self, problem: Problem) -> Setting | Problem:
        return self._setting(problem) if problem.linear_gaussian else problem.on(self.device)

    def solve(self, shared: Setting | Problem, block: Block) -> Results:
        generator = block.generator
        if isinstance(shared, Setting):
            return self._results(replace(shared, y=shared.y[block.rows]), generator)

        def estimate(linear: Problem) -> Tensor:
            annealer = self._annealer(self._setting(linear), generator)
            return user_images(self.prior, annealer.quick_mean().flatten())

        problem = shared.subset(block.rows)
        with self.timed("setup"):
            stand_in, centre = linearised(problem, self.prior, estimate, self.device)
            setting = self._setting(stand_in)
        results = self._results(setting, generator)
        error = problem.linearisation_error(centre, results.images.draws[0])
        fine = torch.tensor([error <= MOST_LINEARISATION_ERROR])
        return replace(results, verdict=replace(results.verdict, stand_in_holds=fine))

    def _setting(self, problem: Problem) -> Setting:
        operator = WeightedOperator(*problem.linear_parts, self.prior.units, self.device)

        def times(x: Tensor) -> Tensor:
            return operator.white_adjoint(operator.white_forward(x.flatten(1))).view_as(x)

        generator = stream(0, "spectrum", device=self.device)
        probe = normal(self.decode.mixing, generator, 1, *self.prior.shape)
        spectrum = spectrum_of(times, probe)
        tau = noise_level(self.prior.statistics.tau, spectrum, times, probe)
        return Setting(problem.y, operator, spectrum, tau)

    def _results(self, setting: Setting, generator: torch.Generator) -> Results:
        prior, operator = self.prior, setting.operator
        with self.timed("sampling"):
            found = (self._denoised if setting.direct else self._sampled)(setting, generator)
        with self.timed("fit_check"):
            data = operator.white_data(setting.y).float()
            some = found.draws[spread_index(len(found.draws), GROUPS)]
            given = found.mean, some, found.surprise, prior.statistics.scatter
            fit = predictive_tests(operator, data, *given)
        with self.timed("summaries"):
            moments = found.mean, found.variance
            images, kept = gaussian_summary(prior, self.plan, *moments, found.mode, found.draws)
        rest = Evidence.unknown(1), found.verdict, fit
        return Results(
            images, found.chains, *rest, kept_draws=kept, tau=torch.tensor([setting.tau])
        )

    def _denoised(self, setting: Setting, generator: torch.Generator) -> Found:
        """The decoder's Gaussian at z = y is the posterior, so there is no Monte Carlo error."""
        tau, shape, operator = setting.tau, self.prior.shape, setting.operator
        z = tau**2 * operator.white_adjoint(operator.white_data(setting.y).float()).view(1, *shape)
        sums = [part / VIEWS for part in self.decode(z, tau, 0)]
        for view in range(1, VIEWS):
            for total, part in zip(sums, self.decode(z, tau, view), strict=True):
                total.add_(part, alpha=1 / VIEWS)
        mean, variance, bands = sums
        residual = BandResidual(bands, self.decode.mixing)
        draws = z.new_empty(self.plan.image_draws, *shape)
        for part in draws.split(max(2**16 // z.numel(), 1)):
            torch.add(mean, residual.sample(len(part), generator), out=part)
        return Found(
            mean=mean.flatten(),
            variance=variance.flatten(),
            mode=mean.flatten(),
            draws=draws.flatten(1),
            surprise=float(((z - mean).square() + variance).mean()) / tau**2,
            chains=chains_of(z.flatten()[traced_pixels(shape)].expand(GROUPS, 1, -1), made=0),
            verdict=Verdict(torch.tensor([Failure.NONE]), torch.zeros(1)),
        )

    def _sampled(self, setting: Setting, generator: torch.Generator) -> Found:
        """Rounds of fresh chains, until the images are accurate enough or the budget is spent."""
        annealer, sampler = self._annealer(setting, generator), self.sampler
        tally = Tally(self.prior.shape, self.plan.image_draws)
        data = setting.operator.white_data(setting.y).float()
        while True:
            annealer.add_round(tally, sampler.max_draws - tally.made)
            moments, spreads = tally.moments(), tally.chain_variances.sum(1)
            errors, mean = image_accuracy(self.prior, moments), moments.means.mean(0)
            failure = errors.failure(sampler.tolerance)
            if not (failure or explores(spreads, spreads.mean())):
                failure = Failure.NARROW_CHAIN
            hopeless = (
                not max(mean_misfit(setting.operator, data, mean[None]), tally.surprise) < GROSS
            )
            if not failure or hopeless or tally.made >= sampler.max_draws:
                break
        return Found(
            mean=mean,
            variance=moments.variance,
            mode=annealer.mode(mean).flatten(),
            draws=tally.draws(),
            surprise=tally.surprise,
            chains=chains_of(torch.stack(tally.traces, 1), tally.made),
            verdict=Verdict(torch.tensor([failure]), torch.tensor([errors.rms])),
        )

    def _annealer(self, setting: Setting, generator: torch.Generator) -> Annealer:
        operator, prior = setting.operator, self.prior
        data = operator.white_data(setting.y).float()

        def score(x: Tensor) -> Tensor:
            return operator.white_adjoint(data - operator.white_forward(x.flatten(1))).view_as(x)

        probe = normal(data, generator, 1, *prior.shape)
        dynamics = LatentLangevin(setting.spectrum, score, setting.tau, probe)
        return Annealer(self.decode, dynamics, prior.shape, prior.grey_level, generator)
