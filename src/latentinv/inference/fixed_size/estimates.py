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

# The conditional moments are first averaged over this share of the plan's latents. That is enough
# if their Monte Carlo error is then within `EASY_SHARE` of the tolerance.
FIRST_SHARE, EASY_SHARE = 0.25, 0.4


class Estimates:
    """The verdict judges the very mean that the summary then reports."""

    def __init__(
        self, prior: Prior, plan: Plan, conditional: Conditional, tolerance: float
    ) -> None:
        self.prior, self.plan, self.conditional = prior, plan, conditional
        self.tolerance = tolerance
        self._latest: tuple[Tensor, Tensor, Moments] | None = None

    def _averaged(self, z: Tensor) -> tuple[Tensor, Moments]:
        """The latents (group, draw, latent) that the moments are averaged over, and the moments.

        Where the residual accounts for most of the uncertainty, a few latents are enough.
        """
        if self._latest is None or not torch.equal(self._latest[0], z):
            grouped = by_group(z)
            for share in (FIRST_SHARE, 1) if self.conditional.costly else (1,):
                count = math.ceil(share * self.plan.averaged_latents / GROUPS)
                latents = grouped[:, spread_index(grouped.shape[1], count)]
                moments = self.conditional.moments(latents)
                if not image_accuracy(self.prior, moments).failure(EASY_SHARE * self.tolerance):
                    break
            self._latest = z, latents, moments
        return self._latest[1:]

    def accuracy(self, z: Tensor) -> Accuracy:
        return image_accuracy(self.prior, self._averaged(z)[1])

    def summary(
        self, z: Tensor, mode: Tensor, generator: torch.Generator
    ) -> tuple[Images, KeptDraws | None]:
        """With the image `mode` (pixel,) as the point estimate.

        Averaged conditional moments have less Monte Carlo error than those of the draws. But they
        know nothing of a value range that is applied afterwards.
        """
        prior, plan, conditional, known = self.prior, self.plan, self.conditional, None
        latents, moments = self._averaged(z)
        if conditional.exact_moments and (conditional.within_range or prior.value_range is None):
            known = moments.means.mean(0), moments.variance
        latents = thinned(latents, plan.image_draws)
        draws = conditional.draws(latents, math.ceil(plan.image_draws / len(latents)), generator)
        draws = conditional.centred(draws, moments.means.mean(0))
        return summarise(prior, plan, draws, mode, known)
