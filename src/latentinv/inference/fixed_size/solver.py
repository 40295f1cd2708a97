"""The pipeline for a prior whose latent is standard normal and of a fixed size.

1. A likelihood that is not linear and Gaussian gets a stand-in that is.
2. A pilot samples z under the global residual. It gives the fit check and the evidence.
3. The pilot's draws place each observation's local residual.
4. The chains sample the final posterior until the images are accurate enough.
5. Their draws become images.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal, stream
from latentinv.diagnostics.accuracy import Accuracy
from latentinv.inference.fit.amplitude import Amplitudes, check_amplitudes
from latentinv.inference.fit.density import density_tests
from latentinv.inference.fit.p_values import FitTests
from latentinv.inference.fit.residuals import FitCheck, fit_tests
from latentinv.inference.fixed_size.algebra import Algebra, LatentPosterior, Member
from latentinv.inference.fixed_size.conditional import Deterministic
from latentinv.inference.fixed_size.dense.algebra import DenseAlgebra
from latentinv.inference.fixed_size.dense.joint import with_sampled_residual
from latentinv.inference.fixed_size.estimates import Estimates
from latentinv.inference.fixed_size.evidence import exact_evidence, gaussian_evidence
from latentinv.inference.fixed_size.matrix_free.algebra import MatrixFreeAlgebra
from latentinv.inference.fixed_size.model import Model
from latentinv.inference.fixed_size.stand_ins import StandIns
from latentinv.inference.plan import Plan, own_matrices
from latentinv.inference.results import Chains, Evidence, Images, KeptDraws, Results, Verdict
from latentinv.inference.solver import Block, Solver
from latentinv.priors.density import DensityPrior
from latentinv.problem.likelihood import LatentTarget
from latentinv.problem.problem import Problem
from latentinv.samplers import Draws, Sampler, Target
from latentinv.samplers.base import FEWEST_DRAWS, Judge, best_draws
from latentinv.samplers.descent import best_mode
from latentinv.system.threads import each

PROBED_LATENTS = 4


class Sampled(NamedTuple):
    """The final `draws` of a `posterior`, and what turns each observation's into images."""

    posterior: LatentPosterior
    draws: Draws
    estimates: list[Estimates]


