"""Tikhonov regularisation."""

from functools import partial

import torch
from torch import Tensor

from latentinv.baselines.choice import Family, Solve, regularised
from latentinv.baselines.differences import gradient, gradient_adjoint, smoother
from latentinv.baselines.krylov import Product
from latentinv.baselines.problem import Estimate, Problem
from latentinv.baselines.system import System
from latentinv.errors import InputError
from latentinv.linalg.krylov import conjugate_gradients, relative

# The relative residual at which a solve with bounded steps ends.
TOLERANCE = 1e-5


def tikhonov(
    problem: Problem, weight: float | str = "validation", penalty: str | None = None
) -> Estimate:
    """Minimise |A x - y|² + `weight` |L x|², with the misfit in units of the noise.

    `weight` is a number, `validation` or `morozov`. The `penalty` L is `identity` or `gradient`.
    With None, validation picks the better one, and the other rules take the identity.
    """
    problem = problem.stabilised
    # The gradient leaves a constant image free, and a tiny penalty on it stands in for none.
    least = 1e-3 / max(problem.shape) ** 2
    spreads: dict[str, Product] = {
        "identity": lambda x: x,
        "gradient": smoother(problem.shape, lambda values: 1 / values.clamp_min(least)),
    }
    if penalty is not None and penalty not in spreads:
        raise InputError(f"penalty must be identity or gradient, got {penalty!r}")
    names = list(spreads) if penalty is None and weight == "validation" else [penalty or "identity"]

    settled: list[bool] = []

    def family(system: System, name: str) -> Family:
        guess = 4 / system.typical**2
        if problem.matrix_free and problem.most_steps:
            return Family(partial(_normal_equations, problem, system, name, settled), guess)
        fit = system.fitter(spreads[name])
        return Family(lambda y: partial(fit, y), guess)

    estimate = regularised(problem, weight, lambda system: {n: family(system, n) for n in names})
    if not all(settled):
        estimate.warnings.append(f"Tikhonov had not settled after {problem.most_steps} steps.")
    return estimate


def _normal_equations(
    problem: Problem, system: System, penalty: str, settled: list[bool], y: Tensor
) -> Solve:
    """Solves (A'A + weight L'L) x = A'y, which takes few steps near the best weight.

    A solve for the measurements themselves adds to `settled` whether it met its tolerance.
    """
    target = system.back(y)
    x = torch.zeros_like(target)

    def solve(weight: Tensor) -> Tensor:
        def times(v: Tensor) -> Tensor:
            images = v.view(-1, *problem.shape)
            rough = gradient_adjoint(gradient(images)) if penalty == "gradient" else images
            return system.back(system.forward(v)) + weight * rough.flatten(1)

        # Each solve starts from the last, which a search over weights leaves close by.
        nonlocal x
        steps = problem.most_steps or 0
        x, _, solved = conjugate_gradients(times, target, steps, x, stop=relative(TOLERANCE))
        if y is system.data:
            settled.append(solved)
        return x

    return solve
