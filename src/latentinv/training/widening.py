"""The one constant that is fitted to coverage: how far to widen the local residual."""

import math
import warnings
from statistics import NormalDist

import torch
from torch import Tensor, nn

from latentinv.inference.invert import TrustWarning, invert
from latentinv.inference.scoring import score, simulate
from latentinv.limits import is_large
from latentinv.noise import GaussianNoise
from latentinv.operators import LinearOperator, Sensing
from latentinv.priors.prior import Prior
from latentinv.samplers import Langevin
from latentinv.tensors import Shape, normal, stream
from latentinv.training.settings import Means

GOAL = 0.91
MOST_IMAGES = 96
FEWEST_IMAGES = 4


class _Scrambled(LinearOperator):
    """Random projections with no matrix: Fourier coefficients of the image with random signs."""

    def __init__(self, shape: Shape, rows: int) -> None:
        super().__init__(shape, (rows,))
        signs = normal(torch.empty(0), stream(0, "scramble"), math.prod(shape)).sign()
        self.signs = nn.Buffer(signs * math.sqrt(2 / rows))

    def measure(self, x: Tensor) -> Tensor:
        spectrum = torch.fft.rfft(x.flatten(1) * self.signs.to(x))
        return spectrum[:, 1 : 1 + self.output_shape[0]].real


def fit_widening(prior: Prior, count: int, means: Means) -> float:
    """The factor on the residual's scales that brings the 90% intervals' coverage to `GOAL`.

    The residual is fitted by likelihood, but used twice with y and on images whose tails are not
    Gaussian. So up to `count` examples are inverted through random projections, which favour no
    direction, and whose coverage depends on the residual more than any other operator's.
    """
    assert prior.local is not None
    pixels = math.prod(prior.shape)
    large = is_large(prior.shape)
    affordable = 2**16 // pixels if large else MOST_IMAGES * 1024**2 // pixels**2
    count = min(count, len(prior.examples), MOST_IMAGES, affordable)
    if count < FEWEST_IMAGES:
        return 1.0
    rows = max(pixels // 8, 1)
    operator = _Scrambled(prior.shape, rows) if large else Sensing(prior.shape, rows)
    noise = GaussianNoise(0.2 * float(prior.local.level) * prior.units.scale)
    sampler = Langevin(chains=8, max_draws=8 if large else 32)
    truth = prior.examples[:count]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TrustWarning)
        y = simulate(truth, operator, noise)
        posterior = invert(
            y,
            operator,
            noise,
            prior,
            sampler,
            0,
            means.accelerator,
            means.progress,
            means.kept("widening"),
        )
    found = score(posterior, truth).overall["coverage"]
    if math.isnan(found):
        return 1.0
    goal, reached = (NormalDist().inv_cdf((1 + min(max(c, 0.5), 0.98)) / 2) for c in (GOAL, found))
    # A few images say little, so they move the factor only part of the way.
    return (goal / reached) ** (count / (count + 8))
