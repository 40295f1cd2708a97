"""Inversion under the denoising prior, for a linear operator and Gaussian noise."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.special import ndtr

from latentinv.arrays.tensors import normal, spread_index, stream
from latentinv.diagnostics.accuracy import Accuracy, accuracy
from latentinv.diagnostics.calibration import uncertain_pixels
from latentinv.diagnostics.convergence import GROUPS, effective_size, rhat
from latentinv.errors import InputError
from latentinv.inference.denoising.chains import run_chains
from latentinv.inference.denoising.langevin import LatentLangevin
from latentinv.inference.denoising.summary import Tally, kept_count, summarised, traced_pixels
from latentinv.inference.fit.residuals import NOISE_SHARE
from latentinv.inference.solver import Parts, Solver, stacked
from latentinv.linalg.spectrum import Spectrum, spectrum_of
from latentinv.noise import GaussianNoise
from latentinv.operators import LinearOperator
from latentinv.priors.denoising.bands import BandResidual
from latentinv.priors.denoising.decoder import VIEWS, TiledDecoder
from latentinv.priors.denoising.network import LEAST_NOISE, MOST_NOISE
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.problem.whitened import Sensor
from latentinv.samplers import Sampler

# The most that τ² A'A may reach where it needs polynomials, whose degree is then about 400.
STIFFEST = 1e4
TRACED_DRAWS = 32
# How far the log of either statistic of the fit scatters between images that the prior suits.
FIT_SCATTER = 0.05
# Where the image can absorb nearly all of the noise, as with a mask, its level does not show.
UNSEEN_NOISE = 0.1
# A misfit that is so many times too large is given up after its first round.
GROSS = 10.0


@dataclass(frozen=True)
class Setting:
    """What observations that are alike share: the `spectrum` of A'A in whitened units, and τ."""

    sensor: Sensor
    spectrum: Spectrum
    tau: float

    @property
    def direct(self) -> bool:
        """Whether this is white-noise denoising, where the measurement is the latent."""
        ends = self.spectrum.least, self.spectrum.most
        return all(math.isclose(self.tau**2 * end, 1, rel_tol=1e-3) for end in ends)


