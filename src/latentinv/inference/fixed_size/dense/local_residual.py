"""Fitting the local residual to one observation, from a pilot posterior."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.special import ndtr

from latentinv.arrays.tensors import spread_index
from latentinv.inference.clipping import Sites
from latentinv.inference.fixed_size.conditional import GaussianConditional, Marginalised, Moments
from latentinv.inference.fixed_size.dense.censored import CensoredConditional
from latentinv.inference.fixed_size.dense.propagation import propagate
from latentinv.priors.local import LocalResidual

NETWORK_DRAWS = 64
# A pixel rests at an end of the range if it is this unlikely to leave it, and its expected
# departure is this small beside the noise.
UNLIKELY = 1e-4
UNNOTICED = 0.01
FAINT = 0.01
# Pixels that are all but known would otherwise count as exact, and lend that certainty to others
# when noise is low. This is a share of the residual's typical size.
SITE_FLOOR = 0.06


@dataclass(frozen=True)
class Locality:
    """One observation's residual: small enough to store, and enough to rebuild its conditional.

    `offset` is (pixel,) and `scales` (component, pixel). With a value range, `active` (pixel,)
    marks the pixels that may lie inside it, `resting` holds the others' values and zero
    elsewhere, and `sites` is (5, pixel). `settled` says whether the sites converged.
    """

    offset: Tensor
    scales: Tensor
    active: Tensor
    resting: Tensor
    sites: Tensor
    settled: Tensor

    def covariance(self, local: LocalResidual) -> Tensor:
        """That of the residual at the active pixels."""
        device = local.turns.device
        return _covariance(local, self.scales.to(device), self.active.to(device))

    def conditional(
        self, local: LocalResidual, matrix: Tensor, y: Tensor
    ) -> GaussianConditional | CensoredConditional:
        """The conditional for the whitened measurement `y` through `matrix`."""
        offset, scales, active, resting, sites = (
            part.to(y.device)
            for part in (self.offset, self.scales, self.active, self.resting, self.sites)
        )
        covariance = self.covariance(local)
        if not local.bounded:
            return GaussianConditional(Marginalised(matrix, covariance), y, offset)
        return CensoredConditional(
            *_of_active(matrix, y, active, resting),
            offset,
            scales.square().sum(0).double(),
            active,
            covariance,
            Sites(*sites[:, active]),
            local.saturation,
        )


def _covariance(local: LocalResidual, scales: Tensor, active: Tensor) -> Tensor:
    return local.covariance(scales[:, active].double(), active.nonzero()[:, 0])


def _of_active(matrix: Tensor, y: Tensor, active: Tensor, resting: Tensor) -> tuple[Tensor, Tensor]:
    """The measurement of the active pixels, without the rows too faint to tell anything of them.

    The rows are orthogonal, and the pixels lie within [0, 1].
    """
    sizes = matrix.norm(dim=1)
    telling = (sizes > FAINT) | (sizes == sizes.max())
    return matrix[telling][:, active], (y - matrix @ resting)[telling]


def localise(
    local: LocalResidual, matrix: Tensor, y: Tensor, z: Tensor, fields: Tensor, pilot: Moments
) -> Locality:
    """Fit the residual around pilot draws `z` (draw, latent), whose fields are (draw, pixel).

    `pilot` holds the pilot's conditional moments for a few of those draws.
    """
    offsets, scales = local(fields[spread_index(len(fields), NETWORK_DRAWS)])
    offset, scales = offsets.mean(0).double(), local.widening * scales.square().mean(0).sqrt()
    active, resting = torch.ones_like(offset, dtype=torch.bool), torch.zeros_like(offset)
    sites, settled = offset.new_zeros(len(Sites._fields), len(offset)), True
    if local.bounded:
        centres, spread = fields.double() + offset, scales.square().sum(0).sqrt().double()
        edge, level, jitter = local.saturation
        above = ndtr((centres - edge[0]) / spread).mean(0)
        below = ndtr((edge[1] - centres) / spread).mean(0)
        end, doubt = (above > below).long(), above.minimum(below)
        active = (doubt > UNLIKELY) | (doubt == doubt.max()) | (jitter[end] > 0)
        active |= doubt * spread * matrix.norm(dim=0) > UNNOTICED
        # The measurement can show a pixel inside the range where the prior expects none.
        seen, margin = pilot.mean.mean(0), 2 * pilot.variance.mean(0).sqrt()
        active |= torch.where(end == 1, seen < level[1] - margin, seen > level[0] + margin)
        resting = level[end].double() * ~active
        centres = centres[:, active]
        mean, covariance = _latent_part(z.double(), centres)
        found, settled = propagate(
            *_of_active(matrix, y, active, resting),
            mean,
            covariance + _covariance(local, scales, active),
            guess=(centres.mean(0), centres.var(0) + spread[active].square()),
            saturation=local.saturation,
            floor=SITE_FLOOR * float(local.level),
        )
        sites[:, active] = torch.stack(found)
    parts = (offset, scales, active, resting, sites, torch.tensor(settled))
    return Locality(*(part.cpu() for part in parts))


def _latent_part(z: Tensor, fields: Tensor) -> tuple[Tensor, Tensor]:
    """The field's mean and covariance under z ~ N(0, I), with the decoder taken as linear.

    The line is fitted to the draws, and what it misses counts as further variance.
    """
    offsets, deviations = z - z.mean(0), fields - fields.mean(0)
    slope = torch.linalg.pinv(offsets, rtol=1e-6) @ deviations
    parts = torch.cat([slope, (deviations - offsets @ slope) / len(z) ** 0.5])
    return fields.mean(0) - z.mean(0) @ slope, parts.T @ parts
