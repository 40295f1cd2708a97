"""The two sampling passes over one block of observations."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from latentinv.inference import fit_check
from latentinv.inference.conditional import Conditional, GaussianConditional
from latentinv.inference.evidence import log_evidence
from latentinv.inference.localise import Locality, localise
from latentinv.inference.model import Group, Model
from latentinv.inference.target import WhitenedTarget, informative_rows
from latentinv.samplers.base import Draws
from latentinv.tensors import spread_index, stream

LOCALISING_DRAWS = 512
CHECKED_DRAWS = 128


def thinned(z: Tensor, count: int) -> Tensor:
    """At most `count` of (chain, draw, latent), evenly over chains and draws: (count, latent)."""
    flat = z.flatten(0, 1)
    return flat[spread_index(len(flat), count)]


class GlobalPass:
    """The posterior with the global residual or none. It also gives evidence and fit."""

    def __init__(self, model: Model, group: Group, seed: int) -> None:
        self.model, self.group = model, group
        system, examples = group.system, model.prior.unit_examples()
        slope = group.problem.data @ system.whiten.T @ system.rows
        self.rows, self.data = informative_rows(system.rows.T @ system.rows, slope, model.reach)
        self.reference = None
        if examples is not None and len(examples[0]) >= fit_check.FEWEST_EXAMPLES:
            images, z = (part.to(model.device) for part in examples)
            generator = stream(seed, "reference", device=model.device)
            residuals = images - model.decode(z)
            self.reference = fit_check.reference(system, group.problem, residuals, z, generator)

    def target(self, rows: Tensor) -> WhitenedTarget:
        model = self.model
        return WhitenedTarget(
            model.decode, model.prior.latent_dim, self.rows[None], self.data[rows]
        )

    def assess(self, rows: Tensor, draws: Draws, generator: torch.Generator) -> dict[str, Tensor]:
        """The evidence, its standard error and the p-value of the fit, each (observation,)."""
        problem, system, target = self.group.problem, self.group.system, self.target(rows)
        z = torch.stack([thinned(own, CHECKED_DRAWS) for own in draws.z])
        pairs = zip(rows.tolist(), self.model.decode(z), strict=True)
        exact = torch.stack([system.log_likelihood(problem, row, image) for row, image in pairs])
        evidence, error = log_evidence(target, draws, generator)
        # The target lacks the constants and the dropped rows.
        evidence = evidence + (exact - target.log_likelihood(z)).mean(1)
        misfit = 2 * (problem.log_normaliser - system.log_volume - exact)
        statistic = (misfit + z.square().sum(-1)).mean(1)
        if self.reference is None:
            p_value = fit_check.model_p_value(
                statistic, len(system.rows) + problem.spare, target.dim
            )
        else:
            p_value = fit_check.empirical_p_value(statistic, self.reference)
        return {"log_evidence": evidence, "log_evidence_error": error, "p_value": p_value}


def local_pass(
    model: Model, group: Group, rows: Tensor, pilot: Draws, generator: torch.Generator
) -> tuple[list[Locality], list[Conditional], WhitenedTarget]:
    """Each observation's own residual and conditional, and the posterior that they give."""
    assert model.local is not None
    localities, conditionals, matrices, data = [], [], [], []
    for row, own in zip(rows.tolist(), pilot.z, strict=True):
        z, y = thinned(own, LOCALISING_DRAWS), group.problem.data[row]
        decoded = model.decode(thinned(own, 32))
        seen = GaussianConditional(group.system, y).moments(decoded, 1, generator)
        locality = localise(model.local, group.problem.matrix, y, z, model.field(z), seen)
        conditional = model.conditional(group, row, locality)
        kept, values = informative_rows(*conditional.information(), model.reach)
        matrix = z.new_zeros(len(kept), len(locality.active))
        matrix[:, locality.active] = kept.float()
        localities.append(locality)
        conditionals.append(conditional)
        matrices.append(matrix)
        data.append(values)
    padded = pad_sequence(matrices, batch_first=True), pad_sequence(data, batch_first=True)
    return localities, list(conditionals), WhitenedTarget(model.field, pilot.z.shape[-1], *padded)
