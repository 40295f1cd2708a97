"""Generated phantoms: ellipses inside a body."""

import math

import torch
from torch import Tensor

from latentinv.data.generated import Generated

FEATURES = 3


class Phantoms(Generated):
    """An elliptical body with up to three lighter or darker ellipses in it."""

    name = "phantoms"
    lots = (1 + FEATURES, 7)

    def __init__(self, size: int = 32, count: int | None = None) -> None:
        super().__init__(size, count)

    def draw(self, lots: Tensor) -> Tensor:
        body = self._ellipse(lots[:, 0], wander=0.08, axes=(0.6, 0.88))
        image = 0.3 + 0.2 * lots[:, 0, 5, None, None]
        for number, lot in enumerate(lots[:, 1:].unbind(1)):
            strength, chance = lot[:, 5, None, None], lot[:, 6, None, None]
            contrast = torch.where(strength < 0.7, 0.25 + 0.35 * strength, 0.1 - 0.4 * strength)
            present = chance < 1 - number / FEATURES
            image = image + present * contrast * self._ellipse(lot, wander=0.4, axes=(0.12, 0.35))
        return (image * body).clamp(0, 1)[:, None]

    def _ellipse(self, lot: Tensor, wander: float, axes: tuple[float, float]) -> Tensor:
        """The share of each pixel inside an ellipse, (image, height, width)."""
        x, y, first, second, turn = lot[:, :5].T[..., None, None]
        grid = (torch.arange(self.size) + 0.5) * 2 / self.size - 1
        right, down = grid - wander * (2 * x - 1), grid[:, None] - wander * (2 * y - 1)
        cos, sin = (math.pi * turn).cos(), (math.pi * turn).sin()
        a, b = (axes[0] + (axes[1] - axes[0]) * share for share in (first, second))
        along, across = (cos * right + sin * down) / a, (cos * down - sin * right) / b
        radius = along.hypot(across).clamp_min(1e-6)
        outside = (radius - 1) * radius / (along / a).hypot(across / b).clamp_min(1e-6)
        return (0.5 - outside * self.size / 2).clamp(0, 1)
