"""Fitting the local residual of a small image to one observation, from the pilot's draws."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.special import ndtr

from latentinv.arrays.tensors import spread_index
from latentinv.inference.clipping import Sites
from latentinv.inference.fixed_size.conditional import Conditional, GaussianConditional
from latentinv.inference.fixed_size.dense.censored import CensoredConditional
from latentinv.inference.fixed_size.dense.propagation import propagate
from latentinv.inference.fixed_size.dense.system import DenseSystem
from latentinv.inference.fixed_size.model import Model
from latentinv.inference.results import Locality
from latentinv.linalg.covariance import Explicit
from latentinv.priors.local import LocalResidual
from latentinv.problem.matrices import WhitenedMatrix

# The network's offset and scales are averaged over so many draws.
NETWORK_DRAWS = 64
# So many show which pixels the measurement puts inside the value range.
SEEING_DRAWS = 32
# A pixel rests at an end of the range if it is this unlikely to leave it, and its expected
# departure is this small beside the noise. The first is well inside the widest interval's tail.
UNLIKELY = 0.001
UNNOTICED = 0.05
# A row is left out if it moves by less than this share of the noise across the whole value range.
FAINT = 0.01
# Pixels that are all but known would otherwise count as exact, and lend that certainty to others
# when noise is low. This is a share of the residual's typical size.
SITE_FLOOR = 0.06


def localise(model: Model, system: DenseSystem, y: Tensor, z: Tensor) -> tuple[Locality, bool]:
    """The residual around the draws `z` (draw, latent) of the pilot, which has this `system`.

    `y` is the data (row,). Returns a batch of one, and whether expectation propagation settled.
    """
    local, matrix, fields = model.local, system.operator.matrix, model.field(z)
    assert local is not None
    offsets, scales = local(fields[spread_index(len(fields), NETWORK_DRAWS)])
    offset, scales = offsets.mean(0).double(), local.widening * scales.square().mean(0).sqrt()
    active, resting = torch.ones_like(offset, dtype=torch.bool), torch.zeros_like(offset)
    sites, settled = offset.new_zeros(len(Sites._fields), len(offset)), True
    if local.bounded:
        centres, spread = fields.double() + offset, scales.square().sum(0).sqrt().double()
        active, resting = _active_pixels(model, system, y, z, centres, spread)
        centres = centres[:, active]
        latent_mean, latent_covariance = _linear_decoder(z.double(), centres)
        found, settled = propagate(
            *_of_active(matrix, y, active, resting),
            latent_mean,
            latent_covariance + active_covariance(local, scales, active),
            guess=(centres.mean(0), centres.var(0) + spread[active].square()),
            saturation=local.saturation,
            floor=SITE_FLOOR * float(local.level),
        )
        sites[:, active] = torch.stack(found)
    return Locality(*(part[None] for part in (offset, scales, active, resting, sites))), settled


def _active_pixels(
    model: Model, system: DenseSystem, y: Tensor, z: Tensor, centres: Tensor, spread: Tensor
) -> tuple[Tensor, Tensor]:
    """Which pixels may lie inside the range, and the values at which the others rest.

    Before clipping, the prior has each pixel at `centres` (draw, pixel), give or take `spread`.
    """
    assert model.local is not None and system.variance is not None
    edge, level, jitter = model.local.saturation
    decoded = model.decode(z[spread_index(len(z), SEEING_DRAWS)]).mean(0)
    rows, misfit = system.likelihood_rows(y, decoded)
    # An image that the decoder fits worse than usual strays further from it.
    spread = spread * misfit.square().mean().sqrt().clamp_min(1)
    above, below = (ndtr(gap / spread).mean(0) for gap in (centres - edge[0], edge[1] - centres))
    high, doubt = above > below, above.minimum(below)
    # A pixel's score statistic gives the most by which the data multiply its odds of leaving.
    scores = misfit @ rows / rows.norm(dim=0).clamp_min(1e-6)
    favour = (torch.where(high, -scores, scores).clamp(0, 30).square() / 2).exp()
    active = (doubt * favour > UNLIKELY) | (doubt == doubt.max()) | (jitter[high.long()] > 0)
    active |= doubt * spread * system.operator.matrix.norm(dim=0) > UNNOTICED
    # The pilot can also put a pixel well inside the range, where the decoder expects none.
    mean, std = system.mean(y, decoded[None])[0], system.variance.sqrt()
    active |= torch.where(high, mean < level[1] - 2 * std, mean > level[0] + 2 * std)
    return active, level[high.long()].double() * ~active


def local_conditional(
    model: Model, whitened: WhitenedMatrix, y: Tensor, locality: Locality
) -> tuple[Conditional, Callable[[], tuple[Tensor, Tensor]]]:
    """p(x | z, y) under the one residual in `locality`, and a function for the likelihood of z.

    That gives M and d, for which the log likelihood of the decoder's field f is -|d - M f|² / 2
    over the active pixels.
    """
    local = model.local
    assert local is not None
    offset, scales, active, resting, sites = (own[0] for own in vars(locality).values())
    covariance = active_covariance(local, scales, active)
    if not local.bounded:
        system = DenseSystem(whitened, Explicit(covariance))
        gaussian = GaussianConditional(system, y, model.field, offset)
        return gaussian, partial(system.likelihood_rows, y, offset)
    censored = CensoredConditional(
        *_of_active(whitened.matrix, y, active, resting),
        model.field,
        offset,
        scales.square().sum(0).double(),
        active,
        covariance,
        Sites(*sites[:, active]),
        local.saturation,
    )
    return censored, censored.likelihood_rows


def active_covariance(local: LocalResidual, scales: Tensor, active: Tensor) -> Tensor:
    """That of the residual with these `scales` (component, pixel), at the `active` pixels."""
    return local.covariance(scales[:, active].double(), active.nonzero()[:, 0])


def _of_active(matrix: Tensor, y: Tensor, active: Tensor, resting: Tensor) -> tuple[Tensor, Tensor]:
    """The measurement of the active pixels, without the rows too faint to tell anything of them.

    The rows are orthogonal, and the pixels lie within [0, 1].
    """
    sizes = matrix.norm(dim=1)
    telling = (sizes > FAINT) | (sizes == sizes.max())
    matrix, y = matrix[telling][:, active], (y - matrix @ resting)[telling]
    if len(matrix) <= matrix.shape[1]:
        return matrix, y
    # A rotation leaves as many rows as there are active pixels.
    both = torch.linalg.qr(torch.cat([matrix, y[:, None]], 1), "r").R[: matrix.shape[1]]
    return both[:, :-1], both[:, -1]


def _linear_decoder(z: Tensor, fields: Tensor) -> tuple[Tensor, Tensor]:
    """The field's mean and covariance under z ~ N(0, I), with the decoder taken as linear.

    The line is fitted to the draws, and what it misses counts as further variance.
    """
    offsets, deviations = z - z.mean(0), fields - fields.mean(0)
    slope = torch.linalg.pinv(offsets, rtol=1e-6) @ deviations
    parts = torch.cat([slope, (deviations - offsets @ slope) / len(z) ** 0.5])
    return fields.mean(0) - z.mean(0) @ slope, parts.T @ parts
