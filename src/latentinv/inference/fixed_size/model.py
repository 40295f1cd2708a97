"""A prior, made ready on a device."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from latentinv.arrays.tensors import follows_gradient, normal, stream
from latentinv.decoding import Decoder
from latentinv.errors import InputError
from latentinv.inference.fit.reference import Reference, reference_images
from latentinv.inference.fixed_size.conditional import GaussianConditional, Marginalised
from latentinv.inference.fixed_size.dense.censored import CensoredConditional
from latentinv.inference.fixed_size.dense.features import Features
from latentinv.inference.fixed_size.dense.local_residual import Locality
from latentinv.linalg.covariance import Explicit, Modulated
from latentinv.priors.prior import Prior
from latentinv.problem.matrices import Measurements, Whitened


@dataclass(frozen=True)
class Group:
    """Observations that share their noise and so their global `system`."""

    problem: Whitened
    system: Marginalised


class Model:
    """Latents are standard here, and images are flat and in the prior's internal unit."""

    def __init__(self, prior: Prior, device: torch.device) -> None:
        self.prior, self.device, self.pixels = prior, device, math.prod(prior.shape)
        like = torch.empty(0, dtype=torch.float32, device=device)
        z = normal(like, stream(0, "reach", device=device), 64, prior.latent_dim)
        self.decode = Decoder(prior.unit_decoder(), device, z)
        self.field = self.decode if prior.local is None else Decoder(prior.unit_field(), device, z)
        """What the final conditional sees: with the local residual, the unclipped decoder."""
        self.local = None if prior.local is None else copy.deepcopy(prior.local).to(device)
        decoded, pixels = self.decode.module(z[:2].to(self.decode.place)), self.pixels
        squeezed = [
            [side for side in shape if side > 1] for shape in (decoded.shape[1:], prior.shape)
        ]
        if decoded.shape[1:] != (pixels,) and squeezed[0] != squeezed[1]:
            raise InputError(
                f"the decoder gives images of shape {tuple(decoded.shape[1:])}, "
                f"and the prior declares {prior.shape}"
            )
        self._probes = z

    @property
    def censored(self) -> bool:
        """Whether the value range is part of the residual's model, and not applied afterwards."""
        return self.local is not None and self.local.bounded

    @cached_property
    def decoded_features(self) -> Features:
        return Features(self.decode, self._probes)

    @cached_property
    def field_features(self) -> Features:
        return Features(self.field, self._probes)

    @cached_property
    def reference(self) -> Reference:
        return reference_images(self.prior)

    @cached_property
    def differentiable(self) -> bool:
        return follows_gradient(self.decode, self._probes[:1])

    def images(self, flat: Tensor) -> Tensor:
        """(..., pixel) to (..., *shape), in the user's unit and range."""
        return self.prior.clip(self.prior.units(flat)).unflatten(-1, self.prior.shape)

    @cached_property
    def residual(self) -> Explicit | Modulated | None:
        """The covariance of the global residual."""
        residual, scale = self.prior.residual, self.prior.units.scale
        if isinstance(residual, Tensor):
            return Explicit(residual.to(self.device, torch.float64) / scale**2)
        return residual and residual.scaled(1 / scale, self.device)

    @cached_property
    def covariance(self) -> Tensor | None:
        """That of the global residual as a matrix, for images small enough to have one."""
        assert not isinstance(self.residual, Modulated)
        return None if self.residual is None else self.residual.matrix

    def group(self, measurements: Measurements, index: Tensor) -> Group:
        """The observations at `index`, which are alike."""
        problem = measurements.whitened(index, self.prior.units, self.device)
        return Group(problem, Marginalised(problem.matrix, self.covariance))

    def each(self, measurements: Measurements) -> Iterator[tuple[int, Group, int]]:
        """Every observation's index, with its group and its row there."""
        for index in measurements.groups:
            group = self.group(measurements, index)
            for row, number in enumerate(index.tolist()):
                yield number, group, row

    def conditional(
        self, group: Group, row: int, locality: Locality | None
    ) -> GaussianConditional | CensoredConditional:
        """The final p(x | z, y) of the group's observation number `row`."""
        y = group.problem.data[row]
        if self.local is None or locality is None:
            return GaussianConditional(group.system, y)
        return locality.conditional(self.local, group.problem.matrix, y)
