"""Parallel-beam and fan-beam tomography."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from latentinv.arrays.tensors import Array, image_shape
from latentinv.errors import InputError, require_positive
from latentinv.operators.projection import Projection, Shadows, degrees_of

WIDEST_SHADOW = 2**10


class Tomography(Projection):
    """Line integrals through unit pixels, averaged over unit detectors.

    Returns (batch, channel, angle, detector). `angles` is a count over 180 degrees or a list of
    degrees. The image turns about its geometric centre, in scikit-image's direction. The axis
    lies `centre` detectors from the detector's middle, towards the higher indices.
    """

    def __init__(
        self,
        shape: Sequence[int],
        angles: int | Array = 6,
        detectors: int | None = None,
        centre: float = 0.0,
    ) -> None:
        if detectors is None:
            detectors = math.ceil(math.sqrt(2) * max(image_shape(shape)[1:]))
        super().__init__(shape, degrees_of(angles, 180), detectors, centre)

    def shadows(self, right: Tensor, up: Tensor, cos: Tensor, sin: Tensor) -> Shadows:
        return Shadows(right * cos + up * sin, cos, sin, torch.ones_like(cos))


class FanBeam(Projection):
    """Line integrals from a point source to a flat detector. All lengths are in one unit.

    At the angle t the source is at `source_origin` (sin t, -cos t) from the image's centre, with
    x to the right and y up, and the detectors run along (cos t, sin t). `angles` is a count over
    360 degrees or a list of degrees. By default the source is two image widths from the centre,
    the detector is as far on the other side, a pixel there fills one detector, and the detectors
    see the whole image. The ray through the axis meets the detector at a right angle, `centre`
    detectors from its middle.
    """

    def __init__(
        self,
        shape: Sequence[int],
        angles: int | Array = 8,
        source_origin: float | None = None,
        source_detector: float | None = None,
        detectors: int | None = None,
        pitch: float | None = None,
        pixel_size: float = 1.0,
        centre: float = 0.0,
    ) -> None:
        sides = image_shape(shape)[1:]
        radius = pixel_size * math.hypot(*sides) / 2
        source = 2 * pixel_size * max(sides) if source_origin is None else source_origin
        distance = 2 * source if source_detector is None else source_detector
        require_positive(pixel_size=pixel_size, source_origin=source, source_detector=distance)
        if source <= radius:
            raise InputError(
                f"source_origin is {source:g}, inside the image, whose corners are {radius:g} "
                "from its centre; give pixel_size in the same unit"
            )
        pitch = pixel_size * distance / source if pitch is None else pitch
        require_positive(pitch=pitch)
        nearest = (source - radius) / pixel_size + 0.5
        if (shadow := distance / pitch / nearest) > WIDEST_SHADOW:
            raise InputError(
                f"one pixel's shadow would cover {shadow:.3g} detectors, and at most "
                f"{WIDEST_SHADOW} are supported; give pitch and the distances in pixel_size's unit"
            )
        if detectors is None:
            detectors = math.ceil(2 * distance * math.tan(math.asin(radius / source)) / pitch)
        super().__init__(shape, degrees_of(angles, 360), detectors, centre)
        self.source_origin, self.source_detector = source, distance
        self.pitch, self.pixel_size = pitch, pixel_size

    def depth(self, right: Tensor, up: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """How many pixels from the source a pixel lies, along the central ray."""
        return self.source_origin / self.pixel_size + up * cos - right * sin

    def shadows(self, right: Tensor, up: Tensor, cos: Tensor, sin: Tensor) -> Shadows:
        depth, reach = self.depth(right, up, cos, sin), self.source_detector / self.pitch
        slope, zoom = (right * cos + up * sin) / depth, reach / depth
        across, along = zoom * (cos + slope * sin), zoom * (sin - slope * cos)
        return Shadows(reach * slope, across, along, self.pixel_size * across.hypot(along))
