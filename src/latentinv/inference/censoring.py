"""One pixel of the censored model x = clip(u, 0, 1), under a Gaussian factor on (u, x).

All tensors are float64 and end in the pixel axis.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.special import log_ndtr, ndtr, ndtri

_FAR = 1e6
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Cavity(NamedTuple):
    """What all else says of a pixel: exp(-(uu u² + 2 ux u x + xx x²) / 2 + u_ u + x_ x)."""

    uu: Tensor
    ux: Tensor
    xx: Tensor
    u_: Tensor
    x_: Tensor


class Sites(NamedTuple):
    """The Gaussian that stands in for clipping.

    It is N(x; offset + slope u, spread²) exp(-precision u² / 2 + pull u).
    """

    offset: Tensor
    slope: Tensor
    spread: Tensor
    precision: Tensor
    pull: Tensor

    def towards(self, other: "Sites", share: float) -> "Sites":
        return Sites(*(old.lerp(new, share) for old, new in zip(self, other, strict=True)))


class Tilted:
    """The cavity with exact clipping: three truncated normals in u, below, inside and above."""

    def __init__(self, cavity: Cavity) -> None:
        self.cavity = cavity
        uu, ux, xx, u_, x_ = cavity
        precision = _pieces(u_, uu, uu + 2 * ux + xx, uu).clamp_min(1e-6)
        linear = _pieces(u_, u_, u_ + x_, u_ - ux)
        centre, scale = linear / precision, precision.rsqrt()
        low = (_pieces(u_, -_FAR, 0.0, 1.0) - centre) / scale
        high = (_pieces(u_, 0.0, 1.0, _FAR) - centre) / scale
        # Mirror intervals on the right, since the normal's CDF is accurate only on the left.
        mirror = low + high > 0
        low, high = torch.where(mirror, -high, low), torch.where(mirror, -low, high)
        scale = torch.where(mirror, -scale, scale)
        below = log_ndtr(high)
        log_mass = below + (log_ndtr(low) - below).expm1().neg().clamp_min(1e-300).log()
        height = _pieces(u_, 0.0, 0.0, x_ - xx / 2) + linear * centre / 2
        self.weight = (height + scale.abs().log() + log_mass).softmax(0)
        at_low, at_high = ((-t * t / 2 - _LOG_ROOT_TWO_PI - log_mass).exp() for t in (low, high))
        shift = at_low - at_high
        variance = 1 + low * at_low - high * at_high - shift.square()
        # Far in a tail those terms cancel, and the limit is an exponential distribution.
        far = high < -200
        self.means = centre + scale * torch.where(far, high + 1 / high, shift)
        self.variances = scale.square() * torch.where(far, high**-2, variance).clamp(1e-16, 1)
        self._inside = centre[1], scale[1], low[1], high[1]
        self.x_means = _pieces(u_, 0.0, self.means[1].clamp(0, 1), 1.0)
        self.mean = (self.weight * self.x_means).sum(0)
        between = (self.weight * (self.x_means - self.mean).square()).sum(0)
        self.variance = self.weight[1] * self.variances[1] + between

    def sites(self, floor: float) -> Sites:
        """The sites that give the cavity these moments, with `spread` at least about `floor`.

        Where that would need a negative precision, the variance is capped and the mean kept.
        """
        uu, ux, xx, u_, x_ = self.cavity
        u_mean = (self.weight * self.means).sum(0)
        gaps = self.means - u_mean
        u_variance = (self.weight * (self.variances + gaps.square())).sum(0)
        between = (self.weight * gaps * (self.x_means - self.mean)).sum(0)
        covariance = self.weight[1] * self.variances[1] + between
        regression = covariance / u_variance
        scatter = (self.variance - covariance * regression).clamp_min(0) + floor**2
        tightness = torch.maximum(1 / scatter, 1.3 * xx)
        own = tightness - xx
        slope = (regression * tightness + ux) / own
        # 1/Var(u) + regression² tightness - uu - slope² own, with the large terms cancelled.
        coupling = (regression * tightness * (regression * xx + 2 * ux) + ux.square()) / own
        precision = (1 / u_variance - uu - coupling).clamp_min(0)
        x_force = ux * u_mean + xx * self.mean - x_
        u_force = uu * u_mean + ux * self.mean - u_
        offset = self.mean - slope * u_mean + x_force / own
        pull = precision * u_mean + u_force + slope * x_force
        return Sites(offset, slope, own.rsqrt(), precision, pull)

    def quantile(self, level: Tensor) -> Tensor:
        """The values of x at `level`, which broadcasts against the cavity."""
        centre, scale, low, high = self._inside
        share = ((level - self.weight[0]) / self.weight[1]).nan_to_num(0).clamp(0, 1)
        share = torch.where(scale < 0, 1 - share, share)
        white = ndtri(torch.lerp(ndtr(low), ndtr(high), share))
        # Past the CDF's accuracy the piece is a steep exponential.
        white = torch.where(high < -5, high + share.log() / high.abs(), white)
        inside = (centre + scale * white).clamp(0, 1)
        return inside.masked_fill(level <= self.weight[0], 0).masked_fill(
            1 - level < self.weight[2], 1
        )


def _pieces(like: Tensor, *parts: Tensor | float) -> Tensor:
    return torch.stack([torch.as_tensor(part).to(like).expand_as(like) for part in parts])
