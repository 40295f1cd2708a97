"""A prior and measurements, made ready on a device."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from latentinv.dense import Decoder
from latentinv.errors import InputError
from latentinv.inference.censored import CensoredConditional
from latentinv.inference.conditional import GaussianConditional, Marginalised
from latentinv.inference.localise import Locality
from latentinv.inference.measurement import Measurements, Whitened
from latentinv.priors.prior import Prior
from latentinv.tensors import normal, stream


@dataclass(frozen=True)
class Group:
    """Observations, at `index`, that share their noise and so their global `system`."""

    index: Tensor
    problem: Whitened
    system: Marginalised


class Model:
    """Latents are standard here, and images are flat and in the prior's internal unit."""

    def __init__(self, prior: Prior, measurements: Measurements, device: torch.device) -> None:
        self.prior, self.measurements, self.device = prior, measurements, device
        self.decode = Decoder(prior.unit_decoder(), device)
        self.field = self.decode if prior.local is None else Decoder(prior.unit_field(), device)
        """What the final conditional sees: with the local residual, the unclipped decoder."""
        self.local = None if prior.local is None else copy.deepcopy(prior.local).to(device)
        like = torch.empty(0, dtype=torch.float32, device=device)
        z = normal(like, stream(0, "reach", device=device), 64, prior.latent_dim)
        decoded, pixels = self.decode.module(z), measurements.matrix.shape[1]
        squeezed = [
            [side for side in shape if side > 1] for shape in (decoded.shape[1:], prior.shape)
        ]
        if decoded.shape[1:] != (pixels,) and squeezed[0] != squeezed[1]:
            raise InputError(
                f"the decoder gives images of shape {tuple(decoded.shape[1:])}, "
                f"and the prior declares {prior.shape}"
            )
        fields = self.field(z).nan_to_num(0, 0, 0)
        self.reach = float(fields.var(0).sum().sqrt())
        """How far decoded images lie from their mean, as a Euclidean distance."""

    def images(self, flat: Tensor) -> Tensor:
        """(..., pixel) to (..., *shape), in the user's unit and range."""
        return self.prior.clip(self.prior.units(flat)).unflatten(-1, self.prior.shape)

    def groups(self) -> Iterator[Group]:
        residual = self.prior.unit_residual()
        covariance = None if residual is None else residual.to(self.device)
        for index, problem in self.measurements.whitened(self.prior.units, self.device):
            yield Group(index, problem, Marginalised(problem.matrix, covariance))

    def conditional(
        self, group: Group, row: int, locality: Locality | None
    ) -> GaussianConditional | CensoredConditional:
        """The final p(x | z, y) of the group's observation number `row`."""
        y = group.problem.data[row]
        if self.local is None or locality is None:
            return GaussianConditional(group.system, y)
        return locality.conditional(self.local, group.problem.matrix, y)
