"""A Gaussian for each mode of a posterior."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from latentinv.arrays.batch import Batch
from latentinv.arrays.tensors import normal
from latentinv.samplers.descent import root


@dataclass(frozen=True)
class Mixture(Batch):
    """Gaussians (observation, mode, ...). Those that only pad the batch come last, weightless.

    `scale` is a lower triangular root of the covariance. Points are (observation, point, latent).
    """

    weight: Tensor
    mean: Tensor
    scale: Tensor

    @classmethod
    def single(cls, z: Tensor, scale: Tensor) -> "Mixture":
        """One Gaussian, at the mean of `z`."""
        return cls(z.new_ones(len(z), 1), z.mean(1, keepdim=True), scale[:, None])

    def subset(self, index: Tensor) -> "Mixture":
        used = (self.weight[index] > 0).any(0)
        return Mixture(*(part[index][:, used] for part in vars(self).values()))

    def whitened(self, z: Tensor) -> Tensor:
        """`z` in each mode's standard coordinates, (observation, mode, point, latent)."""
        offsets = z[:, None] - self.mean[:, :, None]
        return torch.linalg.solve_triangular(self.scale.mT, offsets, upper=True, left=False)

    def log_joint(self, z: Tensor) -> Tensor:
        """log p(mode, z) as (observation, mode, point)."""
        return self.log_joint_of(self.whitened(z))

    def log_joint_of(self, white: Tensor) -> Tensor:
        """The same, for points that are `whitened` already."""
        volume = (self.scale.diagonal(dim1=2, dim2=3) * math.sqrt(2 * math.pi)).log().sum(-1)
        return (self.weight.log() - volume)[..., None] - white.square().sum(-1) / 2

    def log_density(self, z: Tensor) -> Tensor:
        return self.log_joint(z).logsumexp(1)

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        mode = torch.multinomial(self.weight, count, replacement=True, generator=generator)
        white = normal(self.mean, generator, len(mode), 1, count, self.mean.shape[-1])
        every = self.mean[:, :, None] + white @ self.scale.mT
        return every.gather(1, mode[:, None, :, None].expand_as(white))[:, 0]

    def refit(self, z: Tensor, trust: float) -> "Mixture":
        """Fit each mode to its share of `z`.

        The present Gaussian counts as `trust` points, which steadies a mode that has few.
        """
        share = self.log_joint(z).softmax(1).nan_to_num(0).double()
        count = share.sum(-1, keepdim=True)
        mean = (share @ z.double() + self.mean) / (count + 1)
        offsets = z[:, None] - mean[:, :, None]
        present = self.scale.double() @ self.scale.double().mT
        scatter = (offsets * share[..., None]).mT @ offsets + trust * present
        scale = root(scatter / (count + trust)[..., None])
        return Mixture(self.weighted(count[..., 0] + 1), mean.float(), scale)

    def weighted(self, amounts: Tensor) -> Tensor:
        """Weights in proportion to `amounts` (observation, mode), for the modes that are real."""
        amounts = amounts * (self.weight > 0)
        return (amounts / amounts.sum(1, keepdim=True)).float()

    def within(self) -> Tensor:
        """The covariance inside a mode, averaged over modes: (observation, latent, latent)."""
        scale = self.scale.double()
        return (self.weight[..., None, None] * (scale @ scale.mT)).sum(1)
