"""The two sampling passes over one block of observations."""

import torch
from torch import Tensor

from latentinv.inference.conditional import Conditional, GaussianConditional
from latentinv.inference.evidence import log_evidence
from latentinv.inference.fit_check import FitCheck
from latentinv.inference.localise import Locality, localise
from latentinv.inference.measurement import Measurements
from latentinv.inference.model import Group, Model
from latentinv.inference.target import WhitenedTarget, informative_rows
from latentinv.priors.prior import Prior
from latentinv.samplers.base import Draws
from latentinv.tensors import normal, spread_index

LOCALISING_DRAWS = 512
CHECKED_DRAWS = 128


def thinned(z: Tensor, count: int) -> Tensor:
    """At most `count` of (chain, draw, latent), evenly over chains and draws: (count, latent)."""
    flat = z.flatten(0, 1)
    return flat[spread_index(len(flat), count)]


class GlobalPass(FitCheck):
    """The posterior with the global residual or none. It also gives evidence and fit."""

    def __init__(self, model: Model, group: Group, seed: int, examples: int | None = None) -> None:
        """At most `examples` of the prior's examples show how well a measurement should fit."""
        super().__init__(model, len(group.problem.matrix) + group.problem.spare, seed, examples)
        self.group = group
        rows = group.system.rows
        slopes = group.system.whiten.T @ rows
        self.rows, self._reading = informative_rows(rows.T @ rows, slopes, model.reach)

    def target(self, y: Tensor) -> WhitenedTarget:
        """The posteriors for whitened measurements `y` (observation, row)."""
        model = self.model
        return WhitenedTarget(
            model.decode, model.prior.latent_dim, self.rows[None], y @ self._reading
        )

    def evidence(
        self, rows: Tensor, target: WhitenedTarget, draws: Draws, generator: torch.Generator
    ) -> dict[str, Tensor]:
        """The log evidence and its standard error, each (observation,)."""
        problem, system = self.group.problem, self.group.system
        z = torch.stack([thinned(own, CHECKED_DRAWS) for own in draws.z])
        pairs = zip(rows.tolist(), self.model.decode(z), strict=True)
        exact = torch.stack([system.log_likelihood(problem, row, image) for row, image in pairs])
        evidence, error = log_evidence(target, draws, generator)
        # The target lacks the constants and the dropped rows.
        evidence = evidence + (exact - target.log_likelihood(z)).mean(1)
        return {"log_evidence": evidence, "log_evidence_error": error}

    def fit(self, rows: Tensor, draws: Draws) -> Tensor:
        """The p-values of the group's observations at `rows`."""
        problem = self.group.problem
        return self.p_value(problem.data[rows], draws, problem.leftover[rows])

    def _misfit(self, y: Tensor, z: Tensor) -> Tensor:
        return self.group.system.misfit(y, self.model.decode(z)).square().sum(1)

    def _simulate(self, images: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        matrix = self.group.problem.matrix
        noise = normal(matrix, generator, len(images), self.size)
        seen, spare = noise.tensor_split([len(matrix)], 1)
        return images.double() @ matrix.T + seen, spare.square().sum(1)


def own_targets(model: Model, passes: list[GlobalPass]) -> WhitenedTarget:
    """One batch from passes that have a single observation each."""
    singles = [first.target(first.group.problem.data) for first in passes]
    rows, data = [one.rows[0] for one in singles], [one.data[0] for one in singles]
    return WhitenedTarget.padded(model.decode, model.prior.latent_dim, rows, data)


def latent_posteriors(prior: Prior, each: list[Measurements]) -> WhitenedTarget:
    """The posteriors of z for single observations, under the global residual or none."""
    model = Model(prior, torch.device("cpu"))
    groups = (model.group(own, torch.arange(1)) for own in each)
    return own_targets(model, [GlobalPass(model, group, seed=0) for group in groups])


def local_pass(
    model: Model, members: list[tuple[Group, int]], pilot: Draws, generator: torch.Generator
) -> tuple[list[Locality], list[Conditional], WhitenedTarget]:
    """Each observation's own residual and conditional, and the posterior that they give.

    `members` has each observation's group and its row there.
    """
    assert model.local is not None
    localities, conditionals, matrices, data = [], [], [], []
    for (group, row), own in zip(members, pilot.z, strict=True):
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
    target = WhitenedTarget.padded(model.field, pilot.z.shape[-1], matrices, data)
    return localities, list(conditionals), target
