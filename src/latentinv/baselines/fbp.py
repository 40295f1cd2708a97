"""Filtered back-projection."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from latentinv.arrays.tensors import stream
from latentinv.baselines.choice import quality
from latentinv.baselines.problem import Estimate, NotApplicable, Problem
from latentinv.errors import InputError
from latentinv.operators import FanBeam, Tomography
from latentinv.operators.projection import Projection, Shadows
from latentinv.operators.rotation_axis import bridged

TUNING_IMAGES = 32
TAPER = 10.0
# Windows over the frequency, in cycles a detector.
FILTERS: dict[str, Callable[[Tensor], Tensor]] = {
    "ramp": torch.ones_like,
    "shepp-logan": torch.sinc,
    "cosine": lambda f: (math.pi * f).cos(),
    "hamming": lambda f: 0.54 + 0.46 * (2 * math.pi * f).cos(),
    "hann": lambda f: 0.5 + 0.5 * (2 * math.pi * f).cos(),
}


def fbp(problem: Problem, filter: str = "validation") -> Estimate:
    """For either geometry. `filter` is one of `FILTERS`, or `validation` for the best of them."""
    operator = problem.operator
    if not isinstance(operator, Tomography | FanBeam):
        raise NotApplicable("fbp needs the tomography or fan_beam operator")
    reconstruct = _parallel(operator) if isinstance(operator, Tomography) else _fan(operator)
    chosen = {"rule": "given" if filter in FILTERS else filter}
    if filter == "validation":
        if not len(truth := problem.examples[:TUNING_IMAGES]):
            raise InputError("tuning needs examples; give some, or name a filter")
        noise = problem.noise.of(problem.y, torch.arange(1))
        y = noise.sample(operator(truth), stream(problem.seed, "tuning"))
        filter = max(FILTERS, key=lambda name: quality(problem, reconstruct(y, name), truth))
    if filter not in FILTERS:
        raise InputError(f"filter must be validation, {', '.join(FILTERS)}; got {filter!r}")
    # Missing rays are interpolated along the detector, and missing views from their neighbours.
    x = reconstruct(bridged(bridged(problem.y).mT).mT, filter)
    return Estimate(problem.images(x), chosen=chosen | {"variant": filter})


def _parallel(operator: Tomography) -> Callable[[Tensor, str], Tensor]:
    degrees = operator.angles
    if not (operator.centre and _scanned(degrees, degrees + 180).mean() > 0.5):
        arcs = _arcs(degrees, 180)[:, None]
        return lambda y, name: operator.adjoint(_filtered(y * arcs, name))
    padding, detectors, centre = _widened(operator)
    wide = Tomography(operator.shape, degrees, detectors, centre)
    weight = _arcs(degrees, 360)[:, None] * _shares(operator, torch.zeros(1))
    return lambda y, name: wide.adjoint(_filtered(pad(y * weight, padding), name))


class _ByDistance(FanBeam):
    """Its adjoint reads each pixel's value off the detector, over its squared depth."""

    def shadows(self, right: Tensor, up: Tensor, cos: Tensor, sin: Tensor) -> Shadows:
        mass = (self.pixel_size * self.depth(right, up, cos, sin)) ** -2
        return super().shadows(right, up, cos, sin)._replace(mass=mass)


def _fan(operator: FanBeam) -> Callable[[Tensor, str], Tensor]:
    degrees, pitch = operator.angles, operator.pitch
    source, distance = operator.source_origin, operator.source_detector
    padding, detectors, centre = _widened(operator)
    spread = _ByDistance(
        operator.shape, degrees, source, distance, detectors, pitch, operator.pixel_size, centre
    )
    fan = (_places(operator) * pitch / distance).atan()
    share = _shares(operator, fan)
    weight = _arcs(degrees, 360)[:, None] * share * fan.cos() * source * distance / pitch
    return lambda y, name: spread.adjoint(_filtered(pad(y * weight, padding), name))


def _places(operator: Projection) -> Tensor:
    """Each detector's distance from the axis's shadow, in detectors."""
    detectors = operator.output_shape[2]
    return torch.arange(detectors).double() - (detectors - 1) / 2 - operator.centre


def _shares(operator: Projection, fan: Tensor) -> Tensor:
    """Rays (angle, detector) that were measured from both ends share their weight smoothly.

    That serves a short scan, and a detector that reaches further on one side of the axis.
    """
    degrees, centre = operator.angles, operator.centre
    own = _scanned(degrees, degrees[:, None])
    other = _scanned(degrees, degrees[:, None] + 180 - 2 * fan.rad2deg())
    if centre:
        short = operator.output_shape[2] / 2 - abs(centre)
        inward = math.copysign(1, centre) * _places(operator)
        own = own * _taper((short - inward) / min(2 * abs(centre), short))
        other = other * _taper((short + inward) / min(2 * abs(centre), short))
    return own / (own + other)


def _widened(operator: Projection) -> tuple[tuple[int, int], int, float]:
    """The padding, detectors and centre of a detector that reaches as far on both sides.

    The filter spreads each view past the short side, where pixels have to find it.
    """
    extra = math.ceil(2 * abs(operator.centre))
    padding = (0, extra) if operator.centre > 0 else (extra, 0)
    centre = operator.centre - math.copysign(extra / 2, operator.centre)
    return padding, operator.output_shape[2] + extra, centre


def _taper(t: Tensor) -> Tensor:
    return (math.pi / 2 * t.clamp(0, 1)).sin().square()


def _filtered(y: Tensor, name: str) -> Tensor:
    size = 4 * y.shape[-1]
    # The ramp is built in space: sampled in frequency, it would leave an offset in the image.
    lag = torch.fft.fftfreq(size, 1 / size, dtype=torch.float64).round()
    taps = (-1 / (math.pi * lag) ** 2).where(lag % 2 == 1, (lag == 0) / 4)
    response = torch.fft.rfft(taps).real * FILTERS[name](torch.fft.rfftfreq(size))
    return torch.fft.irfft(torch.fft.rfft(y, size) * response)[..., : y.shape[-1]].float()


def _gaps(degrees: Tensor, period: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The distinct angles, the gaps after them, which are wedges, and each angle's place."""
    distinct, which = (
        (degrees.round(decimals=6) % period).round(decimals=6).unique(return_inverse=True)
    )
    gaps = distinct.diff(append=distinct[:1] + period)
    return distinct, gaps, gaps >= 4 * gaps.median(), which


def _arcs(degrees: Tensor, period: int) -> Tensor:
    """The radians that each angle stands for. A missing wedge is given to none of them."""
    _, gaps, missing, which = _gaps(degrees, period)
    gaps = gaps.where(~missing, gaps.median())
    return ((gaps + gaps.roll(1)) / 2 / which.bincount()).deg2rad()[which]


def _scanned(degrees: Tensor, at: Tensor) -> Tensor:
    """A window over the source's angle, which falls to zero towards each missing wedge."""
    distinct, gaps, missing, _ = _gaps(degrees, 360)
    window = torch.ones_like(at)
    for start, gap in zip(distinct[missing], gaps[missing], strict=True):
        clear = ((at - start - gap / 2 + 180) % 360 - 180).abs() - (gap - gaps.median()) / 2
        window *= _taper(clear / TAPER)
    return window
