"""Total variation within the value range, by the alternating direction method of multipliers."""

import torch
from torch import Tensor

from latentinv.baselines.choice import Family, Solve, regularised
from latentinv.baselines.differences import gradient, gradient_adjoint, smoother
from latentinv.baselines.problem import Estimate, Problem
from latentinv.baselines.system import System

MOST_STEPS = 3000
TOLERANCE = 2e-4
SHRINKAGE = 0.1
RELAXATION = 1.8
INNER_STEPS = 6


def tv(problem: Problem, weight: float | str = "validation") -> Estimate:
    """Minimise |A x - y|² / 2 + `weight` TV(x), with the misfit in units of the noise.

    TV is isotropic, and joint over channels. `weight` is a number, `validation` or `morozov`.
    """
    problem, settled = problem.stabilised, list[bool]()
    estimate = regularised(problem, weight, lambda system: {"": _family(problem, system, settled)})
    if not all(settled):
        estimate.warnings.append(f"Total variation had not settled after {MOST_STEPS} steps.")
    return estimate


def _family(problem: Problem, system: System, settled: list[bool]) -> Family:
    """The splitting is (∇x, x) = (edges, image), with the range imposed on the second.

    `settled` gets one more entry, which tells whether the latest solve met its tolerance.
    """
    settled.append(False)
    spread = smoother(problem.shape, lambda values: 1 / (1 + values))
    fit, shape = system.fitter(spread), problem.shape

    def bind(y: Tensor) -> Solve:
        # Each solve starts from the last, which a search over weights leaves close by.
        state = y.new_zeros(3, len(y), *shape)
        contrast: list[Tensor] = []

        def solve(weight: Tensor) -> Tensor:
            nonlocal state
            if not contrast:
                first = problem.clip(fit(y, weight / system.typical))
                contrast.append((first.std(1) + 1e-3 * first.abs().mean(1)).clamp_min(1e-100))
            # The shrinkage, which sets the pace, is a fixed share of the image's contrast.
            shrinkage = SHRINKAGE * contrast[0].view(-1, 1, 1, 1)
            tie = weight / shrinkage.view(-1, 1)
            for step in range(MOST_STEPS):
                length = state[:2].square().sum((0, 2), keepdim=True).sqrt()
                edges = state[:2] * (1 - shrinkage / length).clamp_min(0)
                split = torch.cat([edges, problem.clip(state[2:])])
                wanted = 2 * split - state
                centre = spread((gradient_adjoint(wanted[:2]) + wanted[2]).flatten(1))
                x = (centre + fit(y - system.forward(centre), tie, INNER_STEPS)).view(-1, *shape)
                change = torch.cat([gradient(x), x[None]]) - split
                state = state + RELAXATION * change
                if step % 5 == 4:
                    moved = change.square().sum(0).flatten(1).mean(1).sqrt()
                    settled[-1] = bool((moved < TOLERANCE * contrast[0]).all())
                    if settled[-1]:
                        break
            return problem.clip(state[2]).flatten(1)

        return solve

    return Family(bind, guess=2 / system.typical, examples=24)
