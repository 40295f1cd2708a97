"""The value range: one pixel of the model x = saturate(u), under a Gaussian factor on (u, x).

Every prior and algebra takes its clipped moments from here. `Cavity`, `Sites` and `Tilted` are the
terms of expectation propagation (Minka, 2001). Their tensors are float64 and end in the pixel axis.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.special import log_ndtr, ndtr, ndtri

from latentinv.priors.saturation import Saturation
from latentinv.system.memory import in_chunks

# The share of clipping's pull on the mean that `clipped_with_mean` leaves. With none, a pixel whose
# Gaussian mean is past a bound would be certain to lie at it.
CLIPPING_PULL = 0.2
# Beyond so many standard deviations from both bounds, clipping changes no float32.
UNCLIPPED = 6.0
# This stands for infinity, in widths of the range.
_FAR = 1e6
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Cavity(NamedTuple):
    """What all else says of a pixel: exp(-(uu u² + 2 ux u x + xx x²) / 2 + u_ u + x_ x)."""

    uu: Tensor
    ux: Tensor
    xx: Tensor
    u_: Tensor
    x_: Tensor

    @classmethod
    def gaussian(cls, mean: Tensor, variance: Tensor) -> "Cavity":
        """u ~ N(`mean`, `variance`), and nothing is known of x."""
        ux, xx, x_ = (torch.zeros_like(like) for like in (variance, variance, mean))
        return cls(1 / variance, ux, xx, mean / variance, x_)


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
    """The cavity with exact saturation: three truncated normals in u, below, inside and above.

    `mean` and `variance` are those of x. Other attributes have the piece as their first axis.
    """

    def __init__(self, cavity: Cavity, saturation: Saturation) -> None:
        self.cavity = cavity
        uu, ux, xx, u_, x_ = cavity
        edge, level, spread = (part.tolist() for part in saturation)
        # On each piece, u lies in (start, stop) and x = base + slope u + N(0, jitter).
        base, slope, jitter, start, stop = u_.new_tensor(
            [
                [level[0], 0, level[1]],
                [0, 1, 0],
                [spread[0] ** 2, 0, spread[1] ** 2],
                [-_FAR, *edge],
                [*edge, _FAR],
            ]
        ).view(5, 3, *[1] * u_.ndim)
        # In the cavity, the jitter j has the factor exp(-xx j² / 2 + (force - coupling u) j). So
        # given u, it is N(jitter_variance (force - coupling u), jitter_variance).
        coupling, force = ux + slope * xx, x_ - xx * base
        jitter_variance = jitter / (1 + xx * jitter)
        self.rise = slope - jitter_variance * coupling
        """How fast the mean of x rises with u."""
        # Integrating the jitter out leaves exp(-precision u² / 2 + linear u + height).
        precision = uu + slope * (ux + coupling) - jitter_variance * coupling.square()
        precision, linear = precision.clamp_min(1e-6), u_ - ux * base + self.rise * force
        height = (base + jitter_variance * force / 2) * force
        height = height + (xx * base**2 - (xx * jitter).log1p()) / 2
        centre, scale = linear / precision, precision.rsqrt()
        height = height + linear * centre / 2 + scale.log()
        low, high = (start - centre) / scale, (stop - centre) / scale
        # Mirror intervals on the right, since the normal's CDF is accurate only on the left.
        mirror = low + high > 0
        low, high = torch.where(mirror, -high, low), torch.where(mirror, -low, high)
        scale = torch.where(mirror, -scale, scale)
        log_mass = log_ndtr(high)
        log_mass[1] += (log_ndtr(low[1]) - log_mass[1]).expm1().neg().clamp_min(1e-300).log()
        self.weight = (height + log_mass).clamp_min(-1e300).softmax(0)
        at_low, at_high = (
            (-t * t / 2 - _LOG_ROOT_TWO_PI - log_mass).clamp_min(-300).exp() for t in (low, high)
        )
        shift = at_low - at_high
        variance = 1 + low * at_low - high * at_high - shift.square()
        # Far in a tail those terms cancel, and the limit is an exponential distribution.
        far = high < -200
        self.means = centre + scale * torch.where(far, high + 1 / high, shift)
        self.variances = torch.where(far, high**-2, variance).clamp(1e-16, 1) / precision
        self.x_means = base + jitter_variance * force + self.rise * self.means
        self.x_variances = jitter_variance + self.rise.square() * self.variances
        self.mean = (self.weight * self.x_means).sum(0)
        self.variance = (self.weight * (self.x_variances + (self.x_means - self.mean) ** 2)).sum(0)
        self._inside = centre[1], scale[1], low[1], high[1], edge

    def sites(self, floor: float) -> Sites:
        """The sites that give the cavity these moments, with `spread` at least about `floor`.

        Where that would need a negative precision, u's variance is capped. The spread then makes
        up for it, so that x keeps its variance.
        """
        uu, ux, xx, u_, x_ = self.cavity
        u_mean = (self.weight * self.means).sum(0)
        gaps = self.means - u_mean
        u_variance = (self.weight * (self.variances + gaps.square())).sum(0)
        parts = self.rise * self.variances + gaps * (self.x_means - self.mean)
        covariance = (self.weight * parts).sum(0)
        regression = covariance / u_variance
        for _ in range(3):
            scatter = (self.variance - regression.square() * u_variance).clamp_min(0) + floor**2
            tightness = torch.maximum(1 / scatter, 1.3 * xx)
            own = tightness - xx
            # u's precision under the site without its own `precision`, large terms cancelled.
            least = uu + (regression * tightness * (regression * xx + 2 * ux) + ux.square()) / own
            precision = (1 / u_variance - least).clamp_min(0)
            u_variance = 1 / (least + precision)
        slope = (regression * tightness + ux) / own
        x_force = ux * u_mean + xx * self.mean - x_
        u_force = uu * u_mean + ux * self.mean - u_
        offset = self.mean - slope * u_mean + x_force / own
        pull = precision * u_mean + u_force + slope * x_force
        return Sites(offset, slope, own.rsqrt(), precision, pull)

    def widened_sites(self, floor: float) -> Sites:
        """The sites that match the moments all but exactly, with `floor` added to their spread."""
        exact = self.sites(floor / 100)
        return exact._replace(spread=(exact.spread.square() + floor**2).sqrt())

    def quantile(self, level: Tensor) -> Tensor:
        """The values of x at `level`, which broadcasts against the cavity."""
        centre, scale, low, high, edge = self._inside
        below, above = level <= self.weight[0], 1 - level < self.weight[2]

        def pick(first: Tensor | float, second: Tensor, third: Tensor) -> Tensor:
            return torch.where(below, first, torch.where(above, third, second))

        passed = pick(0.0, self.weight[0], 1 - self.weight[2])
        share = ((level - passed) / pick(*self.weight)).nan_to_num(0.5).clamp(1e-12, 1 - 1e-12)
        turned = torch.where(scale < 0, 1 - share, share)
        white = ndtri(pick(share, torch.lerp(ndtr(low), ndtr(high), turned), share))
        # Past the CDF's accuracy the inner piece is a steep exponential.
        inner = centre + scale * torch.where(high < -5, high - turned.log() / high, white)
        outer = self.x_means[::2], self.x_variances[::2].sqrt()
        first, third = (mean + spread * white for mean, spread in zip(*outer, strict=True))
        return pick(first, inner.clamp(*edge), third).clamp(0, 1)


def clipped_moments(
    mean: Tensor, variance: Tensor, low: float, high: float
) -> tuple[Tensor, Tensor]:
    """Those of independent Gaussians (pixel,), after they are clipped to [`low`, `high`]."""
    width, plain = high - low, Saturation(*torch.tensor([[0.0, 1.0], [0.0, 1.0], [0.0, 0.0]]))

    def near_a_bound(pairs: Tensor) -> Tensor:
        centre, spread = (pairs[:, 0].double() - low) / width, pairs[:, 1].double() / width**2
        found = Tilted(Cavity.gaussian(centre, spread.clamp_min(1e-24)), plain)
        return torch.stack([low + width * found.mean, width**2 * found.variance], 1).to(pairs)

    both = torch.stack([mean, variance], 1)
    near = (mean - low).minimum(high - mean) < UNCLIPPED * variance.sqrt()
    both[near] = in_chunks(near_a_bound, both[near], 64)
    return both[:, 0], both[:, 1]


def clipped_with_mean(draws: Tensor, saturation: Saturation) -> Tensor:
    """Gaussian `draws` (draw, pixel) within the range, with nearly the mean that they had.

    The Gaussian has the moments of a residual that is saturated already, so clipping it as it is
    would pull pixels away from a bound twice. Newton's method shifts each pixel to undo that.
    """
    _, level, spread = saturation
    low, high = level[0] - 3 * spread[0], level[1] + 3 * spread[1]
    wanted = draws.mean(0).clamp(low, high).lerp(draws.clamp(low, high).mean(0), CLIPPING_PULL)
    for _ in range(4):
        clipped = draws.clamp(low, high)
        inside = (clipped == draws).sum(0).clamp_min(1) / len(draws)
        draws = draws + (wanted - clipped.mean(0)) / inside
    return draws.clamp(low, high)
