"""Whether a measurement is as strong as the prior's images would give. It needs no inversion.

A decoder can draw images that are much fainter than any that it has seen, so a measurement at half
its strength, or in the wrong unit, may still fit well.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from latentinv.arrays.batch import Batch
from latentinv.arrays.tensors import stream
from latentinv.inference.fit.p_values import upper_tail
from latentinv.inference.fixed_size.model import Model
from latentinv.noise import GaussianNoise
from latentinv.problem.problem import Problem
from latentinv.system.memory import in_chunks

# The reference measurements hold at most so many values, unless that leaves under `FEWEST_IMAGES`.
MEASURED_VALUES = 2**23
FEWEST_IMAGES = 64
# A first look at so many images clears each observation whose p-values are both above `ORDINARY`.
FIRST_IMAGES, ORDINARY = 128, 0.1
# Beside the kernel's unit diagonal. It was the most powerful on validation digits and phantoms.
RIDGE = 0.1
# Decoded images are softer than real ones, which may be this many times as strong without a fault.
SOFTER = 1.3
# A measurement this many times as strong as any of the reference is not worth sampling for long.
GROSS = 4.0


@dataclass(frozen=True)
class Amplitudes(Batch):
    """For each observation, the two one-sided p-values, and whether it is grossly too strong."""

    p_faint: Tensor
    p_bright: Tensor
    gross: Tensor


def check_amplitudes(problem: Problem, model: Model, seed: int) -> Amplitudes:
    """Compare observations that are alike with measurements of the reference images."""
    most = min(
        max(MEASURED_VALUES // problem.y[0].numel(), FEWEST_IMAGES), len(model.reference.images)
    )
    first = _compared(problem, model, min(FIRST_IMAGES, most), seed)
    cleared = (first.p_faint.minimum(first.p_bright) > ORDINARY) & ~first.gross
    if cleared.all() or most <= FIRST_IMAGES:
        return first
    return first.combined(
        lambda own, full: own.where(cleared, full), _compared(problem, model, most, seed)
    )


def _compared(problem: Problem, model: Model, count: int, seed: int) -> Amplitudes:
    """The tests against the first `count` reference images.

    A wrong gain changes a measurement's norm and leaves its direction alone, while the direction
    tells much of what the norm should be: a bold digit from a thin one, say. So the statistic is
    the log norm, less its prediction from the direction by kernel ridge regression.
    """
    y, operator, noise = problem.y, problem.operator, problem.noise
    seen, generator = ~y[0].flatten().isnan(), stream(seed, "amplitude")
    prior = model.prior
    images = prior.units(model.reference.images[:count]).unflatten(1, prior.shape)
    clean = in_chunks(operator, images, model.pixels)
    clean = clean[clean.flatten(1).isfinite().all(1)]
    std = noise.factor(y[:1].shape) if isinstance(noise, GaussianNoise) and not noise.full else 1

    def standardised(values: Tensor) -> Tensor:
        return (values.flatten(1).double() / std)[:, seen]

    reference, observed = standardised(noise.sample(clean, generator)), standardised(y)
    repeated = standardised(noise.sample(clean[:FEWEST_IMAGES], generator))
    # A measurement that is weaker than its noise says nothing more about the signal.
    floor = (reference[: len(repeated)] - repeated).norm(dim=1).median() / math.sqrt(2)
    usual, found = (
        own.norm(dim=1).clamp_min(float(floor) + 1e-300).log() for own in (reference, observed)
    )
    left_out, predicted = _regression(reference, usual, observed)
    margin = 0.0 if model.reference.real else math.log(SOFTER)
    return Amplitudes(
        p_faint=upper_tail(predicted - found, -left_out),
        p_bright=upper_tail(found - predicted - margin, left_out),
        gross=found > usual.max() + math.log(GROSS),
    )


def _regression(known: Tensor, values: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Fit `values` (point,) to the directions of `known` (point, entry), with a Gaussian kernel.

    Returns the leave-one-out residuals (Rasmussen and Williams, 2006, equation 5.12), and the
    predictions for the directions of `wanted`.
    """
    known, wanted = (nn.functional.normalize(own, eps=1e-300) for own in (known, wanted))
    distances, mean = 2 - 2 * known @ known.T, values.mean()
    width = distances.mean().clamp_min(1e-12)
    kernel = (-distances / width).exp()
    kernel.diagonal().add_(RIDGE)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
    weights = inverse @ (values - mean)
    predicted = mean + ((2 * wanted @ known.T - 2) / width).exp() @ weights
    return weights / inverse.diagonal(), predicted
