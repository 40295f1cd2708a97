"""Values so far from all others that they must not set a scale, as a stuck pixel's would.

Images are (image, channel, height, width) throughout, or volumes with a depth too.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

# Both distances are in widths of the range that the other values span. A pixel that is always far
# out is modelled by its own level, which loses nothing, so it need not be as far.
STUCK_DISTANCE = 2.0
SPORADIC_DISTANCE = 4.0
# Fewer images do not tell a stuck pixel from a small bright object.
FEWEST_IMAGES = 4
# A saturated or "no data" value that is more common than this is part of the pictures.
FILL_SHARE = 0.02


@dataclass(frozen=True)
class Outliers:
    """The `stuck` pixels (*shape), their `levels` (*shape), and the range of ordinary values.

    A stuck pixel is far out in most images. A sporadic outlier, such as a cosmic ray, lies far
    beyond `low` or `high` in some. Bright points that most images have, in changing places and
    strengths, are neither: stars and spectral lines are content.
    """

    stuck: Tensor
    levels: Tensor
    low: float
    high: float

    @classmethod
    def of(cls, images: Tensor) -> "Outliers":
        """Those of a sample of images."""
        levels = images.median(0).values
        stuck = torch.zeros_like(levels, dtype=torch.bool)
        if len(images) >= FEWEST_IMAGES:
            deviations = images - levels
            least, most = deviations.flatten(1).aminmax(dim=1)
            pattern = _quantile(levels, 0.9) - _quantile(levels, 0.1)
            width = max(float((most - least).median()), pattern) or torch.inf
            stuck = (levels - levels.median()).abs() > STUCK_DISTANCE * width
            if stuck.any():
                # A bright object that is always in one place varies more than its background.
                variation = deviations.abs().median(0).values
                stuck &= variation <= 2 * _quantile(variation[~stuck], 0.9)
        values = images[:, ~stuck] if stuck.any() else images.flatten(1)
        return cls(stuck, levels, -_usual_peak(-values), _usual_peak(values))

    def stuck_levels(self) -> Tensor | None:
        """The levels (*shape) of the stuck pixels with NaN at all others, if any is stuck."""
        return self.levels.where(self.stuck, torch.nan) if self.stuck.any() else None

    def sporadic(self, images: Tensor) -> Tensor:
        """Where the images have sporadic outliers."""
        width = self.high - self.low or torch.inf
        beyond = (images - images.clamp(self.low, self.high)).abs()
        if self.stuck.any():
            beyond = beyond.where(~self.stuck, (images - self.levels).abs())
        # In an image that has one, lesser extremes are its halo or belong to the same fault.
        struck = beyond.amax(tuple(range(1, beyond.ndim)), keepdim=True) > SPORADIC_DISTANCE * width
        return struck & (beyond > width)

    def without_sporadic(self, images: Tensor) -> Tensor:
        """The images with their sporadic outliers filled in from the pixels around them."""
        holes = self.sporadic(images)
        return self._filled(images, holes).where(~(holes & self.stuck), self.levels.to(images))

    def removed(self, images: Tensor) -> Tensor:
        """The images with their stuck pixels filled in too."""
        return self._filled(images, self.sporadic(images) | self.stuck)

    def _filled(self, images: Tensor, holes: Tensor) -> Tensor:
        if not holes.any():
            return images
        known = ~(holes | self.stuck)
        total, count = (
            nn.functional.avg_pool2d(
                nn.functional.pad(part.flatten(1, -3), (1, 1, 1, 1)), 3, 1
            ).view_as(images)
            for part in (images.where(known, 0), known.to(images.dtype))
        )
        usual = self.levels.to(images).masked_fill(self.stuck, (self.low + self.high) / 2)
        return torch.where(holes, (total / count).where(count > 0, usual), images)


def _quantile(values: Tensor, share: float) -> float:
    return float(values.flatten().kthvalue(1 + round(share * (values.numel() - 1))).values)


def _usual_peak(values: Tensor) -> float:
    """What nine in ten rows of `values` (image, pixel) stay below, apart from a fill value."""
    least, most = values.aminmax()
    filled = values == most
    if filled.sum() <= FILL_SHARE * values.numel():
        others = values.masked_fill(filled, least)
        if 0 < SPORADIC_DISTANCE * (others.max() - least) < most - others.max():
            values = others
    return _quantile(values.amax(1), 0.9)


def without_outliers(images: Tensor) -> Tensor:
    """The images with all their outliers filled in from the pixels around them."""
    return Outliers.of(images).removed(images)
