"""The one constant that is fitted to coverage: how far to widen the local residual."""

import copy
import math
import warnings
from pathlib import Path
from statistics import NormalDist

import torch
from torch import Tensor, nn

from latentinv.arrays.tensors import Shape, normal, stream
from latentinv.diagnostics.calibration import miss, uncertain_pixels
from latentinv.inference.invert import TrustWarning, invert
from latentinv.limits import is_large
from latentinv.noise import GaussianNoise
from latentinv.operators import LinearOperator, Sensing
from latentinv.priors.prior import Prior
from latentinv.samplers import Langevin
from latentinv.system.progress import stage

# The middle of the band of coverages, 0.87 to 0.95, that 90% intervals should have.
GOAL = 0.91
# One image's coverage scatters by 0.05, so the most give it to 0.005, and under four say little.
MOST_IMAGES, FEWEST_IMAGES = 96, 4
# One image is inverted for so many of the residual's training steps, so both take similar times.
STEPS_PER_IMAGE = 12


class _Scrambled(LinearOperator):
    """Random projections with no matrix: Fourier coefficients of the image with random signs."""

    def __init__(self, shape: Shape, rows: int) -> None:
        super().__init__(shape, (rows,))
        signs = normal(torch.empty(0), stream(0, "scramble"), math.prod(shape)).sign()
        self.signs = nn.Buffer(signs * math.sqrt(2 / rows))

    def measure(self, x: Tensor) -> Tensor:
        spectrum = torch.fft.rfft(x.flatten(1) * self.signs.to(x))
        return spectrum[:, 1 : 1 + self.output_shape[0]].real


def affordable_images(prior: Prior, wanted: int = MOST_IMAGES) -> int:
    """How many of the prior's first examples fit the widening, if that many are `wanted`."""
    pixels = math.prod(prior.shape)
    affordable = 2**16 // pixels if is_large(prior.shape) else MOST_IMAGES * 1024**2 // pixels**2
    count = min(wanted, len(prior.examples), MOST_IMAGES, affordable)
    return count if count >= FEWEST_IMAGES else 0


def widened(prior: Prior, factor: float) -> Prior:
    """A copy of the prior with this factor on its local residual's scales."""
    assert prior.local is not None
    changed, local = copy.copy(prior), copy.deepcopy(prior.local)
    local.widening.fill_(factor)
    changed.local = local
    return changed


def coverage_counts(
    prior: Prior, count: int, accelerator: str, progress: bool, resume: Path | None
) -> Tensor:
    """For the first `count` examples, the pixels (example, 2) that are covered and that count.

    The examples are inverted with no widening, through random projections. These favour no
    direction, and their coverage depends on the residual more than any other operator's.
    """
    assert prior.local is not None
    large, rows = is_large(prior.shape), max(math.prod(prior.shape) // 8, 1)
    operator = _Scrambled(prior.shape, rows) if large else Sensing(prior.shape, rows)
    noise = GaussianNoise(0.2 * float(prior.local.level) * prior.units.scale)
    sampler = Langevin(chains=8, max_draws=8 if large else 32)
    truth = prior.examples[:count]
    y = noise.sample(operator(truth), stream(0, "noise"))
    with warnings.catch_warnings(), stage("Calibrating the error bars", progress):
        warnings.simplefilter("ignore", TrustWarning)
        plain = widened(prior, 1.0)
        posterior = invert(y, operator, noise, plain, sampler, 0, accelerator, progress, resume)
    counted = uncertain_pixels(posterior.mean, prior.scored_range)
    covered = (miss(truth, *posterior.interval(0.9)) == 0) & counted
    return torch.stack([covered, counted], 1).flatten(2).sum(2)


def widening_for(counts: Tensor) -> float:
    """The factor that brings the 90% intervals' coverage to `GOAL`, from `coverage_counts`."""
    covered, counted = counts.sum(0)
    if not counted:
        return 1.0
    goal, reached = (
        NormalDist().inv_cdf((1 + min(max(share, 0.5), 0.98)) / 2)
        for share in (GOAL, float(covered / counted))
    )
    # A few images say little, so they move the factor only part of the way.
    return (goal / reached) ** (len(counts) / (len(counts) + 8))


def fit_widening(
    prior: Prior, residual_steps: int, accelerator: str, progress: bool, resume: Path | None
) -> int:
    """Widen the prior's local residual in place, and return how many examples decided the factor.

    The residual is fitted by likelihood, but used twice with y and on images whose tails are not
    Gaussian, which leaves its intervals too narrow.
    """
    assert prior.local is not None
    if count := affordable_images(prior, residual_steps // STEPS_PER_IMAGE):
        counts = coverage_counts(prior, count, accelerator, progress, resume)
        prior.local.widening.fill_(widening_for(counts))
    return count
