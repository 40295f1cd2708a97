"""Tikhonov regularisation."""

from functools import partial

from latentinv.baselines.choice import Family, regularised
from latentinv.baselines.differences import smoother
from latentinv.baselines.krylov import Product
from latentinv.baselines.problem import Estimate, Problem
from latentinv.baselines.system import System
from latentinv.errors import InputError


def tikhonov(
    problem: Problem, weight: float | str = "validation", penalty: str | None = None
) -> Estimate:
    """Minimise |A x - y|² + `weight` |L x|², with the misfit in units of the noise.

    `weight` is a number, `validation` or `morozov`. The `penalty` L is `identity` or `gradient`.
    With None, validation picks the better one, and the other rules take the identity.
    """
    # The gradient leaves a constant image free, and a tiny penalty on it stands in for none.
    least = 1e-3 / max(problem.shape) ** 2
    spreads: dict[str, Product] = {
        "identity": lambda x: x,
        "gradient": smoother(problem.shape, lambda values: 1 / values.clamp_min(least)),
    }
    if penalty is not None and penalty not in spreads:
        raise InputError(f"penalty must be identity or gradient, got {penalty!r}")
    names = list(spreads) if penalty is None and weight == "validation" else [penalty or "identity"]

    def family(system: System, name: str) -> Family:
        fit = system.fitter(spreads[name])
        return Family(lambda y: partial(fit, y), guess=4 / system.typical**2)

    return regularised(problem, weight, lambda system: {n: family(system, n) for n in names})
