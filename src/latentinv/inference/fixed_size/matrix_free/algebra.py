"""Inversion with a linear operator and Gaussian noise, with no matrix over the pixels."""

import dataclasses
import math
from typing import Any

import torch
from torch import Tensor

from latentinv.arrays.tensors import stream, thinned
from latentinv.inference.fixed_size.evidence import log_evidence
from latentinv.inference.fixed_size.matrix_free.local_residual import matched_residual
from latentinv.inference.fixed_size.matrix_free.systems import Iterative
from latentinv.inference.fixed_size.matrix_free.target import FreeTarget
from latentinv.inference.fixed_size.model import Model
from latentinv.inference.fixed_size.solver import LatentSolver
from latentinv.inference.free.check import GlobalCheck
from latentinv.inference.free.room import chosen_marginal
from latentinv.inference.free.summary import summarise
from latentinv.inference.solver import Parts, stacked
from latentinv.linalg.covariance import Covariance
from latentinv.noise import GaussianNoise
from latentinv.operators import LinearOperator
from latentinv.problem.whitened import Sensor
from latentinv.samplers import Draws, Sampler
from latentinv.samplers.descent import best_mode
from latentinv.samplers.target import WIDE

PILOT_CHAINS = 16
PILOT_DRAWS = 4
CHECKED_DRAWS = 32
REFOCUSINGS = 3
FOCUSED_DRAWS = 64
# For the spread of the log likelihood's error, as a share of the spread of the potential.
DRIFT = 0.1


class FreeSolver(LatentSolver[GlobalCheck]):
    """A short pilot under the global residual places the local one, and shows where the
    likelihood has to be exact. Each observation is a block, since its chains fill a batch."""

    size = 1

    def __init__(
        self,
        model: Model,
        sampler: Sampler[Any],
        seed: int,
        y: Tensor,
        operator: LinearOperator,
        noise: GaussianNoise,
        algebra: str,
    ) -> None:
        super().__init__(model, sampler, seed)
        self.y, self.operator, self.noise = y, operator, noise
        self.algebra = "factored" if noise.full else algebra

    @property
    def name(self) -> str:
        return self.algebra

    def solve(
        self, check: GlobalCheck, group: Tensor, rows: Tensor, generator: torch.Generator
    ) -> Parts:
        model = self.model
        sensor = check.marginal.sensor
        data = sensor.data(self.y[group[rows]])
        target, final = check.target(data), model.local is None and check.marginal.exact
        pilot = draws = self.sample(target, generator, sampler=None if final else self._scout())
        with self.timed("fit_check"):
            parts = check.p_values(data, pilot, leftover=0.0)
        offset: Tensor | float = 0.0
        if model.local is not None:
            with self.timed("evidence"):
                parts |= self._evidence(target, pilot, generator)
        if not final:
            with self.timed("local_residual"):
                covariance: Covariance | None = model.residual
                if model.local is not None:
                    offset, covariance = matched_residual(model, thinned(pilot.z[0], 32))
                    data = data - sensor.forward(offset[None].double())
                marginal = chosen_marginal(self.algebra, sensor, covariance, generator, final=True)
            target = FreeTarget(model.decode, target.dim, marginal, data)
            draws, parts["drift"] = self._focused(target, pilot, generator)
        if model.local is None:
            with self.timed("evidence"):
                parts |= self._evidence(target, draws, generator)
        with self.timed("map"):
            mode = best_mode(target, draws.z, draws.potential)[0]
        with self.timed("summaries"):
            parts |= stacked([summarise(model, target, offset, draws.z[0], mode, generator)])
        steady = float(parts.get("drift", 0)) <= self._most_drift
        parts["solved"] = torch.tensor([target.marginal.solved and steady])
        return parts | self.chains(draws, draws)

    def prepare(self, group: Tensor) -> GlobalCheck:
        model, one = self.model, group[:1]
        parts = self.y[one], self.operator.of(one), self.noise.of(self.y, one)
        sensor = Sensor(*parts, model.prior.units, model.device)
        generator = stream(self.seed, "marginal", device=model.device)
        marginal = chosen_marginal(self.algebra, sensor, model.residual, generator, final=False)
        return GlobalCheck(model, marginal, self.seed)

    def _scout(self) -> Sampler[Any]:
        chains = self.sampler.chains
        chains = chains if chains <= PILOT_CHAINS else math.gcd(chains, PILOT_CHAINS)
        wide = self.model.prior.latent_dim > WIDE
        draws = min(
            self.sampler.max_draws,
            PILOT_DRAWS * (1 if wide else 4) * (1 if self.sampler.steered else 16),
        )
        return dataclasses.replace(self.sampler, chains=chains, max_draws=draws)

    @property
    def _most_drift(self) -> float:
        return max(DRIFT * math.sqrt(self.model.prior.latent_dim / 2), 0.3)

    def _focused(
        self, target: FreeTarget, draws: Draws, generator: torch.Generator
    ) -> tuple[Draws, Tensor]:
        """Draws from `target`, and the spread of its log likelihood's error over them.

        An iterative form is made exact at the pilot's mean misfit, along the decoder's slopes and
        at some draws. Short runs then add their draws, until they find the error small.
        """
        marginal = target.marginal
        for attempt in range(1 + REFOCUSINGS):
            if not isinstance(marginal, Iterative):
                break
            with self.timed("local_residual"):
                measured = target.measured(thinned(draws.z[0], FOCUSED_DRAWS))
                marginal.focus(target.data - measured.mean(0), tolerance=1e-3)
                if not attempt:
                    marginal.focus(target.slopes(draws.z[0].mean((0, 1))))
                marginal.focus(measured[1:] - measured.mean(0))
            if attempt < REFOCUSINGS:
                draws = self.sample(target, generator, draws.z, self._scout())
                with self.timed("local_residual"):
                    if _errors(target, draws).std() <= 0.7 * self._most_drift:
                        break
        start = draws.z.repeat_interleave(self.sampler.chains // draws.z.shape[1], 1)
        draws = self.sample(target, generator, start)
        with self.timed("summaries"):
            return draws, _errors(target, draws).std()[None].float()

    def _evidence(self, target: FreeTarget, draws: Draws, generator: torch.Generator) -> Parts:
        """Bridge sampling, and then the step from the target's likelihood to the exact one.

        That step is a lower bound, by about half the variance of their difference.
        """
        evidence, error = log_evidence(target, draws, generator)
        errors, volume = _errors(target, draws), target.marginal.log_volume
        evidence = evidence + errors.mean() + target.sensor.log_normaliser - volume[0]
        variance = volume[1] ** 2 + errors.var() / len(errors) + (errors.var() / 2).square()
        return {"log_evidence": evidence, "log_evidence_error": (error.square() + variance).sqrt()}


def _errors(target: FreeTarget, draws: Draws) -> Tensor:
    """The exact log likelihood less the target's, at some of the draws."""
    marginal = target.marginal
    if marginal.exact:
        return target.data.new_zeros(2).double()
    misfit = target.data - target.measured(thinned(draws.z[0], CHECKED_DRAWS))
    # The draws share most of their misfit. Solved apart, their differences keep their accuracy.
    centre = misfit.mean(0, keepdim=True)
    size = (misfit - centre).square().mean().sqrt().clamp(1e-12, 1)
    weights = marginal.solve(torch.cat([centre, (misfit - centre) / size]))
    weights = weights[:1] + weights[1:] * size
    return (misfit * (marginal.precision(misfit) - weights)).sum(1, dtype=torch.float64) / 2
