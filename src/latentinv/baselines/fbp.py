"""Filtered back-projection."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from latentinv.baselines.choice import quality
from latentinv.baselines.problem import Estimate, NotApplicable, Problem
from latentinv.errors import InputError
from latentinv.operators import Tomography
from latentinv.tensors import stream

TUNING_IMAGES = 32
# Windows over the frequency, in cycles a detector.
FILTERS: dict[str, Callable[[Tensor], Tensor]] = {
    "ramp": torch.ones_like,
    "shepp-logan": torch.sinc,
    "cosine": lambda f: (math.pi * f).cos(),
    "hamming": lambda f: 0.54 + 0.46 * (2 * math.pi * f).cos(),
    "hann": lambda f: 0.5 + 0.5 * (2 * math.pi * f).cos(),
}


def fbp(problem: Problem, filter: str = "validation") -> Estimate:
    """For `Tomography`. `filter` is one of `FILTERS`, or `validation` for the best of them."""
    operator = problem.operator
    if not isinstance(operator, Tomography):
        raise NotApplicable("fbp needs the tomography operator")
    chosen = {"rule": "given" if filter in FILTERS else filter}
    if filter == "validation":
        if not len(truth := problem.examples[:TUNING_IMAGES]):
            raise InputError("tuning needs examples; give some, or name a filter")
        noise = problem.noise.of(problem.y, torch.arange(1))
        y = noise.sample(operator(truth), stream(problem.seed, "tuning"))
        filter = max(FILTERS, key=lambda name: quality(problem, _fbp(operator, y, name), truth))
    if filter not in FILTERS:
        raise InputError(f"filter must be validation, {', '.join(FILTERS)}; got {filter!r}")
    x = _fbp(operator, problem.y, filter)
    return Estimate(problem.images(x), chosen=chosen | {"variant": filter})


def _fbp(operator: Tomography, y: Tensor, name: str) -> Tensor:
    size = 4 * y.shape[-1]
    # The ramp is built in space: sampled in frequency, it would leave an offset in the image.
    lag = torch.fft.fftfreq(size, 1 / size, dtype=torch.float64).round()
    taps = (-1 / (math.pi * lag) ** 2).where(lag % 2 == 1, (lag == 0) / 4)
    response = torch.fft.rfft(taps).real * FILTERS[name](torch.fft.rfftfreq(size))
    filtered = torch.fft.irfft(torch.fft.rfft(y.double(), size) * response)[..., : y.shape[-1]]
    return operator.adjoint(filtered * _arcs(operator.angles.cpu())[:, None])


def _arcs(degrees: Tensor) -> Tensor:
    """The radians that each angle stands for. A missing wedge is given to none of them."""
    distinct, which, repeats = (
        (degrees.round(decimals=6) % 180)
        .round(decimals=6)
        .unique(return_inverse=True, return_counts=True)
    )
    gaps = distinct.diff(append=distinct[:1] + 180)
    gaps = gaps.where(gaps < 4 * gaps.median(), gaps.median())
    return ((gaps + gaps.roll(1)) / 2 / repeats).deg2rad()[which]
