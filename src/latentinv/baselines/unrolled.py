"""U-Nets that alternate with data-consistency steps, as in MoDL (arXiv 1712.02862).

Images are (batch, channel, height, width), in the network's unit.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from latentinv.baselines.system import System
from latentinv.priors.denoising.network import Denoiser
from latentinv.priors.vae import Affine

# Besides the image, each stage hands so many maps of features to the next.
MEMORY = 3
# Before training, the first and the last step trust the image to within these standard deviations.
FIRST_LEVEL, LAST_LEVEL = 0.3, 0.05
# Adam moves a parameter by about its rate a step, and the steps' weights have far to go.
WEIGHT_PACE = 4.0


class Interval(NamedTuple):
    """The `mean`, and how far the 5% and 95% quantiles lie `below` and `above` it."""

    mean: Tensor
    below: Tensor
    above: Tensor


class Consistency(torch.autograd.Function):
    """`System.nearest` for flat images, with its gradient in closed form.

    With R = (A'A + weight)⁻¹, the result z changes by weight R dx + R (x - z) d(weight), and
    weight R is the same step without data.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, system: System, y: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            z = system.nearest(x, y, float(weight))
        ctx.save_for_backward(x - z, weight, y)
        ctx.system = system
        return z

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        gap, weight, y = ctx.saved_tensors
        with torch.autocast(gradient.device.type, enabled=False):
            passed = ctx.system.nearest(gradient.contiguous(), torch.zeros_like(y), float(weight))
        return passed, (passed * gap).sum() / weight, None, None


class _Stage(Denoiser):
    """The denoiser's U-Net, from any number of maps to any other."""

    def __init__(
        self, inputs: int, outputs: int, signal: bool, widths: Sequence[int], blocks: int
    ) -> None:
        super().__init__(1, signal, widths, blocks)
        area, kernel = math.prod(self.cell), (self.entry.kernel_size[0], self.entry.kernel_size[1])
        self.entry = nn.Conv2d(area * inputs, widths[0], kernel, padding="same")
        self.exit = nn.Conv2d(widths[0], area * outputs, kernel, padding="same")
        self.exit.weight.data *= 0.1

    def mapped(self, maps: Tensor, level: Tensor) -> Tensor:
        height, width = maps.shape[-2:]
        maps = nn.functional.pad(maps, (0, -width % self.period[1], 0, -height % self.period[0]))
        found = self._to_pixels(self._unet(self._to_cells(maps), level).float())
        return found[..., :height, :width]


class Unrolled(nn.Module):
    """So many `stages`, each a data-consistency step and then a U-Net of its own.

    `shape` is that of aligned images, of which it learns what lies where. For images of any size it
    is (channel, 1, 1). `widths` and `blocks` are as for the denoiser.
    """

    title = "the unet baseline"

    def __init__(
        self, shape: Sequence[int], signal: bool, stages: int, widths: Sequence[int], blocks: int
    ) -> None:
        super().__init__()
        self.options: dict[str, Any] = {"shape": list(shape), "signal": signal, "stages": stages}
        self.options |= {"widths": list(widths), "blocks": blocks}
        channels = shape[0]
        outputs = [channels + MEMORY] * (stages - 1) + [3 * channels]
        self.stages = nn.ModuleList(
            _Stage(4 * channels + MEMORY, own, signal, widths, blocks) for own in outputs
        )
        levels = torch.linspace(math.log(FIRST_LEVEL), math.log(LAST_LEVEL), stages)
        self.log_weights = nn.Parameter(-2 * levels / WEIGHT_PACE)
        self.position = nn.Parameter(torch.zeros(MEMORY, *shape[1:]))
        # The examples' mean, the RMS difference of neighbours, and the range of `log_precision`.
        self.start = nn.Buffer(torch.zeros(*shape))
        self.contrast, self.precisions = nn.Buffer(torch.ones(())), nn.Buffer(torch.zeros(2))

    def forward(
        self, system: System, y: Tensor, shape: Sequence[int], units: Affine, ends: Sequence[float]
    ) -> Interval:
        """Reconstruct images of `shape` from the `system`'s data `y`, with values between `ends`.

        `units` leads from the network's unit to the system's.
        """
        x, memory = (own.expand(len(y), -1, *shape[1:]) for own in (self.start, self.position))
        weights = (WEIGHT_PACE * self.log_weights).exp() / units.scale**2
        # These two tell the network which pixels were measured, and how well.
        uniform, weight = torch.ones_like(x[:1]).flatten(1), float(weights[-1].detach())
        with torch.autocast(x.device.type, enabled=False):
            unmeasured = system.nearest(uniform, torch.zeros_like(y[:1]), weight).view(1, *shape)
        level = y.new_full((1, 1), log_precision(system, units)).clamp(*self.precisions)
        level = (level - self.precisions.mean()) / 2

        for stage, own in zip(self.stages, weights, strict=True):
            assert isinstance(stage, _Stage)
            z = units.inverse(Consistency.apply(units(x).flatten(1), own, system, y).view_as(x))
            detail = z - nn.functional.avg_pool2d(z, 3, 1, 1, count_include_pad=False)
            # Each of these has a size of about one.
            views = 3 * (z - self.start.mean()), detail / self.contrast, (z - x) / self.contrast
            maps = torch.cat([*views, unmeasured.expand_as(x), memory], 1)
            change, memory = stage.mapped(maps, level).tensor_split([shape[0]], 1)
            x = z + self.contrast * change
            # The gradient passes the clipping, so that a pixel beyond the range can come back.
            x = x + (x.clamp(*ends) - x).detach()
        # The intervals start at about a tenth of the contrast.
        below, above = (self.contrast * (2 * memory - 2).clamp(-20, 4).exp()).chunk(2, 1)
        return Interval(x, below, above)


def log_precision(system: System, units: Affine) -> float:
    """How well the system measures a pixel on average, in the network's unit."""
    return math.log(max(system.precision * units.scale**2, 1e-30))
