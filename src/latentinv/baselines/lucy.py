"""The Richardson-Lucy iteration (Richardson, 1972; Lucy, 1974), stopped early."""

import math
from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor

from latentinv.arrays.tensors import spread_index, stream
from latentinv.baselines.choice import quality
from latentinv.baselines.problem import Estimate, NotApplicable, Problem
from latentinv.errors import InputError
from latentinv.operators import LinearOperator

MOST_ITERATIONS = 1000
# Tuning ends once it has gone this many times as far as its best iteration, and ten more.
PATIENCE = 1.5
TUNING_EXAMPLES = 16
# So many of the operator's columns are checked for negative entries.
PROBED_COLUMNS = 8
# Smaller values, as a share of the largest, are the rounding of a Fourier transform in float32.
ROUNDING = 1e-5


def richardson_lucy(problem: Problem, iterations: int | str = "validation") -> Estimate:
    """Climb the Poisson likelihood by x ← x A'(y / A x) / A'1, from a uniform image.

    The operator must have no negative entries. `iterations` is a number, or `validation` for the
    one that is best on the problem's examples. It is the estimate's `parameter`.
    """
    if iterations != "validation" and not (isinstance(iterations, int) and iterations > 0):
        raise InputError(f"iterations must be validation or a positive integer, got {iterations!r}")
    images, counts = [], []
    for index in problem.groups:
        operator = problem.operator.of(index[:1])
        _require_no_negative_entries(operator)
        count = iterations if isinstance(iterations, int) else _tuned(problem, index[:1])
        images.append(next(islice(iterates(problem.y[index], operator), count - 1, None)))
        counts += [count] * len(index)
    order = torch.cat(problem.groups).argsort()
    tuned = iterations == "validation"
    return Estimate(
        problem.images(torch.cat(images)[order].flatten(1)),
        parameter=torch.tensor(counts, dtype=torch.float64)[order],
        chosen={"rule": "validation" if tuned else "given"},
        warnings=[f"Richardson-Lucy was still improving after {MOST_ITERATIONS} iterations."]
        * (tuned and MOST_ITERATIONS in counts),
    )


def iterates(y: Tensor, operator: LinearOperator) -> Iterator[Tensor]:
    """The images (observation, *shape) after each iteration, without end. NaN is not measured.

    Read noise makes some values negative, and cutting them off would brighten the image. So a
    constant is added to both y and A x, as Snyder, Hammoud and White (1993) do.
    """
    seen, each = ~y.isnan(), (-1, *[1] * (y.ndim - 1))
    # In units of the largest value, float32 serves measurements of any size.
    unit = y.nan_to_num(0).abs().flatten(1).amax(1).clamp_min(1e-30)
    y = (y.nan_to_num(0) / unit.view(each)).float()
    shift = -y.flatten(1).amin(1).clamp_max(0).view(each)
    sensitivity = operator.adjoint(seen.float())
    reached, shape = sensitivity > ROUNDING * sensitivity.max(), (-1, *[1] * len(operator.shape))
    level = y.clamp_min(0).flatten(1).sum(1) / sensitivity.flatten(1).sum(1)
    x = level.view(shape).expand_as(sensitivity)
    while True:
        ratio = seen * (y + shift) / (operator(x) + shift).clamp_min(ROUNDING)
        x = x * (operator.adjoint(ratio).clamp_min(0) / sensitivity).where(reached, 1)
        yield x * unit.view(shape)


def _tuned(problem: Problem, index: Tensor) -> int:
    """The best number of iterations with the operator and the noise of one observation."""
    if not len(problem.examples):
        raise InputError("tuning needs examples; give some, or choose a number of iterations")
    operator, truth = problem.operator.of(index), problem.examples[:TUNING_EXAMPLES]
    y = problem.noise.of(problem.y, index).sample(operator(truth), stream(problem.seed, "tuning"))
    y, best, highest = y.masked_fill(problem.y[index].isnan(), torch.nan), 1, -math.inf
    for count, x in enumerate(islice(iterates(y, operator), MOST_ITERATIONS), 1):
        if (found := quality(problem, x, truth)) > highest:
            best, highest = count, found
        if count > PATIENCE * best + 10:
            break
    return best


def _require_no_negative_entries(operator: LinearOperator) -> None:
    pixels = math.prod(operator.shape)
    places = spread_index(pixels, PROBED_COLUMNS)
    impulses = torch.zeros(len(places), pixels).scatter_(1, places[:, None], 1)
    columns = operator(impulses.view(-1, *operator.shape))
    if columns.min() < -ROUNDING * columns.abs().max():
        raise NotApplicable("Richardson-Lucy needs an operator without negative entries")
