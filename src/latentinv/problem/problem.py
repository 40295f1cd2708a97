"""Measurements with their operator and their noise, and a linear Gaussian stand-in for them."""

import copy
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from latentinv.arrays.missing import filled
from latentinv.errors import InputError
from latentinv.noise import GaussianNoise, Noise
from latentinv.operators import ForwardMap, LinearOperator
from latentinv.operators.jacobian import derivative
from latentinv.priors.vae import Affine
from latentinv.problem.likelihood import Likelihood, gaussian_stand_in
from latentinv.problem.whitening import Whitening

# The limit for `linearisation_error`. At it, the map's curvature adds a quarter to the noise's
# variance, or the noise's level changes by a quarter across the posterior.
MOST_LINEARISATION_ERROR = 0.5


@dataclass(frozen=True)
class Problem:
    """`y` (observation, *output_shape) is `operator(x)` with `noise`, in the user's units.

    Values that were not measured, and entries that only pad a shorter measurement, are NaN.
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
        y, missing, noise = filled(self.y).to(device, torch.float32), self.y[0].isnan(), self.noise
        noise = noise.without(missing) if isinstance(noise, GaussianNoise) else noise
        return Likelihood(y, self.operator, noise, units, missing)

    def linearised(self, x: Tensor) -> "Problem":
        """A linear Gaussian problem that is like this one near the image `x` (*shape).

        The operator F becomes its derivative J at x, the noise becomes its Gaussian stand-in at
        F(x), and the data become y - F(x) + J x. Solving that and linearising again is the
        Gauss-Newton method, and for counts it is Fisher scoring. There is one observation.
        """
        clean, slope = self.operator(x[None].float()), derivative(self.operator, x.float())
        if not clean.isfinite().all():
            raise InputError("the operator gives NaN or infinite values for an image of the prior")
        y, noise = self._stand_in(clean)
        y = y.double() - clean + slope(x[None].float())
        return Problem(y.cpu().masked_fill(self.y.isnan(), torch.nan), slope, noise)

    def linearisation_error(self, centre: Tensor, images: Tensor) -> float:
        """How far the stand-in at `centre` is from those at `images` (image, *shape).

        This is the larger of two RMS figures over the measured values. One is the operator's
        departure from its tangent, in units of the noise. The other is the change in the log of
        the noise's variance.
        """
        centre, images = centre[None].float(), images.float()
        clean, others = self.operator(centre), self.operator(images)
        whiten, *elsewhere = (
            Whitening(self.y, self._stand_in(own)[1], clean.device)
            for own in torch.cat([clean, others.nan_to_num(0, 0, 0)]).split(1)
        )
        tangent = clean + derivative(self.operator, centre[0])(images - centre)
        curvature = whiten((others - tangent).flatten(1))
        levels = 2 * (torch.stack([own.weights for own in elsewhere]) / whiten.weights).log()
        errors = (
            own[:, whiten.seen].double().square().mean().sqrt() for own in (curvature, levels)
        )
        return float(torch.stack(list(errors)).max())

    def _stand_in(self, clean: Tensor) -> tuple[Tensor, GaussianNoise]:
        likelihood = self.likelihood(Affine(0.0, 1.0), clean.device)
        return gaussian_stand_in(self.noise, likelihood.y, likelihood.padded(clean))