class FixedSizeSolver(Solver[list[FitCheck] | Problem]):
    def __init__(self, model: Model, plan: Plan, sampler: Sampler[Any], seed: int) -> None:
        super().__init__(plan, sampler, seed, model.device)
        self.model = model
        self.algebra: Algebra[Any] = (DenseAlgebra if plan.dense else MatrixFreeAlgebra)(
            model, plan, seed
        )

    def identity(self) -> tuple[Any, Tensor]:
        """Decoded images show state of the decoder that Python cannot see."""
        model, prior = self.model, self.model.prior
        z = normal(torch.empty(0), stream(0, "probe"), PROBED_LATENTS, prior.latent_dim)
        x = model.images(model.decode(z.to(model.device))).cpu()
        return (prior, prior.unit_examples(), x), x[:1]

    def screen(self, problem: Problem) -> Amplitudes | None:
        # A density is made by hand, and is often far wider than the values that it is meant for.
        if isinstance(self.model.prior, DensityPrior):
            return None
        with self.timed("fit_check"):
            return check_amplitudes(problem, self.model, self.seed)

    def prepare(self, problem: Problem) -> Problem:
        return problem.on(self.device)

    @property
    def most_groups(self) -> int:
        if self.plan.dense and self.plan.likelihood == "gaussian":
            return own_matrices(self.model.pixels)
        return 1

    def prepare_together(self, problems: list[Problem]) -> list[FitCheck] | Problem:
        """Linear Gaussian observations share their algebra, and the reference of the fit check."""
        if self.plan.likelihood != "gaussian":
            return super().prepare_together(problems)
        count = self.plan.reference_images
        return [FitCheck(self.algebra.group(own), count, self.seed) for own in problems]

    def solve(self, shared: list[FitCheck] | Problem, block: Block) -> Results:
        if isinstance(shared, list):
            return self._linear_gaussian(shared, block)
        if self.model.residual is None:
            return self._without_residual(shared.subset(block.rows), block)
        return self._through_stand_ins(shared.subset(block.rows), block)

    def _linear_gaussian(self, checks: list[FitCheck], block: Block) -> Results:
        everyone = [Member(own.group, row) for own in checks for row in range(len(own.group.data))]
        members = [everyone[row] for row in block.rows.tolist()]
        with self.timed("setup"):
            first = self.algebra.pilot(members)
        if self.algebra.needs_second_pass:
            pilot = self._short_run(first.target, None, block)
            found = self._sampled(self._final(members, pilot, block), block)
        else:
            found = self._sampled(first, block)
            pilot = found.draws
        with self.timed("fit_check"):
            fit = fit_tests(checks, members, pilot)
        with self.timed("evidence"):
            # The local residual has seen y, so only the global one gives a proper p(y).
            proper = (first, pilot) if self.model.local else (found.posterior, found.draws)
            leftover = torch.stack([group.leftover[row] for group, row in members])
            evidence = gaussian_evidence(*proper, leftover, block.generator)
        return self._results(found, self._modes(found.posterior, found.draws), fit, evidence, block)

    def _through_stand_ins(self, problem: Problem, block: Block) -> Results:
        """Any likelihood, with a residual. Small images then get the exact likelihood back."""
        exact, generator = self.plan.likelihood == "exact", block.generator
        with self.timed("setup"):
            stand_ins, missed = StandIns.scouted(problem, self.algebra, generator)
            first = self.algebra.pilot(stand_ins.members)
        pilot = self._short_run(first.target, None, block)
        with self.timed("fit_check"):
            fit = stand_ins.tests(pilot)
        if exact:
            local = self.algebra.needs_second_pass
            guide = self._final(stand_ins.members, pilot, block) if local else first
            with self.timed("setup"):
                given = stand_ins.likelihood, stand_ins.members, guide, pilot
                final = with_sampled_residual(self.model, *given, generator)
        else:
            with self.timed("setup"):
                stand_ins = stand_ins.around_mean(pilot)
            final = guide = self._final(stand_ins.members, pilot, block)
        found, evidence = self._sampled(final, block), Evidence.unknown(len(block.rows))
        if exact and self.model.local is None:
            with self.timed("evidence"):
                evidence = exact_evidence(
                    self.model, final.target, stand_ins.likelihood, found.draws, generator
                )
        results = self._results(found, self._modes(guide, found.draws), fit, evidence, block)
        verdict = replace(results.verdict, missed_modes=missed)
        if not exact:
            verdict = replace(verdict, stand_in_holds=stand_ins.hold_at(results.images.draws))
        return replace(results, verdict=verdict)

    def _without_residual(self, problem: Problem, block: Block) -> Results:
        """The manifold model or a plain density, under the exact likelihood."""
        model, prior = self.model, self.model.prior
        likelihood = problem.likelihood(prior.units, self.device)
        target = peaked = LatentTarget(likelihood, model.decode, prior.latent_dim)
        if isinstance(prior, DensityPrior):
            target = target.weighted(prior.log_weight)
            # This makes the mode that of the parameters, and not that of z.
            peaked = peaked.weighted(lambda z: prior.log_density(z) + z.square().sum(-1) / 2)
        image = Deterministic(model.decode, model.pixels)
        found = self._sampled(LatentPosterior(target, [image] * len(block.rows)), block)
        with self.timed("evidence"):
            evidence = exact_evidence(model, target, likelihood, found.draws, block.generator)
        with self.timed("map"):
            modes = best_mode(peaked, found.draws.z, found.draws.potential)
        with self.timed("fit_check"):
            if isinstance(prior, DensityPrior):
                fit = density_tests(prior, model.decode, likelihood, modes, block.generator)
            else:
                images = model.decode(best_draws(found.draws))
                fit = StandIns(problem, self.algebra, images).tests(found.draws)
        return self._results(found, model.decode(modes), fit, evidence, block)

    def _final(self, members: list[Member[Any]], pilot: Draws, block: Block) -> LatentPosterior:
        def short_run(target: Target, start: Tensor) -> Draws:
            return self._short_run(target, start, block)

        with self.timed("local_residual"):
            return self.algebra.final(members, pilot, short_run, block.generator)

    def _short_run(self, target: Target, start: Tensor | None, block: Block) -> Draws:
        plan = self.plan
        sampler = replace(self.sampler, chains=plan.pilot_chains, max_draws=plan.pilot_draws)
        return self._run(sampler, target, start, None, block)

    def _sampled(self, posterior: LatentPosterior, block: Block) -> Sampled:
        """Draw until each observation's images are accurate enough, or the budget is spent."""
        prior, tolerance = self.model.prior, self.sampler.tolerance
        estimates = [Estimates(prior, self.plan, own, tolerance) for own in posterior.conditionals]

        def judge(numbers: list[int], z: Tensor) -> list[Accuracy]:
            pairs, unused = list(zip(numbers, z, strict=True)), stream(0, device=self.device)
            return each(lambda pair, _: estimates[pair[0]].accuracy(pair[1]), pairs, unused)

        start = posterior.start
        if start is not None:
            start = start.repeat_interleave(self.sampler.chains // start.shape[1], 1)
        draws = self._run(self.sampler, posterior.target, start, judge, block)
        return Sampled(posterior, draws, estimates)

    def _run(
        self,
        sampler: Sampler[Any],
        target: Target,
        start: Tensor | None,
        judge: Judge | None,
        block: Block,
    ) -> Draws:
        chosen = replace(sampler, max_draws=FEWEST_DRAWS, anneal=False) if block.brief else sampler
        checkpointer = block.checkpointer()
        with self.timed("sampling"):
            draws = chosen.run(target, block.generator, start, checkpointer, judge)
        self.seconds["sampling"] += checkpointer.earlier
        return draws.repeated(sampler.kept) if block.brief else draws

    def _modes(self, posterior: LatentPosterior, draws: Draws) -> Tensor:
        """The conditional mean (observation, pixel) at the best mode of each π(z | y)."""
        with self.timed("map"):
            target = posterior.target
            modes = best_mode(target, draws.z[..., : target.dim], draws.potential)
            pairs = zip(posterior.conditionals, modes, strict=True)
            return torch.cat([conditional.mean(mode[None]) for conditional, mode in pairs])

    def _results(
        self, found: Sampled, modes: Tensor, fit: FitTests, evidence: Evidence, block: Block
    ) -> Results:
        (posterior, draws, estimates), prior = found, self.model.prior

        def summary(number: int, generator: torch.Generator) -> tuple[Images, KeptDraws | None]:
            return estimates[number].summary(draws.z[number], modes[number], generator)

        with self.timed("summaries"):
            images, kept = zip(*each(summary, range(len(modes)), block.generator), strict=True)
            verdict = Verdict(draws.failure, draws.mc_error)
            verdict = self.algebra.checked(verdict, posterior, draws)
        chains = Chains(
            z=draws.z[..., : prior.latent_dim] * prior.latent_std,
            potential=draws.potential.float(),
            acceptance=draws.acceptance.float(),
            rhat=draws.rhat,
            ess=draws.ess,
            made=draws.made,
        )
        results = Results(Images.concatenated(images), chains, evidence, verdict, fit)
        if self.plan.kept_draws:
            return replace(results, kept_draws=KeptDraws.concatenated(kept))
        return replace(results, locality=posterior.locality)
