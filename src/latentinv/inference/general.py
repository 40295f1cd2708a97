"""Inversion with any forward map and noise, where the residual has to be sampled.

A linear Gaussian stand-in for each observation's likelihood plays the part that the exact one has
in `linear.py`: it checks the fit and places the local residual. The draws then come from the exact
likelihood.
"""

import math
from typing import Any

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal, spread_index
from latentinv.inference.fit.residuals import chi_squared_p_values
from latentinv.inference.fixed_size.conditional import Conditional, GaussianConditional
from latentinv.inference.fixed_size.dense.algebra import GlobalPass, local_pass, own_targets
from latentinv.inference.fixed_size.dense.joint import JointTarget, residuals
from latentinv.inference.fixed_size.dense.local_residual import Locality
from latentinv.inference.fixed_size.dense.missed_modes import latent_rivals, residual_rivals
from latentinv.inference.fixed_size.evidence import log_evidence
from latentinv.inference.fixed_size.model import Group, Model
from latentinv.inference.fixed_size.solver import LatentSolver
from latentinv.inference.solver import Parts, block_size, stacked
from latentinv.inference.summary import conditional_mean, described
from latentinv.linalg.products import square_root
from latentinv.noise import AdditiveNoise, GaussianNoise, Noise
from latentinv.operators import ForwardMap, LinearOperator
from latentinv.priors.density import DensityPrior
from latentinv.problem.likelihood import LatentTarget, Likelihood
from latentinv.problem.matrices import Measurements, checked_matrix
from latentinv.samplers import Draws, Langevin, Sampler, Target
from latentinv.samplers.base import best_draws
from latentinv.samplers.descent import best_mode

MOST_IN_BLOCK = 8
KEPT_VALUES = 2**19
CHECKING_EXAMPLES = 300
RELINEARISATIONS = 2
EVIDENCE_ERROR = 0.4


