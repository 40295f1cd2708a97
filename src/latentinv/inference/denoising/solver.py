"""Inversion under the denoising prior. Any other likelihood is first made linear and Gaussian."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal, spread_index, stream
from latentinv.diagnostics.accuracy import Failure, explores
from latentinv.diagnostics.convergence import GROUPS
from latentinv.inference.denoising.camera import restored, stabiliser_for, widened
from latentinv.inference.denoising.chains import Annealer
from latentinv.inference.denoising.direct import stationary_denoising, white_denoising
from latentinv.inference.denoising.langevin import LatentLangevin
from latentinv.inference.denoising.noise_level import noise_level
from latentinv.inference.denoising.stand_in import linearised
from latentinv.inference.denoising.summary import Found, chains_of, clipped
from latentinv.inference.denoising.tally import ImageDraws, Tally
from latentinv.inference.fit.p_values import FitTests
from latentinv.inference.fit.predictive import mean_misfit, predictive_tests
from latentinv.inference.plan import Plan
from latentinv.inference.results import Evidence, Results, Verdict
from latentinv.inference.solver import Block, Solver
from latentinv.inference.summary import image_accuracy, summarise, user_images
from latentinv.linalg.lines import by_lines
from latentinv.linalg.spectrum import Diagonal, Spectrum, spectrum_of
from latentinv.noise import GaussianNoise
from latentinv.noise.stabilising import Stabiliser
from latentinv.priors.denoising.decoder import TiledDecoder
from latentinv.priors.denoising.network import LEAST_NOISE
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.problem.damping import DampedOperator
from latentinv.problem.problem import MOST_LINEARISATION_ERROR, Problem
from latentinv.problem.whitening import WeightedOperator
from latentinv.samplers import Sampler

# A misfit that is so many times too large is given up after its first round.
GROSS = 10.0


@dataclass(frozen=True)
class Setting:
    """Linear Gaussian observations that are alike, the `spectrum` of their whitened A'A, and τ."""

    y: Tensor
    operator: DampedOperator
    spectrum: Spectrum
    tau: float

    @property
    def direct(self) -> bool:
        """Whether this is white-noise denoising, where the measurement is the latent."""
        ends = self.spectrum.least, self.spectrum.most
        return all(math.isclose(self.tau**2 * end, 1, rel_tol=1e-3) for end in ends)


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
            return self._linear(replace(shared, y=shared.y[block.rows]), generator)

        def estimate(linear: Problem) -> Tensor:
            annealer = self._annealer(self._setting(linear), generator)
            return user_images(self.prior, annealer.quick_mean().flatten())

        problem = shared.subset(block.rows)
        if stabiliser := stabiliser_for(problem, self.prior):
            results, holds = self._camera(problem, stabiliser, block), True
        else:
            with self.timed("setup"):
                stand_in, centre = linearised(problem, self.prior, estimate, self.device)
                setting = self._setting(stand_in)
            results = self._linear(setting, generator)
            error = problem.linearisation_error(centre, results.images.draws[0])
            holds = error <= MOST_LINEARISATION_ERROR
        verdict = replace(results.verdict, stand_in_holds=torch.tensor([holds]))
        return replace(results, verdict=verdict)

    def _setting(self, problem: Problem) -> Setting:
        operator = DampedOperator(
            *problem.linear_parts, self.prior.units, self.device, self.prior.statistics.tau
        )

        def times(x: Tensor) -> Tensor:
            return operator.white_adjoint(operator.white_forward(x.flatten(1))).view_as(x)

        generator = stream(0, "spectrum", device=self.device)
        probe = normal(self.decode.mixing, generator, 1, *self.prior.shape)
        spectrum = spectrum_of(times, probe)
        spectrum = spectrum if spectrum.exact else by_lines(times, probe) or spectrum
        own = min(self.prior.statistics.tau, problem.operator.largest_tau)
        tau = noise_level(own, spectrum, times, probe, operator.least_tau)
        return Setting(problem.y, operator, spectrum, tau)

    def _linear(self, setting: Setting, generator: torch.Generator) -> Results:
        prior, operator, tau = self.prior, setting.operator, setting.tau
        with self.timed("sampling"):
            if setting.direct:
                z = tau**2 * operator.white_adjoint(operator.white_data(setting.y).float())
                given = z.view(1, *prior.shape), tau, self.plan.image_draws
                found = white_denoising(self.decode, *given, generator)
            else:
                found = self._sampled(setting, generator)
        fit = self._fit(operator, setting.y, found)
        if operator.damps:
            # Damping overstates the noise on purpose.
            fit = fit.changed(p_noise=torch.ones_like(fit.p_value))
        with self.timed("summaries"):
            if (spread := operator.operator.added_spread()) is not None:
                spread = spread.flatten().to(found.mean) / prior.units.scale
                draws = found.draws + spread * normal(found.draws, generator)
                found = replace(found, variance=found.variance + spread.square(), draws=draws)
            return self._results(*clipped(found, prior), fit, tau)

    def _camera(self, problem: Problem, stabiliser: Stabiliser, block: Block) -> Results:
        prior, y, count = self.prior, stabiliser(problem.y), self.plan.image_draws
        correlation, std = stabiliser.noise.correlation, stabiliser.std / prior.units.scale
        tau = max(std * correlation.peak**0.5, LEAST_NOISE)
        image = prior.units.inverse(y).to(self.decode.mixing)
        with self.timed("sampling"):
            if tau == std and not y.isnan().any():
                found = white_denoising(self.decode, image, tau, count, block.generator)
            else:
                power = correlation.power(*prior.shape[-2:]).to(image)
                spectrum = Diagonal(1 / (std**2 * power), fourier=True)
                given = image, spectrum, tau, self.sampler, count, block.generator
                found = stationary_denoising(self.decode, *given)
        stable = Problem(y, problem.operator, GaussianNoise(stabiliser.std))
        fit = self._fit(WeightedOperator(*stable.linear_parts, prior.units, self.device), y, found)
        with self.timed("summaries"):
            found = widened(found, y, stabiliser, prior)
            return self._results(*restored(found, stabiliser, prior), fit, tau)

    def _fit(self, operator: WeightedOperator, y: Tensor, found: Found) -> FitTests:
        with self.timed("fit_check"):
            some = found.draws[spread_index(len(found.draws), GROUPS)]
            given = found.mean, some, found.surprise, self.prior.statistics.scatter
            return predictive_tests(operator, operator.white_data(y).float(), *given)

    def _results(self, found: Found, bounds: Tensor, fit: FitTests, tau: float) -> Results:
        given = found.draws, found.mode, (found.mean, found.variance), bounds
        images, kept = summarise(self.prior, self.plan, *given)
        rest = Evidence.unknown(1), found.verdict, fit
        return Results(images, found.chains, *rest, kept_draws=kept, tau=torch.tensor([tau]))

    def _sampled(self, setting: Setting, generator: torch.Generator) -> Found:
        """Rounds of fresh chains, until the images are accurate enough or the budget is spent."""
        annealer, sampler = self._annealer(setting, generator), self.sampler
        tally = Tally(setting.tau)
        draws = ImageDraws(annealer.dynamics, self.plan.image_draws, generator)
        data = setting.operator.white_data(setting.y).float()
        for _ in annealer.rounds(tally, draws, sampler.max_draws):
            moments, spreads = tally.moments(draws.spread), tally.chain_variances.sum(1)
            errors, mean = image_accuracy(self.prior, moments), moments.means.mean(0)
            failure = errors.failure(sampler.tolerance)
            if not (failure or explores(spreads, spreads.mean())):
                failure = Failure.NARROW_CHAIN
            hopeless = (
                not max(mean_misfit(setting.operator, data, mean[None]), tally.surprise) < GROSS
            )
            if not failure or hopeless:
                break
        return Found(
            mean=mean,
            variance=moments.variance,
            mode=annealer.mode(mean).flatten(),
            draws=draws.stacked(),
            surprise=tally.surprise,
            chains=chains_of(tally.traces, tally.made),
            verdict=Verdict(torch.tensor([failure]), torch.tensor([errors.rms])),
        )

    def _annealer(self, setting: Setting, generator: torch.Generator) -> Annealer:
        operator, prior = setting.operator, self.prior
        data = operator.white_data(setting.y).float()

        def score(x: Tensor) -> Tensor:
            return operator.white_adjoint(data - operator.white_forward(x.flatten(1))).view_as(x)

        probe = normal(data, generator, 1, *prior.shape)
        dynamics = LatentLangevin(setting.spectrum, setting.tau, probe)
        return Annealer(self.decode, dynamics, score, prior.shape, prior.grey_level, generator)
