"""A prior that is a plain density on a few parameters."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.special import ndtr

from latentinv.arrays.tensors import Array, as_tensor
from latentinv.errors import InputError
from latentinv.priors.prior import Prior

STRETCH = 3.0


class _IntoBox(nn.Module):
    """A smooth, rising map of each coordinate onto its interval, which may be unbounded."""

    def __init__(self, low: Tensor, high: Tensor) -> None:
        super().__init__()
        self.low, self.high = nn.Buffer(low), nn.Buffer(high)

    def with_slope(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The parameters, and the log of their derivatives."""
        below, above = (end.isfinite().to(z.device) for end in (self.low, self.high))
        low, high = (end.nan_to_num(0, 0, 0).to(z) for end in (self.low, self.high))
        # Exponentials reach parameters of any size within a few units of z.
        far = (STRETCH * z).clamp(-60, 60)
        half = torch.where(below, low + far.exp(), high - (-far).exp())
        free = torch.where(below | above, half, far.sinh())
        free_slope = torch.where(below | above, torch.where(below, far, -far), far.cosh().log())
        width = (high - low).where(below & above, 1)
        inside = low + width * ndtr(z).clamp(1e-7, 1 - 1e-7)
        slope = torch.where(
            below & above, width.log() + _log_normal(z), free_slope + math.log(STRETCH)
        )
        return torch.where(below & above, inside, free), slope

    def forward(self, z: Tensor) -> Tensor:
        return self.with_slope(z)[0]


def _log_normal(z: Tensor) -> Tensor:
    return -(z.square() + math.log(2 * math.pi)) / 2


class DensityPrior(Prior):
    """Parameters x between `low` and `high`, with the density exp(`log_density`), or uniform.

    The bounds are numbers or vectors, and may be infinite if there is a density. It maps
    (batch, parameter) to (batch,), or to a term for each parameter, and must be normalised for
    the evidence to be. Parameters are "images" of the shape (1, 1, parameter).
    """

    def __init__(
        self, low: Array, high: Array, log_density: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        ends = torch.broadcast_tensors(*(as_tensor(end).float().flatten() for end in (low, high)))
        if not (ends[0] < ends[1]).all():
            raise InputError(f"low must be below high, got {low!r} and {high!r}")
        self.log_volume = float((ends[1] - ends[0]).log().sum())
        if log_density is None and math.isinf(self.log_volume):
            raise InputError("a uniform prior needs finite bounds")
        self.box, self.density = _IntoBox(*ends), log_density
        super().__init__(self.box, len(ends[0]), (1, 1, len(ends[0])), residual=None)

    def log_density(self, z: Tensor) -> Tensor:
        """log p(x) at the parameters of latents (..., latent)."""
        if self.density is None:
            return torch.full_like(z[..., 0], -self.log_volume)
        x = self.box(z.nan_to_num(0)).reshape(-1, self.latent_dim)
        return self.density(x.cpu()).to(z.device).reshape(*z.shape[:-1], -1).sum(-1)

    def log_weight(self, z: Tensor) -> Tensor:
        """The log of this prior's density for z over the standard normal's."""
        return self.log_density(z) + (self.box.with_slope(z)[1] - _log_normal(z)).sum(-1)

    def sample(self, count: int, seed: int = 0) -> Tensor:
        if self.density is not None:
            raise InputError("a prior that is given by its density has no direct draws")
        return super().sample(count, seed)
