"""The local residual: how a real image differs from one particular decoded image.

Around the decoder's field f, the image is u = f + offset + r, clipped to the value range if
there is one, with r ~ N(0, Σ_c D_c K_c D_c). Each K_c is a stationary correlation, and a small
convolutional network reads the offset and the diagonal D_c from f.
"""

import math
from functools import cached_property

import torch
from scipy.fft import next_fast_len
from torch import Tensor, nn
from torch.special import log_ndtr

from latentinv.arrays.tensors import Shape, uniform
from latentinv.linalg.covariance import Filter, Kernel, Modulated, padded_size
from latentinv.priors.saturation import Saturation

WIDTH = 24
FLOOR = 0.002
SET_SIZE = 16
WHOLE = 1024
LATTICE = 16
# In lengths, for a correlation to fall to the rounding of float32.
REACH = 5.5
# Initial lengths along and across, direction and wave number of each K_c after the white one.
_KERNELS = [
    *((1.6, 0.8, turn * math.pi / 4, 0.4) for turn in range(4)),
    (0.8, 0.8, 0.0, 0.1),
    (3.0, 3.0, 0.0, 0.1),
    (20.0, 20.0, 0.0, 0.01),
]


class LocalResidual(nn.Module):
    """Offsets, scales and correlations of the residual. Images are flat, in the internal unit."""

    def __init__(self, shape: Shape, bounded: bool, stuck: Tensor | None = None) -> None:
        """`stuck` (*shape) is NaN except at pixels whose level the network is not to see."""
        super().__init__()
        self.stuck = None if stuck is None else nn.Buffer(~stuck.isnan(), persistent=False)
        self.shape, self.bounded = shape, bounded
        channels, self.components = shape[0], len(_KERNELS) + 1
        self.network = nn.Sequential(
            nn.Conv2d(3 * channels, WIDTH, 5, padding=2),
            nn.SiLU(),
            nn.Conv2d(WIDTH, WIDTH, 3, padding=2, dilation=2),
            nn.SiLU(),
            nn.Conv2d(WIDTH, WIDTH, 3, padding=1),
            nn.SiLU(),
            nn.Conv2d(WIDTH, (1 + self.components) * channels, 1),
        )
        along, across, turn, wave = torch.tensor(_KERNELS).T
        self.log_lengths = nn.Parameter(torch.stack([along, across], 1).log())
        self.turns = nn.Parameter(turn.clone())
        self.waves = nn.Parameter(torch.stack([torch.full_like(wave, 0.01), wave], 1))
        self.mixing = nn.Parameter(torch.eye(channels).repeat(self.components, 1, 1) + 0.3)
        self.typical = nn.Buffer(torch.ones(shape))
        self.widening = nn.Buffer(torch.ones(()))
        self.ends = nn.Buffer(torch.tensor([[0.0, 1.0], [0.0, 1.0], [0.0, 0.0]]))

    @property
    def level(self) -> Tensor:
        """The residual's RMS over all pixels."""
        return self.typical.square().mean().sqrt()

    @property
    def saturation(self) -> Saturation:
        return Saturation(*self.ends)

    def forward(self, field: Tensor) -> tuple[Tensor, Tensor]:
        """The offset (image, pixel) and the scales (image, component, pixel) around `field`."""
        field = field.view(-1, *self.shape)
        field = field if self.stuck is None else field.masked_fill(self.stuck, 0)
        level = self.level
        near = field.clamp(0, 1) * 2 - 1 if self.bounded else field * 2
        features = [near, ((field - 0.5) / 2).tanh() * 2, (self.typical / level).expand_as(field)]
        stacked = torch.cat(features, 1).contiguous(memory_format=torch.channels_last)
        output = self.network(stacked).float().reshape(len(field), 1 + self.components, -1)
        scales = output[:, 1:].clamp(-12, 6).exp() * level / 2
        white = scales[:, :1] + FLOOR
        return output[:, 0] * 2 * level, torch.cat([white, scales[:, 1:]], 1)

    def covariance(self, scales: Tensor, pixels: Tensor) -> Tensor:
        """The covariance (..., point, point) at `pixels` (..., point), given `scales` there."""
        _, height, width = self.shape
        # torch.unravel_index would import SymPy, which takes a third of a second.
        channel, row, column = pixels // (height * width), pixels // width % height, pixels % width
        place = row * (2 * width - 1) + column
        lag = place[..., :, None] - place[..., None, :] + (height - 1) * (2 * width - 1) + width - 1
        pair = channel[..., :, None] * self.shape[0] + channel[..., None, :]
        tables = self._correlations(scales.dtype)
        index = pair * tables.shape[-1] + lag
        total = scales.new_zeros(index.shape)
        for scale, table in zip(scales.unbind(-2), tables.flatten(1), strict=True):
            total = total.addcmul(
                table.index_select(0, index.flatten()).view(index.shape),
                scale[..., :, None] * scale[..., None, :],
            )
        return total

    def _correlations(self, dtype: torch.dtype) -> Tensor:
        """All that an image has room for: (component, channel pair, lag)."""
        _, height, width = self.shape
        lags = torch.cartesian_prod(
            torch.arange(1 - height, height), torch.arange(1 - width, width)
        )
        down, right = lags.to(self.turns.device, dtype).T
        space = torch.cat([((down == 0) & (right == 0))[None], self._smooth(down, right)])
        mixing = nn.functional.normalize(self.mixing.to(dtype), dim=-1)
        return (mixing @ mixing.mT).flatten(1)[..., None] * space[:, None]

    def _smooth(self, down: Tensor, right: Tensor) -> Tensor:
        """Gaussians times cosines, which are valid correlations: (component - 1, lag)."""
        cos, sin = self.turns.to(down).cos()[:, None], self.turns.to(down).sin()[:, None]
        turned = torch.stack([cos * right + sin * down, cos * down - sin * right], 1)
        distance = (turned / self.log_lengths.exp()[..., None]).square().sum(1)
        phase = (turned * self.waves[..., None]).sum(1)
        return (-distance / 2).clamp_min(-40).exp() * phase.cos()

    def modulated(self, first: Tensor, scales: Tensor, extra: Tensor) -> Modulated:
        """The covariance at all pixels, without a matrix, with `extra` (pixel,) on its diagonal.

        `first` (pixel,) is the white component's variance, and `scales` has the other components.
        """
        if self.shape[0] == 1:
            return Modulated(self.shape, first + extra, scales, self._kernels[1:])
        return Modulated(self.shape, extra, torch.cat([first.sqrt()[None], scales]), self._kernels)

    @cached_property
    def _kernels(self) -> list[Kernel]:
        """Each on the smallest grid that it does not wrap around.

        A root needs a grid on which the correlation has died out, even if the image is smaller.
        """
        kernels, mixing = [], nn.functional.normalize(self.mixing.double(), dim=-1)
        lengths = [0, *self.log_lengths.amax(1).exp().tolist()]
        for number, (length, mix) in enumerate(zip(lengths, mixing[..., None, None], strict=True)):
            size = padded_size(self.shape, math.ceil(REACH * length))
            height, width = (
                next_fast_len(max(side, min(math.ceil(6 * length), 4 * side)), real=True)
                if side > 1
                else 1
                for side in size
            )
            power, root = self._power(number, size), self._power(number, (height, width))
            times = Filter(size, torch.einsum("akhw,bkhw->abhw", mix, mix) * power)
            kernels.append(Kernel(times, Filter((height, width), mix * root.clamp_min(0).sqrt())))
        return kernels

    def _power(self, component: int, size: tuple[int, int]) -> Tensor:
        lags = torch.cartesian_prod(*(torch.fft.fftfreq(n, 1 / n).round() for n in size))
        down, right = lags.to(self.turns.device, torch.float64).T
        table = (
            self._smooth(down, right)[component - 1] if component else (down == 0) & (right == 0)
        )
        return torch.fft.rfft2(table.double().view(size)).real

    def loss(self, field: Tensor, image: Tensor, sets: int, generator: torch.Generator) -> Tensor:
        """Minus the log likelihood a pixel, of `sets` small sets of pixels in each image."""
        offset, scales = self(field)
        pixels = self._pick(field, sets, generator)
        values = image[:, None].take_along_dim(pixels, -1)
        side = torch.zeros_like(values)
        if self.bounded:
            low, high = self.saturation.edge
            side, values = (
                (values >= high).float() - (values <= low).float(),
                values.clamp(low, high),
            )
        order = side.abs().argsort(dim=-1, stable=True)
        pixels, values, side = (part.gather(-1, order) for part in (pixels, values, side))
        gap = values - (field + offset).gather(1, pixels.flatten(1)).view_as(values)
        picked = scales.gather(2, pixels.flatten(1)[:, None].expand(-1, self.components, -1))
        covariance = self.covariance(picked.unflatten(2, (sets, -1)).transpose(1, 2), pixels)
        return -censored_log_likelihood(gap, covariance, side).mean() / pixels.shape[-1]

    def _pick(self, field: Tensor, sets: int, generator: torch.Generator) -> Tensor:
        """Sets (image, set, point), from tight patches to scatters across the image.

        They favour pixels that the field puts inside the range, where most is to be learned. The
        choice never looks at the image, so it does not bias the likelihood.
        """
        weight = torch.ones_like(field)
        if self.bounded:
            weight = 0.03 + ((field.abs().minimum((field - 1).abs())) * -4).exp()
            weight = weight.where((field < 0) | (field > 1), 1.0)
        centres = torch.multinomial(weight, sets, replacement=True, generator=generator)
        reach = 0.5 * max(self.shape) ** uniform(field, generator, len(field), sets, 1).pow(3)
        pixels, distance = self._around(centres, reach)
        luck = uniform(distance, generator).log().neg().log()
        cost = (
            distance / (2 * reach.square()) + luck - weight.log()[:, None].take_along_dim(pixels, 2)
        )
        return pixels.gather(2, cost.topk(min(SET_SIZE, cost.shape[2]), largest=False).indices)

    def _around(self, centres: Tensor, reach: Tensor) -> tuple[Tensor, Tensor]:
        """Candidates (image, set, point) and their squared distances from the `centres`.

        They are all of a small image, and a lattice that covers the `reach` in a large one.
        """
        channels, height, width = self.shape
        most, lines = (LATTICE if min(height, width) > 1 else LATTICE**2), []
        for centre, side in (centres // width % height, height), (centres % width, width):
            count = side if height * width <= WHOLE else min(side, most)
            step = (5 * reach / count).ceil().long().clamp_max(side // count)
            start = (centre[..., None] - step * (count // 2)).clamp_min(0)
            start = start.minimum(side - 1 - step * (count - 1))
            line = start + step * torch.arange(count, device=centres.device)
            lines.append((line, (line - centre[..., None]).square().to(reach)))
        (rows, down), (columns, right) = lines
        places = (width * rows[..., None] + columns[..., None, :]).flatten(2)
        pixels = torch.cat([places + height * width * channel for channel in range(channels)], 2)
        return pixels, (down[..., None] + right[..., None, :]).flatten(2).repeat(1, 1, channels)


def censored_log_likelihood(gap: Tensor, covariance: Tensor, side: Tensor) -> Tensor:
    """log p of r ~ N(0, covariance): r = gap where `side` is 0, r > gap at 1 and r < gap at -1.

    Points are conditioned on in order. That is exact for the uncensored ones if they come first;
    after each censored one the rest are kept Gaussian by matching moments.
    """
    total = torch.zeros_like(gap[..., 0])
    for sign in side.unbind(-1):
        spread = covariance[..., 0, 0].clamp_min(FLOOR**2 / 4).sqrt()
        white, exact = gap[..., 0] / spread, sign == 0
        density = -white.square() / 2 - math.log(2 * math.pi) / 2
        tail = log_ndtr(-sign * white)
        ratio = (density - tail).clamp_max(5).exp()
        total = total + torch.where(exact, density - spread.log(), tail)
        shift = torch.where(exact, white, sign * ratio)
        shrink = torch.where(exact, 1, (ratio * (ratio - sign * white)).clamp(0, 1))
        link = covariance[..., 0, 1:] / spread[..., None]
        gap = gap[..., 1:] - link * shift[..., None]
        covariance = (
            covariance[..., 1:, 1:] - (link * shrink[..., None])[..., None] * link[..., None, :]
        )
    return total
