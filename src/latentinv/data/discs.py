"""Generated discs with holes, like those of the Helsinki Tomography Challenge 2022.

Lengths are in half widths of the image.
"""

import math

import torch
from torch import Tensor, nn

from latentinv.data.generated import Generated

HOLES = 18
CANDIDATES = 4
# A disc of 70 mm, in a view of 75.9 mm.
RADIUS = 0.92
WARP = 7


def _between(low: float, high: float, share: Tensor) -> Tensor:
    return low + (high - low) * share


class Discs(Generated):
    """A disc, a little off centre, with up to 18 holes: round, lobed, angular, or cells that
    leave only walls between them. A pixel's value is the share of it that is solid."""

    name = "discs"
    lots = (HOLES + 2 * WARP + 1, 2 * CANDIDATES + 12)

    def __init__(self, size: int = 128, count: int | None = 6000) -> None:
        super().__init__(size, count)

    def draw(self, lots: Tensor) -> Tensor:
        holes, noise, style = lots.split([HOLES, 2 * WARP, 1], 1)
        x, y, radius, many, kind, large, odd, bent, wall, rim, soft, *_ = style[..., None].unbind(2)
        grid = (torch.arange(self.size) + 0.5) * 2 / self.size - 1
        places = torch.stack(torch.meshgrid(grid, grid, indexing="ij"), -1).view(1, -1, 2)
        places = places - _between(-0.05, 0.05, torch.cat([y, x], 2))
        inside = RADIUS + _between(-0.012, 0.012, radius) - places.norm(dim=2)[:, None]

        warp = noise[..., :WARP].unflatten(1, (2, WARP)) - 0.5
        warp = nn.functional.interpolate(warp, (self.size, self.size), mode="bicubic")
        places = places + 0.25 * bent**2 * warp.flatten(2).mT
        count = ((HOLES + 0.6) * many**1.3 + 0.95).floor().clamp_max(HOLES)
        count = count.where(kind > 0.3, (count * 0.7 + 2).floor())
        seeds = _scattered(holes[..., : 2 * CANDIDATES].unflatten(2, (-1, 2)))
        seeds = seeds[:, : max(int(count.max()), 1)]
        absent = 1e3 * (torch.arange(seeds.shape[1])[:, None] >= count)
        # Squared distances, less a term that all seeds share: (image, seed, pixel).
        far = torch.baddbmm(seeds.square().sum(2, True) + absent, seeds, places.mT, alpha=-2)
        least, owner = far.min(1, keepdim=True)

        def own(values: Tensor) -> Tensor:
            """From (image, seed, entry), each pixel's own seed's: (image, entry, pixel)."""
            return values.mT.gather(2, owner.expand(-1, values.shape[2], -1))

        apart = 2 * torch.cdist(seeds, seeds).clamp_min(1e-3)
        borders = ((far - least) / own(apart)).scatter_(1, owner, 9) - _between(0.017, 0.06, wall)
        size = (1.5 / count.clamp_min(1).sqrt() * _between(0.25, 0.55, large)).clamp_max(0.4)
        shape = _outline(places.mT - own(seeds), own(holes[..., 2 * CANDIDATES :]), size, odd)
        limits = [borders, inside - _between(0.05, 0.16, rim), shape + 9 * (kind < 0.3)]
        # A soft minimum rounds the corners.
        rounding = _between(0.004, 0.03, soft)
        hole = -rounding * (torch.cat(limits, 1) / -rounding).clamp_min(-50).logsumexp(1, True)
        depth = inside.minimum((-hole).where(count > 0, 1))
        return (0.5 + depth * self.size / 2).clamp(0, 1).unflatten(2, (self.size, self.size))


def _scattered(lots: Tensor) -> Tensor:
    """Seeds (image, hole, 2): of each hole's candidates, the one farthest from those before."""
    reach, turn = 0.72 * lots[..., 0].sqrt(), 2 * math.pi * lots[..., 1]
    candidates = torch.stack([reach * turn.cos(), reach * turn.sin()], -1)
    seeds = candidates[:, 0, :1]
    for some in candidates[:, 1:].unbind(1):
        best = torch.cdist(some, seeds).amin(2, True).argmax(1, True)
        seeds = torch.cat([seeds, some.take_along_dim(best, 1)], 1)
    return seeds


def _outline(offset: Tensor, lots: Tensor, size: Tensor, odd: Tensor) -> Tensor:
    """Roughly how far inside its hole each pixel is, given its `offset` (image, 2, pixel)."""
    scale, turn, long, angular, corners, lobes, deep, phase, ripple, shift, *_ = lots.split(1, 1)
    cos, sin = (2 * math.pi * turn).cos(), (2 * math.pi * turn).sin()
    stretch = (1.1 * odd.sqrt() * long**2).exp()
    down, right = offset.split(1, 1)
    along, across = (cos * right + sin * down) / stretch, (cos * down - sin * right) * stretch
    angle, sector = across.atan2(along), 2 * math.pi / (3 + (4 * corners).floor())
    polygon = 0.85 / (angle % sector - sector / 2).cos()
    waves = 0.55 * deep * ((2 + (4 * lobes).floor()) * angle + 7 * phase).cos()
    waves = waves + 0.15 * ripple * (5 * angle + 7 * shift).cos()
    reach = polygon.where(angular < 0.25, 1 + odd * waves) * size * _between(0.55, 1.35, scale)
    return reach - along.hypot(across)
