"""One observation's local residual, as a Gaussian around the decoded image."""

import torch
from torch import Tensor

from latentinv.inference.clipping import Cavity, Tilted
from latentinv.inference.fixed_size.model import Model
from latentinv.linalg.covariance import Modulated
from latentinv.system.memory import chunk_size


def matched_residual(model: Model, z: Tensor) -> tuple[Tensor, Modulated]:
    """The mean (pixel,) and covariance of x - decode(z), averaged over latents (draw, latent).

    Saturation passes on a share of the Gaussian residual, which is the chance that a pixel is
    inside the range. What else it adds to a pixel's variance counts as independent.
    """
    local = model.local
    assert local is not None
    sums = z.new_zeros(2 + local.components, model.pixels)
    for part in z.split(chunk_size(8 * model.pixels, z.device)):
        field = model.field(part)
        offset, scales = local(field)
        mean, variances, extra = field + offset, (local.widening * scales).square(), 0 * offset
        if local.bounded:
            unclipped = Cavity.gaussian(mean.double(), variances.sum(1).double())
            tilted = Tilted(unclipped, local.saturation)
            mean, variances = tilted.mean, variances * tilted.weight[1, :, None].square()
            extra = (tilted.variance - variances.sum(1)).clamp_min(0)
        gap = mean - model.decode(part)
        sums += torch.cat([gap[:, None], (gap.square() + extra)[:, None], variances], 1).sum(0)
    offset, second, white, *variances_each = sums / len(z)
    scales = torch.stack(variances_each).sqrt()
    return offset, local.modulated(white, scales, (second - offset.square()).clamp_min(0))
