"""Measurements with their operator and their noise, and a linear Gaussian stand-in for them."""

import copy
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from latentinv.errors import InputError
from latentinv.noise import GaussianNoise, Noise
from latentinv.operators import ForwardMap, LinearOperator
from latentinv.operators.jacobian import derivative
from latentinv.priors.vae import Affine
from latentinv.problem.likelihood import Likelihood, gaussian_stand_in
from latentinv.problem.whitening import Whitening

# The RMS error that linearising may add to the measured values, in units of their noise. At this
# limit the true variance is a quarter larger than the stand-in's, and a `std` 12% too small.
MOST_LINEARISATION_ERROR = 0.5


@dataclass(frozen=True)
class Problem:
    """`y` (observation, *output_shape) is `operator(x)` with `noise`, in the user's units.

    Entries that only pad a shorter measurement are NaN.
    """

    y: Tensor
    operator: ForwardMap
    noise: Noise

    @property
    def linear_gaussian(self) -> bool:
        return isinstance(self.operator, LinearOperator) and isinstance(self.noise, GaussianNoise)

    @property
    def linear_parts(self) -> tuple[Tensor, LinearOperator, GaussianNoise]:
        """The three fields, of a problem that is known to be `linear_gaussian`."""
        assert isinstance(self.operator, LinearOperator)
        assert isinstance(self.noise, GaussianNoise)
        return self.y, self.operator, self.noise

    def alike(self, index: Tensor) -> "Problem":
        """The observations at `index`, which all have the operator and the noise of the first."""
        first = index[:1]
        return Problem(self.y[index], self.operator.of(first), self.noise.of(self.y, first))

    def subset(self, index: Tensor) -> "Problem":
        """Some of the observations, where all are alike."""
        return replace(self, y=self.y[index])

    def on(self, device: torch.device) -> "Problem":
        """A copy whose operator and noise work on `device`."""
        return Problem(self.y, copy.deepcopy(self.operator).to(device), self.noise.on(device))

    def likelihood(self, units: Affine, device: torch.device) -> Likelihood:
        """The exact likelihood, for images on `device` that `units` turns into the user's."""
        values = self.y.to(device, torch.float32).nan_to_num(0)
        return Likelihood(values, self.operator, self.noise, units, self.y[0].isnan())

    def linearised(self, x: Tensor) -> "Problem":
        """A linear Gaussian problem that is like this one near the image `x` (*shape).

        The operator F becomes its derivative J at x, the noise becomes its Gaussian stand-in at
        F(x), and the data become y - F(x) + J x. Solving that and linearising again is the
        Gauss-Newton method, and for counts it is Fisher scoring. There is one observation.
        """
        clean, slope = self.operator(x[None].float()), derivative(self.operator, x.float())
        if not clean.isfinite().all():
            raise InputError("the operator gives NaN or infinite values for an image of the prior")
        y, noise = gaussian_stand_in(self.noise, self.y.to(clean).nan_to_num(0), clean)
        y = y.double() - clean + slope(x[None].float())
        return Problem(y.cpu().masked_fill(self.y.isnan(), torch.nan), slope, noise)

    def linearisation_error(self, centre: Tensor, images: Tensor) -> float:
        """How far the operator is from its tangent at `centre`, at `images` (image, *shape).

        It is an RMS over the measured values, in units of the noise.
        """
        if isinstance(self.operator, LinearOperator):
            return 0.0
        centre, images = centre.float(), images.float()
        _, slope, noise = self.linearised(centre).linear_parts
        gaps = self.operator(images) - self.operator(centre) - slope(images - centre)
        whiten = Whitening(self.y, noise, gaps.device)
        return float((whiten(gaps.flatten(1)).square().mean(0).sum() / whiten.seen.sum()).sqrt())
