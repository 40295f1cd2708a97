"""One observation's images, and their accuracy, from its latent draws (chain, draw, latent)."""

import math

import torch
from torch import Tensor

from latentinv.arrays.tensors import spread_index, thinned
from latentinv.diagnostics.accuracy import Accuracy, Moments
from latentinv.diagnostics.convergence import GROUPS, by_group
from latentinv.inference.fixed_size.conditional import Conditional
from latentinv.inference.plan import Plan
from latentinv.inference.results import Images, KeptDraws
from latentinv.inference.summary import image_accuracy, summarise
from latentinv.priors.prior import Prior


class Estimates:
    """The verdict judges the very mean that the summary then reports."""

    def __init__(self, prior: Prior, plan: Plan, conditional: Conditional) -> None:
        self.prior, self.plan, self.conditional = prior, plan, conditional
        self._latest: tuple[Tensor, Moments] | None = None

    def _moments(self, z: Tensor) -> Moments:
        grouped = by_group(z)
        count = math.ceil(self.plan.averaged_latents / GROUPS)
        grouped = grouped[:, spread_index(grouped.shape[1], count)]
        if self._latest is None or not torch.equal(self._latest[0], grouped):
            self._latest = grouped, self.conditional.moments(grouped)
        return self._latest[1]

    def accuracy(self, z: Tensor) -> Accuracy:
        return image_accuracy(self.prior, self._moments(z))

    def summary(
        self, z: Tensor, mode: Tensor, generator: torch.Generator
    ) -> tuple[Images, KeptDraws | None]:
        """With the image `mode` (pixel,) as the point estimate.

        Averaged conditional moments have less Monte Carlo error than those of the draws. But they
        know nothing of a value range that is applied afterwards.
        """
        prior, plan, conditional, known = self.prior, self.plan, self.conditional, None
        moments = self._moments(z)
        if conditional.exact_moments and (conditional.within_range or prior.value_range is None):
            known = moments.means.mean(0), moments.variance
        latents = thinned(z, min(plan.averaged_latents, plan.image_draws))
        draws = conditional.draws(latents, math.ceil(plan.image_draws / len(latents)), generator)
        draws = conditional.centred(draws, moments.means.mean(0))
        return summarise(prior, plan, draws, mode, known)