class DenoisingSolver(Solver[Setting]):
    size = 1

    def __init__(
        self,
        prior: DenoisingPrior,
        device: torch.device,
        sampler: Sampler[Any],
        seed: int,
        y: Tensor,
        operator: LinearOperator,
        noise: GaussianNoise,
    ) -> None:
        super().__init__(device, sampler, seed)
        self.prior, self.decode = prior, TiledDecoder(prior, device)
        self.y, self.operator, self.noise = y, operator, noise

    def identity(self) -> tuple[Any, Tensor]:
        prior = self.prior
        x = prior.clip(prior.units(torch.rand(1, *prior.shape, generator=stream(0, "probe"))))
        return (prior.digest, prior.value_range, prior.units.offset, prior.units.scale), x

    def prepare(self, group: Tensor) -> Setting:
        one, shape = group[:1], self.prior.shape
        parts = self.y[one], self.operator.of(one), self.noise.of(self.y, one)
        sensor = Sensor(*parts, self.prior.units, self.device)

        def times(x: Tensor) -> Tensor:
            return sensor.white_back(sensor.white_forward(x.flatten(1))).view_as(x)

        probe = normal(self.decode.mixing, stream(0, "spectrum", device=self.device), 1, *shape)
        spectrum = spectrum_of(times, probe)
        tau = self._noise_level(spectrum)
        if not spectrum.exact and tau**2 * spectrum.most > STIFFEST:
            factor = math.sqrt(tau**2 * spectrum.most / STIFFEST)
            raise InputError(
                "the denoising prior cannot serve this operator at so little noise; state a level "
                f"at least {factor:.2g} times as large, or use a periodic boundary for a blur"
            )
        return Setting(sensor, spectrum, tau)

    def _noise_level(self, spectrum: Spectrum) -> float:
        """The prior's own τ, kept within the noise of the best and the worst measured direction.

        Below the first it would gain nothing, and above the second only throw information away.
        """
        tau = self.prior.statistics.tau
        best, worst = (max(end, 1e-30) ** -0.5 for end in (spectrum.most, spectrum.least))
        return min(max(min(max(tau, best), worst), LEAST_NOISE), MOST_NOISE)

    def solve(
        self, setting: Setting, group: Tensor, rows: Tensor, generator: torch.Generator
    ) -> Parts:
        sensor = setting.sensor
        data = sensor.whitened(sensor.data(self.y[group[rows]])).float()
        solve = self._denoised if setting.direct else self._sampled
        unknown = torch.tensor(math.nan, dtype=torch.float64)
        parts = solve(setting, data, generator) | {"tau": torch.tensor(setting.tau)}
        return stacked([parts | {"log_evidence": unknown, "log_evidence_error": unknown}])

    def _denoised(self, setting: Setting, data: Tensor, generator: torch.Generator) -> Parts:
        """The decoder's Gaussian at z = y is the posterior."""
        tau, shape = setting.tau, self.prior.shape
        with self.timed("sampling"):
            z = tau**2 * setting.sensor.white_back(data).view(1, *shape)
            sums = [part / VIEWS for part in self.decode(z, tau, 0)]
            for view in range(1, VIEWS):
                for total, part in zip(sums, self.decode(z, tau, view), strict=True):
                    total.add_(part, alpha=1 / VIEWS)
            mean, variance, bands = sums
        with self.timed("summaries"):
            residual, draws = (
                BandResidual(bands, self.decode.mixing),
                z.new_empty(kept_count(shape), *shape),
            )
            for part in draws.split(max(2**16 // z.numel(), 1)):
                torch.add(mean, residual.sample(len(part), generator), out=part)
            surprise = float(((z - mean).square() + variance).mean()) / tau**2
            parts = self._fit(setting, data, mean[0], draws, surprise)
            parts |= summarised(self.prior, mean[0], variance[0].sqrt(), mean[0], draws)
        traces = z.flatten()[traced_pixels(shape)].expand(GROUPS, TRACED_DRAWS, -1)
        return parts | _chain_parts(
            traces, 0, Accuracy(0.0, 0.0, 0.0, True), self.sampler.tolerance
        )

    def _sampled(self, setting: Setting, data: Tensor, generator: torch.Generator) -> Parts:
        prior, sensor, tolerance = self.prior, setting.sensor, self.sampler.tolerance

        def score(x: Tensor) -> Tensor:
            return sensor.white_back(data - sensor.white_forward(x.flatten(1))).view_as(x)

        def judged(tally: Tally) -> Accuracy:
            counted = uncertain_pixels(prior.units(tally.mean), prior.scored_range)
            moments = tally.chain_means, tally.chain_variances
            return accuracy(*moments, tally.std, tally.total_std, counted)

        def finished(tally: Tally) -> bool:
            misfit = _misfit(sensor, data, tally.mean[None])
            return judged(tally).suffices(tolerance) or not max(misfit, tally.surprise) < GROSS

        with self.timed("sampling"):
            dynamics = LatentLangevin(
                setting.spectrum, score, setting.tau, normal(data, generator, 1, *prior.shape)
            )
            given = prior.shape, prior.grey_level, self.sampler.max_draws
            tally, mode = run_chains(self.decode, dynamics, *given, finished, generator)
        with self.timed("summaries"):
            draws, traces = tally.draws(), torch.stack(tally.traces, 1)
            parts = self._fit(setting, data, tally.mean, draws, tally.surprise)
            parts |= summarised(prior, tally.mean, tally.std, mode, draws)
            return parts | _chain_parts(traces, tally.made, judged(tally), tolerance)

    def _fit(
        self, setting: Setting, data: Tensor, mean: Tensor, draws: Tensor, surprise: float
    ) -> Parts:
        """Posterior predictive checks. Each statistic is near one if the model is right.

        Too large a whitened misfit of some `draws`, or `surprise` of `Tally`, is a poor fit. The
        noise is overstated if the `mean` leaves much less of it than the draws' spread allows for.
        """
        sensor, some = setting.sensor, draws[spread_index(len(draws), GROUPS)]
        misfit, left = _misfit(sensor, data, some), _misfit(sensor, data, mean[None])
        expected = max(1 - _misfit(sensor, sensor.white_forward(mean.flatten()[None]), some), 0)
        noise = (left + UNSEEN_NOISE) / (expected + UNSEEN_NOISE) / NOISE_SHARE
        excess, shown = torch.tensor([max(misfit, surprise), noise], dtype=torch.float64).log()
        scatter = math.sqrt(FIT_SCATTER**2 + 2 / int(sensor.seen.sum()))
        # A weak network's surprise strays further, and mostly on a few hard images.
        unreliable = math.hypot(scatter, 2 * self.prior.statistics.scatter)
        return {"p_fit": ndtr(-excess / unreliable), "p_noise": ndtr(shown / scatter)}


def _misfit(sensor: Sensor, data: Tensor, x: Tensor) -> float:
    """The mean squared whitened residual of images (image, *shape)."""
    squares = (data - sensor.white_forward(x.flatten(1))).square().sum(dtype=torch.float64)
    return float(squares / (len(x) * sensor.seen.sum()))


def _chain_parts(traces: Tensor, made: int, found: Accuracy, tolerance: float) -> Parts:
    """What a `Posterior` holds of the chains, from `traces` (chain, draw, pixel) of the latent."""
    z = traces[:, torch.arange(TRACED_DRAWS) * traces.shape[1] // TRACED_DRAWS]
    unknown = torch.full_like(z[..., 0], math.nan)
    sizes = traces.new_tensor([math.nan, math.nan])
    if made:
        sizes = torch.stack([rhat(traces[None]).max(), effective_size(traces[None]).min()])
    return {
        "z": z,
        "potential": unknown,
        "acceptance": unknown,
        "rhat": sizes[0].double(),
        "ess": sizes[1].double(),
        "made": torch.tensor(made),
        "mc_error": torch.tensor(found.rms),
        "accurate": torch.tensor(found.suffices(tolerance)),
    }
