"""The noise in k-space: its correlation between coils, its level, and the error of the model.

A level is the standard deviation of the real part of a sample, and of the imaginary part. k-space
and maps are complex (coil, height, width), and a mask is boolean (height, width).
"""

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal, stream
from latentinv.errors import InputError
from latentinv.linalg.krylov import conjugate_gradients
from latentinv.operators.coils import CoilMRI

# With so many samples for each coil, whitened noise is within about 30% of white in any direction.
SAMPLES_PER_COIL = 10
# Least squares has this ridge, relative to a fully sampled scan, and makes so many steps.
RIDGE, SOLVER_STEPS = 0.01, 20
# Where the fit leaves less than this share of pure noise, its residual says too little.
LEAST_LEFT = 0.1
# The share of the samples, furthest from the centre, in which signal and model error are weakest.
OUTER = 0.25
# Rings from the centre outwards hold this share of the samples at first, and then twice as many.
FIRST_RING = 1 / 32
# A ring counts as noisier than the rest if its level is so many times theirs.
EXCESS = 1.15


def whitening(samples: Tensor) -> tuple[Tensor, float]:
    """The matrix that makes the coils' noise white, and its level, from `samples` (coil, sample).

    The level is the root mean square over the coils, both before the matrix and after it.
    """
    coils, count = samples.shape
    if count < SAMPLES_PER_COIL * coils:
        raise InputError(
            f"there are {count} noise samples for each coil, and {coils} coils need at least "
            f"{SAMPLES_PER_COIL * coils}"
        )
    covariance = samples @ samples.mH / (2 * count)
    values, vectors = torch.linalg.eigh(covariance)
    if not values[0] > 1e-8 * values[-1]:
        raise InputError("the noise samples of one coil are zero, or a mixture of the others'")
    level = values.mean().sqrt()
    return vectors * (level / values.sqrt()) @ vectors.mH, float(level)


def _ranks(mask: Tensor) -> Tensor:
    """For each sample, the share of all samples that are nearer to the centre."""
    down, across = (torch.fft.fftshift(torch.fft.fftfreq(side)) for side in mask.shape)
    radius = down[:, None].hypot(across)[mask]
    return radius.argsort(stable=True).argsort() / len(radius)


def outer_level(kspace: Tensor, mask: Tensor) -> float:
    """The level of the outermost samples, which is at least that of the noise."""
    ranks = _ranks(mask)
    outer = kspace[:, mask][:, ranks >= (1 - OUTER) * ranks.max()]
    return float(torch.view_as_real(outer).square().mean().sqrt())


class Leftovers:
    """What least squares leaves of a `residual` in k-space, beside what it leaves of unit noise.

    Their ratio is the noise's variance, plus that of whatever else no image of so many `channels`
    explains. The noise stands in for counting degrees of freedom (Girard, 1989).
    """

    def __init__(self, residual: Tensor, mask: Tensor, maps: Tensor, channels: int) -> None:
        operator, self.mask, self.ranks = CoilMRI(maps, mask, channels), mask, _ranks(mask)
        data = operator.restrict(residual[None])
        both = torch.cat([data, normal(data, stream(0, "unit noise"))])
        ridge = RIDGE * maps.norm(dim=0).square()
        fitted = conjugate_gradients(
            lambda x: operator.adjoint(operator(x)) + ridge * x,
            operator.adjoint(both),
            SOLVER_STEPS,
        ).x
        self.data, self.noise = (both - operator(fitted)).square().mean((1, 3))

    def level(self, among: Tensor | None = None) -> float | None:
        """That of the samples `among` all, by default the outer ones, if enough is left."""
        among = self.ranks >= 1 - OUTER if among is None else among
        if not self.noise[among].mean() >= LEAST_LEFT:
            return None
        return float((self.data[among].sum() / self.noise[among].sum()).sqrt())

    def weights(self, level: float) -> Tensor:
        """Factors (height, width) that bring the misfit of every ring down to the noise's `level`.

        Errors of maps and phase grow with the signal, so they exceed the noise near the centre.
        Where whole lines are sampled, each line has one factor, which keeps inference fast.
        """
        rings = (self.ranks / FIRST_RING + 1).log2().floor()
        variances = torch.ones_like(self.data)
        for ring in rings.unique():
            if (own := self.level(rings == ring) or 0) > EXCESS * level:
                variances[rings == ring] = (own / level) ** 2
        grid = torch.ones(self.mask.shape).masked_scatter(self.mask, variances)
        for axis in 0, 1:
            if (self.mask.all(axis) == self.mask.any(axis)).all():
                grid = grid.mean(axis, keepdim=True)
        return self.mask * grid.rsqrt()
