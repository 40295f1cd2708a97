"""The posterior of the latent and the residual together, under the exact likelihood.

The residual is r = L ρ with ρ standard normal. A Gaussian stand-in for the likelihood gives ρ the
posterior N(G f + g, diag(shrink)²) around a decoded image f, and the chains move
w = (ρ - G f - g) / shrink. That is only a change of variables, so draws are exact however poor the
stand-in is. The better it is, the closer w is to standard normal and the faster they mix.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from latentinv.arrays.batch import Batch
from latentinv.arrays.tensors import normal
from latentinv.decoding import Decoder
from latentinv.inference.fixed_size.algebra import LatentPosterior, Member
from latentinv.inference.fixed_size.conditional import Conditional, Deterministic
from latentinv.inference.fixed_size.dense.algebra import DenseGroup
from latentinv.inference.fixed_size.dense.censored import CensoredConditional
from latentinv.inference.fixed_size.dense.local_residual import active_covariance
from latentinv.inference.fixed_size.model import Model
from latentinv.inference.results import Locality
from latentinv.linalg.products import square_root
from latentinv.problem.likelihood import Likelihood
from latentinv.problem.matrices import WhitenedMatrix
from latentinv.samplers import Draws
from latentinv.samplers.target import Target, with_gradient


@dataclass(frozen=True)
class ChangeOfVariables(Batch):
    """The change of variables on each observation's `pixels` (observation, 1, point).

    `root` is L and `gain` is G, both transposed. `pixels` that only pad the batch are not `real`,
    and keep their values in `resting` (observation, 1, pixel), as do all others. Products are
    taken from the decoded image `origin`, where ρ has the mean `shift` and the image is `centre`,
    to keep their rounding small. `rounding` is how far a pixel moves in about one step.
    """

    pixels: Tensor
    real: Tensor
    resting: Tensor
    origin: Tensor
    centre: Tensor
    rounding: Tensor
    root: Tensor
    gain: Tensor
    shift: Tensor
    shrink: Tensor


def with_sampled_residual(
    model: Model,
    likelihood: Likelihood,
    members: list[Member[DenseGroup]],
    guide: LatentPosterior,
    pilot: Draws,
    generator: torch.Generator,
) -> LatentPosterior:
    """The exact posterior, whose stand-ins are the `members` and have the posterior `guide`."""
    locality, rows = guide.locality, torch.arange(len(members), device=model.device).split(1)
    size = model.pixels if locality is None else int(locality.active.sum(1).max())
    fields = model.field(pilot.z[:, :, -1]).mean(1)
    changes = [
        _change_of_variables(model, group.whitened, locality and locality.subset(row), own, f, size)
        for (group, _), row, own, f in zip(members, rows, guide.conditionals, fields, strict=True)
    ]
    target = JointTarget(model, likelihood, ChangeOfVariables.concatenated(changes), guide.target)
    clipped = model.local is not None and model.local.bounded
    images: list[Conditional] = [
        Deterministic(target.subset(row).images_of_one, model.pixels, clipped) for row in rows
    ]
    z = pilot.z[:, :, -4:]
    start = torch.cat([z, normal(z, generator, *z.shape[:3], size)], -1)
    return LatentPosterior(target, images, start)


def _change_of_variables(
    model: Model,
    whitened: WhitenedMatrix,
    locality: Locality | None,
    conditional: Conditional,
    field: Tensor,
    size: int,
) -> ChangeOfVariables:
    """A batch of one, padded to `size` pixels. `field` (pixel,) is a typical decoded image."""
    resting = offset = torch.zeros_like(whitened.matrix[0])
    assert model.explicit_residual is not None
    active, covariance = torch.ones_like(offset, dtype=torch.bool), model.explicit_residual.matrix
    if model.local is not None and locality is not None:
        offset, active, resting = locality.offset[0], locality.active[0], locality.resting[0]
        covariance = active_covariance(model.local, locality.scales[0], active)
    if isinstance(conditional, CensoredConditional):
        curvature, slope = conditional.factor()
    else:
        curvature, slope = whitened.matrix.T @ whitened.matrix, whitened.data[0] @ whitened.matrix
    root = square_root(covariance)
    values, vectors = torch.linalg.eigh(root.T @ curvature @ root)
    root, variance = root @ vectors, 1 / (1 + values.clamp_min(0))
    gain = -curvature @ root * variance
    shift = slope @ root * variance + offset[active] @ gain
    origin = field.double()
    shift = shift + origin[active] @ gain
    centre = origin + offset
    centre[active] += root @ shift
    rounding = torch.ones_like(offset)
    rounding[active] = 0.1 * (root.square() @ variance).sqrt()
    rounding = rounding.minimum(0.3 / whitened.matrix.norm(dim=0)).clamp(1e-6, 0.25)
    pixels, spare = (~active).int().argsort(stable=True)[:size], size - len(root)
    origin, centre, rounding = (part[pixels].float() for part in (origin, centre, rounding))
    pad = nn.functional.pad
    return ChangeOfVariables(
        pixels=pixels[None, None],
        real=active[None, None, pixels],
        resting=resting.float()[None, None],
        origin=origin[None, None],
        centre=centre[None, None],
        rounding=rounding[None, None],
        root=pad(root.T.float(), (0, spare, 0, spare))[None],
        gain=pad(gain.float(), (0, spare, 0, spare))[None],
        shift=pad(shift.float(), (0, spare))[None, None],
        shrink=pad(variance.sqrt().float(), (0, spare), value=1)[None, None],
    )


class JointTarget(Target):
    """The coordinates are z, then w. `guide` is the stand-in's posterior of z."""

    cornered = True

    def __init__(
        self, model: Model, likelihood: Likelihood, change: ChangeOfVariables, guide: Target
    ) -> None:
        super().__init__(guide.observations, guide.dim + change.shift.shape[-1], guide.device)
        self.model, self.likelihood, self.change = model, likelihood, change
        self._guide = guide

    @property
    def guide(self) -> Target:
        return self._guide

    @property
    def log_jacobian(self) -> Tensor:
        """That of the map from w to ρ, (observation,)."""
        return self.change.shrink.log().sum((1, 2))

    def images_of_one(self, z: Tensor) -> Tensor:
        """x (draw, pixel) at the coordinates (draw, coordinate) of a single observation."""
        return self.images(z[None])[0][0]

    def subset(self, index: Tensor) -> "JointTarget":
        parts = (
            self.likelihood.subset(index),
            self.change.subset(index),
            self.guide.subset(index),
        )
        return JointTarget(self.model, *parts)

    def images(self, z: Tensor, approximate: bool = False) -> tuple[Tensor, Tensor]:
        """x (observation, chain, pixel) in the internal unit, and ρ."""
        own, local, latent = self.change, self.model.local, self.guide.dim
        decode, gain, root = (
            self._approximate if approximate else (self.model.field, own.gain, own.root)
        )
        pixels = own.pixels.expand(-1, z.shape[1], -1)
        moved = decode(z[..., :latent]).gather(2, pixels) - own.origin
        rho = torch.addcmul(own.shift, own.shrink, z[..., latent:]) + moved.to(gain) @ gain
        x = own.centre + moved + (rho - own.shift).to(root) @ root
        if local is not None and local.bounded:
            x = (_RoundedClip.apply(x, own.rounding) if approximate else x.clamp(0, 1)) * own.real
        return own.resting.expand(-1, z.shape[1], -1).scatter_add(2, pixels, x), rho

    def log_likelihood(self, z: Tensor, approximate: bool = False) -> Tensor:
        x, rho = self.images(z, approximate)
        w = z[..., self.guide.dim :]
        # The sampler gives w a standard normal prior, which that of ρ replaces.
        return self.likelihood(x, approximate) + ((w - rho) * (w + rho)).sum(-1) / 2

    def approximate_gradient(self, z: Tensor) -> Tensor:
        """With the corners of the range rounded, since leapfrog steps stumble over them."""
        return with_gradient(partial(self.log_likelihood, approximate=True), z)[1]

    @cached_property
    def _approximate(self) -> tuple[Decoder, Tensor, Tensor]:
        field, own = self.model.field, self.change
        if field.approximate is None:
            return field, own.gain, own.root
        return field.approximate, own.gain.bfloat16(), own.root.bfloat16()


class _RoundedClip(torch.autograd.Function):
    """Clipping to [0, 1], with a parabola within `width` of each corner."""

    @staticmethod
    def forward(ctx: Any, u: Tensor, width: Tensor) -> Tensor:
        low, high = ((0.5 + (u - end) / (2 * width)).clamp_(0, 1) for end in (0, 1))
        ctx.slope = low - high
        return u.clamp(width, 1 + width).sub_(width).addcmul_(ctx.slope * width, low + high)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * ctx.slope, None
