"""The phase of an image, for a prior on magnitudes.

The phase of a low-resolution image is wrong near edges, so it is refined from coarse to fine. Each
Gauss-Newton step fits a smooth change of phase together with a real image, which has a penalty on
its total variation. Fat and flow give a phase with edges, which a complex image under the same
penalty then supplies. Samples that are left out tell when finer detail no longer helps.

k-space and maps are complex (coil, height, width), in a unit in which the noise is about one.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from latentinv.arrays.tensors import stream
from latentinv.linalg.krylov import Product, conjugate_gradients
from latentinv.mri.sensitivities import centre, low_resolution
from latentinv.operators.coils import CoilMRI
from latentinv.operators.mri import AXES, fourier

# So many steps are made at the resolution of the calibration region. Each further one halves the
# width of the Gaussian that smooths the change, as long as that stays above so many pixels.
COARSE_STEPS, FINEST = 12, 2.0
# Finer detail must lower the squared error of the left-out share of the samples by so much.
LEFT_OUT, LEAST_GAIN = 0.1, 0.02
# The rest were chosen on validation data. This is the change in radians that a step expects.
CHANGE = 0.1
# Total variation has a weight, and is quadratic for squared gradients below a floor. It is gentle
# in the Gauss-Newton steps, which would otherwise put the image's lost detail into the phase.
GENTLE, SHARP = (0.07, 1.0), (0.2, 0.1)
SOLVER_STEPS, REWEIGHTINGS = 15, 4
# Below this share of the greatest power there is no tissue, nor below so many times the noise.
DARK, FAINT = 0.01, 3.0
# This factor and this blur in pixels gave nominal coverage on slices with a rough simulated phase.
DOUBT, DOUBT_WIDTH = 2.0, 3.0


class Fit(NamedTuple):
    """A real `image` and its `phase` in radians, both (height, width)."""

    image: Tensor
    phase: Tensor

    def kspace(self, maps: Tensor) -> Tensor:
        return fourier(maps * self.image * (1j * self.phase).exp())


def fitted_phase(kspace: Tensor, mask: Tensor, maps: Tensor, side: int) -> tuple[Fit, Fit]:
    """The fit with a smooth phase, and the best one. `side` is that of the calibration region."""
    low = (maps.conj() * low_resolution(kspace, side)).sum(0) / maps.norm(dim=0).square()
    fit, width = Fit(low.abs(), low.angle()), math.sqrt(mask.numel()) / (2 * side)
    left_out = mask & (torch.rand(mask.shape, generator=stream(0, "left out")) < LEFT_OUT)
    centre(left_out, side).fill_(False)
    given = kspace, mask & ~left_out, maps

    def improves(new: Fit, old: Fit) -> bool:
        errors = [(kspace - own.kspace(maps))[:, left_out].norm() ** 2 for own in (new, old)]
        return bool(errors[0] < (1 - LEAST_GAIN) * errors[1])

    for _ in range(COARSE_STEPS):
        fit = _step(*given, fit, width)
    smooth = _step(kspace, mask, maps, fit, width)
    while width / 2 >= FINEST and improves(finer := _step(*given, fit, width / 2), fit):
        fit, width = finer, width / 2
    has_edges = improves(_sharpened(*given, fit, channels=2), _sharpened(*given, fit, channels=1))
    fit = _step(kspace, mask, maps, fit, width)
    return smooth, _sharpened(kspace, mask, maps, fit, channels=2) if has_edges else fit


def magnitude_variance(smooth: Fit, best: Fit, mask: Tensor) -> Tensor:
    """The variance (height, width) that doubt about the phase's detail adds to the magnitude.

    Where k-space is not sampled, detail of the phase and of the magnitude can stand in for each
    other. So the magnitude is about as uncertain as the imaginary part that this detail makes up.
    """
    imaginary = best.image * (best.phase - smooth.phase).sin()
    unsampled = 1 - mask.float().mean()
    return DOUBT * unsampled * smoothed(imaginary.square(), DOUBT_WIDTH).clamp_min(0)


def smoothed(images: Tensor, width: float) -> Tensor:
    """Real images under a periodic Gaussian blur with a standard deviation of `width` pixels."""
    down, across = torch.fft.fftfreq(images.shape[-2]), torch.fft.rfftfreq(images.shape[-1])
    gain = (-2 * (math.pi * width) ** 2 * (down[:, None] ** 2 + across**2)).exp()
    return torch.fft.irfft2(torch.fft.rfft2(images) * gain, images.shape[-2:])


def _variation(around: Tensor, weight: float, floor: float) -> Product:
    """The matrix of total variation, as least squares `around` (channel, height, width)."""

    def gradient(images: Tensor) -> Tensor:
        return torch.stack([images.roll(-1, axis) - images for axis in AXES])

    stiffness = weight / (gradient(around).square().sum((0, 1)) + floor).sqrt()

    def times(images: Tensor) -> Tensor:
        down, across = stiffness * gradient(images)
        return down.roll(1, -2) - down + across.roll(1, -1) - across

    return times


def _step(kspace: Tensor, mask: Tensor, maps: Tensor, fit: Fit, width: float) -> Fit:
    """Solve for the image m and a white field u, whose blur over `level` is the change of phase δ.

    To first order the complex image is m + i m₀ δ, for the last image m₀. Dividing by the local
    `level` of m₀ lets dark and bright parts converge alike.
    """
    operator = CoilMRI(maps * (1j * fit.phase).exp(), mask, channels=2)
    power = smoothed(fit.image.square(), 2 * width).clamp_min(0)
    level = (power + DARK * power.max()).sqrt()
    lever, variation = fit.image / level, _variation(fit.image[None], *GENTLE)
    # The blur divides the variance of white noise by 4 π width².
    ridge = 1 / (4 * math.pi * (width * CHANGE * level).square())

    def adjoint(y: Tensor) -> Tensor:
        real, imaginary = operator.adjoint(y)[0]
        return torch.stack([real, smoothed(lever * imaginary, width)])[None]

    def times(unknowns: Tensor) -> Tensor:
        image, field = unknowns[0]
        y = operator(torch.stack([image, lever * smoothed(field, width)])[None])
        return adjoint(y) + torch.stack([variation(image), ridge * field])

    right = adjoint(operator.restrict(kspace[None]))
    start = torch.stack([fit.image, torch.zeros_like(fit.image)])[None]
    image, field = conjugate_gradients(times, right, SOLVER_STEPS, start).x[0]
    return Fit(image, fit.phase + (smoothed(field, width) / level).atan())


def _sharpened(kspace: Tensor, mask: Tensor, maps: Tensor, fit: Fit, channels: int) -> Fit:
    """The image of least total variation under the phase of `fit`: real, or with two `channels`."""
    operator = CoilMRI(maps * (1j * fit.phase).exp(), mask, channels)
    right = operator.adjoint(operator.restrict(kspace[None]))

    def reweighted(x: Tensor) -> Tensor:
        variation = _variation(x[0], *SHARP)
        return conjugate_gradients(
            lambda own: operator.adjoint(operator(own)) + variation(own), right, SOLVER_STEPS, x
        ).x

    x = torch.stack([fit.image, torch.zeros_like(fit.image)])[None, :channels]
    for _ in range(REWEIGHTINGS):
        x = reweighted(x)
    real, imaginary = x[0, 0], x[0, 1:].sum(0)
    # Following the phase of mere noise would turn that noise into a positive magnitude.
    change = imaginary.atan2(real.where(real < -FAINT, real.abs() + FAINT))
    return Fit(real * change.cos() + imaginary * change.sin(), fit.phase + change)
