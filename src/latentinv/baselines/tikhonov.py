"""Tikhonov regularisation."""

from functools import partial

import torch
from torch import Tensor

from latentinv.baselines.choice import Family, Solve, regularised
from latentinv.baselines.circulant import laplacian
from latentinv.baselines.differences import gradient, gradient_adjoint, smoother
from latentinv.baselines.problem import Estimate, Problem
from latentinv.baselines.system import FreeSystem, System
from latentinv.errors import InputError

PENALTIES = ("identity", "gradient")
MOST_STEPS = 2000
# The relative error at which a matrix-free solve ends: with no bound on its steps, with one, and
# in tuning, which only has to tell qualities a hundredth of a decibel apart.
EXACT_TOLERANCE, TOLERANCE, DRAFT_TOLERANCE = 1e-7, 1e-4, 1e-3


def tikhonov(
    problem: Problem, weight: float | str = "validation", penalty: str | None = None
) -> Estimate:
    """Minimise |A x - y|² + `weight` |L x|², with the misfit in units of the noise.

    `weight` is a number, `validation` or `morozov`. The `penalty` L is `identity` or `gradient`.
    With None, validation picks the better one, and the other rules take the identity.
    """
    if penalty is not None and penalty not in PENALTIES:
        raise InputError(f"penalty must be identity or gradient, got {penalty!r}")
    names = PENALTIES if penalty is None and weight == "validation" else [penalty or "identity"]
    problem = problem.stabilised
    steps = problem.most_steps or MOST_STEPS
    tolerance = TOLERANCE if problem.most_steps else EXACT_TOLERANCE
    settled: dict[System, bool] = {}

    def family(system: System, name: str) -> Family:
        guess = 4 / system.typical**2
        if isinstance(system, FreeSystem):
            # In tuning, each solve goes on from the last, so it needs few steps of its own.
            final = partial(_normal_equations, system, name, steps, tolerance, settled)
            draft = partial(_normal_equations, system, name, steps // 8 + 1, DRAFT_TOLERANCE, {})
            # Small weights take the most steps, so the search comes from above.
            return Family(final, max(guess, system.precision / 2), draft=draft)
        # The gradient leaves a constant image free, and a tiny penalty on it stands in for none.
        least = 1e-3 / max(problem.shape) ** 2
        spread = smoother(problem.shape, lambda values: 1 / values.clamp_min(least))
        fit = system.fitter(spread if name == "gradient" else lambda x: x)
        return Family(lambda y: partial(fit, y), guess)

    estimate = regularised(problem, weight, lambda system: {n: family(system, n) for n in names})
    if not all(settled.values()):
        estimate.warnings.append(f"Tikhonov had not settled after {steps} steps.")
    return estimate


def _normal_equations(
    system: FreeSystem,
    penalty: str,
    steps: int,
    tolerance: float,
    settled: dict[System, bool],
    y: Tensor,
) -> Solve:
    """Solves (A'A + weight L'L) x = A'y. `settled` tells whether the latest solve ended in time."""
    shape, target = system.shape, system.back(y)
    response = laplacian(shape) if penalty == "gradient" else torch.ones(())
    x = None

    def solve(weight: Tensor) -> Tensor:
        def times(v: Tensor) -> Tensor:
            images = v.view(-1, *shape)
            rough = gradient_adjoint(gradient(images)) if penalty == "gradient" else images
            return weight.to(v) * rough.flatten(1)

        # Each solve starts from the last, which a search over weights leaves close by.
        nonlocal x
        own = weight.view(-1, *[1] * len(shape)) * response
        x, _, settled[system] = system.solve(target, times, own, steps, tolerance, x)
        return x

    return solve
