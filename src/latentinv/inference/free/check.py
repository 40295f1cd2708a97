"""The check for a wrong prior, through the operator."""

import torch
from torch import Tensor

from latentinv.inference.fit.residuals import FitCheck, Residuals
from latentinv.inference.fixed_size.matrix_free.systems import Marginal
from latentinv.inference.fixed_size.matrix_free.target import FreeTarget
from latentinv.inference.fixed_size.model import Model

EXAMPLE_VALUES = 2**19


class GlobalCheck(FitCheck):
    def __init__(self, model: Model, marginal: Marginal, seed: int) -> None:
        examples = max(EXAMPLE_VALUES // model.pixels, 24)
        super().__init__(model, int(marginal.sensor.seen.sum()), seed, examples)
        self.marginal = marginal

    def target(self, y: Tensor) -> FreeTarget:
        return FreeTarget(self.model.decode, self.model.prior.latent_dim, self.marginal, y)

    def _residuals(self, y: Tensor, z: Tensor) -> Residuals:
        misfit = y.to(self.marginal.like) - self.target(y).measured(z)
        # The reference calibrates any statistic, so an approximate precision serves.
        weights = self.marginal.precision(misfit)
        sums = ((weights * own).sum(1, dtype=torch.float64) for own in (misfit, weights))
        return Residuals(*sums)

    def _simulate(self, images: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        sensor, like = self.marginal.sensor, self.marginal.like
        clean = self.marginal.chunked(sensor.forward, images.to(like))
        return clean + sensor.noise(len(images), generator, like), like.new_zeros(())