class GeneralSolver(LatentSolver[Likelihood]):
    def __init__(
        self,
        model: Model,
        sampler: Sampler[Any],
        seed: int,
        y: Tensor,
        operator: ForwardMap,
        noise: Noise,
    ) -> None:
        super().__init__(model, sampler, seed)
        pixels = math.prod(model.prior.shape)
        self.size = block_size(2**23 // pixels**2, MOST_IN_BLOCK, model.device)
        self.kept = max(KEPT_VALUES // pixels, 256)
        self.y, self.operator, self.noise = y, operator, noise

    def prepare(self, group: Tensor) -> Likelihood:
        """The likelihood of the whole group."""
        y, operator, device = self.y[group], self.operator.of(group[:1]), self.model.device
        noise = self.noise.of(self.y, group[:1]).on(device)
        matrix = checked_matrix(operator) if isinstance(operator, LinearOperator) else None
        values, units = y.to(device, torch.float32).nan_to_num(0), self.model.prior.units
        return Likelihood(values, operator, noise, units, y[0].isnan(), matrix)

    def solve(
        self, whole: Likelihood, group: Tensor, rows: Tensor, generator: torch.Generator
    ) -> Parts:
        likelihood = whole.subset(rows)
        if self.model.covariance is None:
            return self._without_residual(likelihood, generator)
        return self._with_residual(likelihood, generator)

    def _without_residual(self, likelihood: Likelihood, generator: torch.Generator) -> Parts:
        model, prior = self.model, self.model.prior
        weight = height = None
        if isinstance(prior, DensityPrior):
            weight = prior.log_weight

            def height(z: Tensor) -> Tensor:
                """This makes the mode that of the parameters, and not that of z."""
                return prior.log_density(z) + z.square().sum(-1) / 2

        target = LatentTarget(likelihood, model.decode, prior.latent_dim, log_weight=weight)
        draws = self.sample(target, generator)
        found = self._evidence(target, likelihood, draws, generator)
        with self.timed("map"):
            peaked = LatentTarget(likelihood, model.decode, prior.latent_dim, log_weight=height)
            mode = best_mode(peaked, draws.z, draws.potential)
        with self.timed("summaries"):
            images = [self._summary(model.decode(z.flatten(0, 1))) for z in draws.z]
        with self.timed("fit_check"):
            if isinstance(prior, DensityPrior):
                found |= self._density_p_values(prior, likelihood, mode, generator)
            else:
                found |= self._p_values(self._stand_ins(likelihood, draws), draws)
        found["map"] = model.images(model.decode(mode))
        return found | stacked(images) | self.chains(draws, draws)

    def _with_residual(self, likelihood: Likelihood, generator: torch.Generator) -> Parts:
        model, dim = self.model, self.model.prior.latent_dim
        with self.timed("setup"):
            tempered = self._tempered(likelihood, generator)
            scouted = Langevin(max_draws=8).run(tempered, generator)
            passes = self._stand_ins(likelihood, scouted)
            parts = {"rivals": self._rivals(tempered, scouted, passes, generator)}
        guide = own_targets(model, passes)
        pilot = self.sample(guide, generator)
        with self.timed("fit_check"):
            parts |= self._p_values(passes, pilot)
        members = [(first.group, 0) for first in passes]
        localities: list[Locality] | list[None] = [None] * len(members)
        conditionals: list[Conditional] = [model.conditional(*member, None) for member in members]
        if model.local is not None:
            with self.timed("local_residual"):
                localities, conditionals, guide = local_pass(model, members, pilot, generator)
        with self.timed("setup"):
            problems = [first.group.problem for first in passes]
            fields = model.field(pilot.z[:, :, -1]).mean(1)
            each = list(zip(problems, localities, conditionals, fields, strict=True))
            target = JointTarget(model, likelihood, residuals(model, each), guide)
            start = pilot.z[:, :, -4:]
            w = normal(start, generator, *start.shape[:3], target.dim - dim)
        draws = self.sample(target, generator, start=torch.cat([start, w], -1))
        with self.timed("map"):
            modes = best_mode(guide, draws.z[..., :dim], draws.potential)
            pairs = zip(conditionals, modes, strict=True)
            parts["map"] = torch.stack([conditional_mean(model, *one, generator) for one in pairs])
        with self.timed("summaries"):
            x = target.images(draws.z.flatten(1, 2))[0]
            parts |= stacked([self._summary(own) for own in x])
        if model.local is None:
            parts |= self._evidence(target, likelihood, draws, generator)
            parts["log_evidence"] += target.residuals.shrink.log().sum((1, 2))
            # With hundreds of coordinates, the bridge's ends may not overlap.
            parts["log_evidence"][parts["log_evidence_error"] > EVIDENCE_ERROR] = torch.nan
        else:
            unknown = torch.full_like(parts["p_fit"], torch.nan)
            parts |= {"log_evidence": unknown, "log_evidence_error": unknown}
        return parts | self.chains(draws, draws if model.local is None else pilot)

    def _evidence(
        self, target: Target, likelihood: Likelihood, draws: Draws, generator: torch.Generator
    ) -> Parts:
        with self.timed("evidence"):
            evidence, error = log_evidence(target, draws, generator)
            decoded = self.model.decode(best_draws(draws)[:, : target.guide.dim])
            evidence = evidence + likelihood.constant(decoded)
            if likelihood.padding.any():
                spare = likelihood.y.new_zeros(1, int(likelihood.padding.sum()))
                evidence = evidence - likelihood.noise.log_likelihood(spare, spare)
        return {"log_evidence": evidence, "log_evidence_error": error}

    def _tempered(self, likelihood: Likelihood, generator: torch.Generator) -> LatentTarget:
        """The manifold model, with the likelihood weakened as much as the residual blurs it."""
        model, count = self.model, len(likelihood.y)
        assert model.covariance is not None
        x = model.decode(normal(likelihood.y, generator, 64, model.prior.latent_dim))
        moved = x + normal(x, generator) @ square_root(model.covariance).float().T
        clean, other = (likelihood.clean(part).nan_to_num(0, 0, 0) for part in (x, moved))
        changes = (other - clean).expand(count, *clean.shape)
        white = likelihood.whiten(changes, clean.mean(0).expand_as(likelihood.y))
        power = 1 / (1 + white.square().mean(2).median(1, keepdim=True).values)
        return LatentTarget(likelihood, model.decode, model.prior.latent_dim, power)

    def _stand_ins(self, likelihood: Likelihood, draws: Draws) -> list[GlobalPass]:
        """Each observation's linear Gaussian problem, around the image of its best draw."""
        model, passes = self.model, []
        refined = likelihood.matrix is None and model.covariance is not None
        for y, decoded in zip(likelihood.y, model.decode(best_draws(draws)), strict=True):
            group = self._linearised(likelihood, y, decoded)
            for _ in range(RELINEARISATIONS if refined else 0):
                conditional = GaussianConditional(group.system, group.problem.data[0])
                group = self._linearised(likelihood, y, conditional.mean(decoded[None])[0])
            passes.append(GlobalPass(model, group, self.seed, CHECKING_EXAMPLES))
        return passes

    def _linearised(self, likelihood: Likelihood, y: Tensor, flat: Tensor) -> Group:
        x = self.model.images(flat).float()
        clean = likelihood.operator(x)
        data, gaussian = likelihood.noise.stand_in(y[None], clean[None])
        matrix, data = (
            likelihood.matrix,
            data.double().cpu().masked_fill(likelihood.padding, torch.nan),
        )
        if matrix is None:
            matrix = likelihood.operator.jacobian(x).cpu()
            data = data - clean.cpu() + (matrix @ x.double().cpu().flatten()).view_as(data)
        return self.model.group(Measurements(data, matrix, gaussian), torch.arange(1))

    def _rivals(
        self,
        tempered: LatentTarget,
        scouted: Draws,
        passes: list[GlobalPass],
        generator: torch.Generator,
    ) -> Tensor:
        if tempered.likelihood.matrix is not None:
            return torch.zeros(len(passes), dtype=torch.bool)
        groups = [first.group for first in passes]
        found = latent_rivals(tempered, scouted.z[:, :, -1], groups)
        for index, decoded in enumerate(self.model.decode(best_draws(scouted))):
            own = tempered.likelihood.subset(torch.tensor([index]))
            found[index] |= residual_rivals(self.model, own, decoded, groups[index], generator)
        return found

    def _density_p_values(
        self, prior: DensityPrior, likelihood: Likelihood, z: Tensor, generator: torch.Generator
    ) -> Parts:
        """At the modes `z`. For |z|² stands how far the density is below its usual values."""
        one = likelihood.subset(torch.arange(1))
        alone = LatentTarget(
            one, self.model.decode, prior.latent_dim, z.new_zeros(1, 1), prior.log_weight
        )
        usual = prior.log_density(Langevin(max_draws=32).run(alone, generator).z).quantile(0.9)
        clean = likelihood.clean(self.model.decode(z))
        misfit = likelihood.whiten(likelihood.noise.stand_in(likelihood.y, clean)[0] - clean, clean)
        penalty = 2 * (usual - prior.log_density(z)).clamp_min(0)
        size = int((~likelihood.padding).sum())
        found = chi_squared_p_values(misfit.double().square().sum(1), penalty, size, z.shape[1])
        return self._applicable(found)

    def _p_values(self, passes: list[GlobalPass], draws: Draws) -> Parts:
        rows = torch.arange(len(passes)).split(1)
        pairs = zip(passes, rows, strict=True)
        found = stacked([first.fit(rows[0], draws.subset(row)) for first, row in pairs])
        return self._applicable({name: values[:, 0] for name, values in found.items()})

    def _applicable(self, p_values: Parts) -> Parts:
        """Only additive noise has a level. A few counts look quiet to a Gaussian stand-in."""
        if not isinstance(self.noise, GaussianNoise | AdditiveNoise):
            del p_values["p_noise"]
        return p_values

    def _summary(self, flat: Tensor) -> Parts:
        """One observation's images, from all of its draws (draw, pixel)."""
        draws = self.model.images(flat)
        return described(draws) | {"kept": draws[spread_index(len(draws), self.kept)]}
