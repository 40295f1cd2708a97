"""Pixels that have the same extreme level in every image."""

from torch import Tensor, nn


class StuckPixels(nn.Module):
    """Sets pixels of images (..., *shape) to `levels` (*shape), which is NaN at all the others.

    The networks learn from images in which these pixels are filled in. This layer restores them.
    """

    def __init__(self, levels: Tensor) -> None:
        super().__init__()
        self.kept, self.levels = nn.Buffer(levels.isnan().float()), nn.Buffer(levels.nan_to_num(0))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.kept + self.levels


def restoring(module: nn.Module, levels: Tensor | None) -> nn.Module:
    """`module`, followed by `StuckPixels` if there are any."""
    return module if levels is None else nn.Sequential(module, StuckPixels(levels))
