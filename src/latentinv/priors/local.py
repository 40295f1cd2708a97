"""The local residual: how a real image differs from one particular decoded image.

Around the decoder's field f, the image is u = f + offset + r, clipped to the value range if
there is one, with r ~ N(0, Σ_c D_c K_c D_c). Each K_c is a stationary correlation, and a small
convolutional network reads the offset and the diagonal D_c from f.
"""

import math

import torch
from torch import Tensor, nn
from torch.special import log_ndtr

from latentinv.priors.saturation import Saturation
from latentinv.tensors import Shape, uniform

WIDTH = 24
FLOOR = 0.002
SET_SIZE = 16
# Initial lengths along and across, direction and wave number of each K_c after the white one.
_KERNELS = [
    *((1.6, 0.8, turn * math.pi / 4, 0.4) for turn in range(4)),
    (0.8, 0.8, 0.0, 0.1),
    (3.0, 3.0, 0.0, 0.1),
    (20.0, 20.0, 0.0, 0.01),
]


class LocalResidual(nn.Module):
    """Offsets, scales and correlations of the residual. Images are flat, in the internal unit."""

    def __init__(self, shape: Shape, bounded: bool) -> None:
        super().__init__()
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
        channel, row, column = torch.unravel_index(pixels, self.shape)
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
        """Gaussians times cosines, which are valid correlations: (component, channel pair, lag)."""
        _, height, width = self.shape
        lags = torch.cartesian_prod(
            torch.arange(1 - height, height), torch.arange(1 - width, width)
        )
        down, right = lags.to(self.turns.device, dtype).T
        cos, sin = self.turns.to(dtype).cos()[:, None], self.turns.to(dtype).sin()[:, None]
        turned = torch.stack([cos * right + sin * down, cos * down - sin * right], 1)
        distance = (turned / self.log_lengths.exp()[..., None]).square().sum(1)
        smooth = (-distance / 2).clamp_min(-40).exp() * (turned * self.waves[..., None]).sum(
            1
        ).cos()
        space = torch.cat([((down == 0) & (right == 0))[None], smooth])
        mixing = nn.functional.normalize(self.mixing.to(dtype), dim=-1)
        return (mixing @ mixing.mT).flatten(1)[..., None] * space[:, None]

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
        everywhere = torch.arange(field.shape[1], device=field.device)
        places = torch.stack(torch.unravel_index(everywhere, self.shape)[1:], 1).to(field)
        centres = places[torch.multinomial(weight, sets, replacement=True, generator=generator)]
        reach = 0.5 * max(self.shape) ** uniform(field, generator, len(field), sets, 1).pow(3)
        luck = uniform(field, generator, *reach.shape[:2], len(places)).log().neg().log()
        cost = (torch.cdist(centres, places[None]) / reach).square() / 2 + luck
        return (
            (cost - weight.log()[:, None]).topk(min(SET_SIZE, len(places)), largest=False).indices
        )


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
