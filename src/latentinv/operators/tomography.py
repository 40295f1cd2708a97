"""Parallel-beam tomography."""

import math
from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor, nn

from latentinv.errors import InputError, require_positive
from latentinv.operators.base import LinearOperator
from latentinv.tensors import Array, finite_tensor, image_shape


def _footprint(distance: Tensor, wide: Tensor, narrow: Tensor) -> Tensor:
    """The share of a unit pixel's shadow that falls below `distance` from its centre.

    The shadow is a trapezium: boxes of widths |cos| and |sin|, convolved.
    """

    def ramp(t: Tensor) -> Tensor:
        rising = (t + narrow / 2).clamp_min(0).minimum(narrow)
        return rising**2 / (2 * narrow) + (t - narrow / 2).clamp_min(0)

    return (ramp(distance + wide / 2) - ramp(distance - wide / 2)) / wide


def _projector(height: int, width: int, degrees: Tensor, detectors: int) -> Tensor:
    """The sparse matrix (angle * detector, pixel) of areas shared by pixels and detector strips."""
    across = torch.arange(width).repeat(height).double() - (width - 1) / 2
    up = (height - 1) / 2 - torch.arange(height).repeat_interleave(width).double()
    cos, sin = degrees.deg2rad().cos()[:, None, None], degrees.deg2rad().sin()[:, None, None]
    centre = across[:, None] * cos + up[:, None] * sin + (detectors - 1) / 2
    edges = centre.round() + torch.tensor([-1.5, -0.5, 0.5, 1.5])
    wide, narrow = cos.abs().maximum(sin.abs()), cos.abs().minimum(sin.abs()).clamp_min(1e-12)
    area = _footprint(edges - centre, wide, narrow).diff()
    detector = (edges[..., :3] + 0.5).long()
    hit = (area > 1e-12) & (detector >= 0) & (detector < detectors)
    angle, pixel, _ = hit.nonzero().T
    index = torch.stack([angle * detectors + detector[hit], pixel])
    size = (len(degrees) * detectors, height * width)
    return torch.sparse_coo_tensor(index, area[hit], size, check_invariants=False).coalesce()


class Tomography(LinearOperator):
    """Line integrals through unit pixels, averaged over unit detectors.

    Returns (batch, channel, angle, detector). `angles` is a count over 180 degrees or a list of
    degrees. The image turns about its geometric centre, in scikit-image's direction.
    """

    def __init__(
        self, shape: Sequence[int], angles: int | Array = 6, detectors: int | None = None
    ) -> None:
        channels, height, width = image_shape(shape)
        if isinstance(angles, Integral):
            require_positive(angles=int(angles))
            angles = torch.arange(int(angles), dtype=torch.float64) * 180 / int(angles)
        degrees = finite_tensor(angles, "angles").double().cpu()
        if degrees.ndim != 1 or not len(degrees):
            raise InputError(f"angles must be a whole count or a list of degrees, got {angles}")
        if detectors is None:
            detectors = math.ceil(math.sqrt(2) * max(height, width))
        require_positive(detectors=detectors)
        super().__init__(shape, (channels, len(degrees), detectors))
        self.angles = nn.Buffer(degrees)
        self.projector = nn.Buffer(_projector(height, width, degrees, detectors))

    def measure(self, x: Tensor) -> Tensor:
        columns = x.flatten(0, 1).flatten(1).T
        return (self.projector.to(x) @ columns).T.reshape(-1, *self.output_shape)

    def back_project(self, y: Tensor) -> Tensor:
        columns = y.flatten(0, 1).flatten(1).T
        return (self.projector.to(y).T @ columns).T.reshape(-1, *self.shape)
