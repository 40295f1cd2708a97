"""The two sampling passes over one block of observations."""

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal, thinned
from latentinv.inference.fit.residuals import FitCheck, Residuals
from latentinv.inference.fixed_size.conditional import Conditional, GaussianConditional
from latentinv.inference.fixed_size.dense.local_residual import Locality, localise
from latentinv.inference.fixed_size.dense.target import WhitenedTarget
from latentinv.inference.fixed_size.evidence import log_evidence
from latentinv.inference.fixed_size.model import Group, Model
from latentinv.priors.prior import Prior
from latentinv.problem.matrices import Measurements
from latentinv.samplers.base import Draws
from latentinv.system.threads import each

LOCALISING_DRAWS = 512
CHECKED_DRAWS = 128


class GlobalPass(FitCheck):
    """The posterior with the global residual or none. It also gives evidence and fit."""

    def __init__(self, model: Model, group: Group, seed: int, examples: int | None = None) -> None:
        """At most `examples` reference images show how well a measurement should fit."""
        super().__init__(model, len(group.problem.matrix) + group.problem.spare, seed, examples)
        self.group = group
        features, rows = model.decoded_features, group.system.rows
        slopes = group.system.whiten.T @ rows
        self.rows, self._reading, self._origin = features.informative(rows.T @ rows, slopes)

    def data(self, y: Tensor) -> Tensor:
        """What the `rows` are compared with, for whitened measurements (observation, row)."""
        return y @ self._reading - self._origin

    def target(self, y: Tensor) -> WhitenedTarget:
        """The posteriors for whitened measurements `y` (observation, row)."""
        return self.model.decoded_features.target([self.rows], list(self.data(y)))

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

    def fit(self, rows: Tensor, draws: Draws) -> dict[str, Tensor]:
        """The p-values of the group's observations at `rows`."""
        problem = self.group.problem
        return self.p_values(problem.data[rows], draws, problem.leftover[rows])

    def _residuals(self, y: Tensor, z: Tensor) -> Residuals:
        system = self.group.system
        white = system.misfit(y, self.model.decode(z))
        return Residuals(white.square().sum(1), (white @ system.whiten).square().sum(1))

    def _simulate(self, images: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        matrix = self.group.problem.matrix
        noise = normal(matrix, generator, len(images), self.size)
        seen, spare = noise.tensor_split([len(matrix)], 1)
        return images.double() @ matrix.T + seen, spare.square().sum(1)


def own_targets(model: Model, passes: list[GlobalPass]) -> WhitenedTarget:
    """One batch from passes that have a single observation each."""
    data = [first.data(first.group.problem.data)[0] for first in passes]
    return model.decoded_features.target([first.rows for first in passes], data)


def latent_posteriors(prior: Prior, singles: list[Measurements]) -> WhitenedTarget:
    """The posteriors of z for single observations, under the global residual or none."""
    model = Model(prior, torch.device("cpu"))
    groups = (model.group(own, torch.arange(1)) for own in singles)
    return own_targets(model, [GlobalPass(model, group, seed=0) for group in groups])


def local_pass(
    model: Model, members: list[tuple[Group, int]], pilot: Draws, generator: torch.Generator
) -> tuple[list[Locality], list[Conditional], WhitenedTarget]:
    """Each observation's own residual and conditional, and the posterior that they give.

    `members` has each observation's group and its row there.
    """
    local, features = model.local, model.field_features
    assert local is not None

    def one(number: int, own: torch.Generator) -> tuple[Locality, Conditional, Tensor, Tensor]:
        (group, row), chains = members[number], pilot.z[number]
        z, y = thinned(chains, LOCALISING_DRAWS), group.problem.data[row]
        decoded = model.decode(thinned(chains, 32))
        seen = GaussianConditional(group.system, y).moments(decoded, 0, own)
        locality = localise(local, group.problem.matrix, y, z, model.field(z), seen)
        conditional = model.conditional(group, row, locality)
        rows, data, origin = features.informative(*conditional.information(), locality.active)
        return locality, conditional, rows, data - origin

    localities, conditionals, rows, data = zip(
        *each(one, range(len(members)), generator), strict=True
    )
    return list(localities), list(conditionals), features.target(rows, data)
