"""Total variation within the value range, by a preconditioned primal-dual method.

It is that of Chambolle and Pock (2011) with over-relaxation, and with a periodic convolution as the
image's metric: the near-circulant splitting of Ryu, Ko and Won (arXiv 1810.13100). A step takes one
product with A and one with A', and no linear system is solved.
"""

import math
from functools import partial

import torch
from torch import Tensor

from latentinv.baselines.choice import Family, Solve, regularised
from latentinv.baselines.circulant import convolution, laplacian
from latentinv.baselines.differences import gradient, gradient_adjoint
from latentinv.baselines.problem import Estimate, Problem
from latentinv.baselines.system import FreeSystem, System
from latentinv.linalg.krylov import lanczos

MOST_STEPS = 3000
# A solve ends once a step moves the image and the edges' dual by this share of the contrast.
# With little noise the image moves slowly and far, so a looser draft would pick a wrong weight.
TOLERANCE, DRAFT_TOLERANCE = 5e-5, 3e-4
CHECK_EVERY = 5
# These four set the pace and not the result. They were chosen on validation photographs, head
# slices and digits. The dual steps of the data and of the range are relative to that of the edges.
SHRINKAGE = 0.3
DATA_STEP, RANGE_STEP = 0.5, 0.5
RELAXATION = 1.8
# Lanczos' method finds the largest eigenvalue from below, so it gets a margin.
LANCZOS_STEPS, MARGIN = 12, 1.05
START_STEPS = 4
# The quality is flat around the best weight, so examples of this many values in all find it.
TUNING_VALUES = 2**16


def tv(problem: Problem, weight: float | str = "validation") -> Estimate:
    """Minimise |A x - y|² / 2 + `weight` TV(x), with the misfit in units of the noise.

    TV is isotropic, and joint over channels. `weight` is a number, `validation` or `morozov`.
    """
    problem = problem.stabilised.with_algebra(matrix_free=True)
    steps = problem.most_steps or MOST_STEPS
    settled: dict[System, bool] = {}

    def families(system: System) -> dict[str, Family]:
        assert isinstance(system, FreeSystem)
        splitting = _Splitting(system, problem.value_range)
        final = partial(splitting.bind, steps, TOLERANCE, settled)
        draft = partial(splitting.bind, math.ceil(steps / 4), DRAFT_TOLERANCE, {})
        examples = max(TUNING_VALUES // math.prod(problem.shape), 1)
        return {"": Family(final, 2 / system.typical, examples=examples, draft=draft)}

    estimate = regularised(problem, weight, families)
    if not all(settled.values()):
        estimate.warnings.append(f"Total variation had not settled after {steps} steps.")
    return estimate


class _Splitting:
    """The step sizes for one system, which serve all data and all weights."""

    def __init__(self, system: FreeSystem, value_range: tuple[float, float] | None) -> None:
        self.system, self.shape, self.value_range = system, system.shape, value_range
        self.data_step = DATA_STEP / (float(system.response.mean()) or 1.0)
        metric = self.data_step * system.response + laplacian(self.shape) + RANGE_STEP
        root = convolution(metric.rsqrt().float(), self.shape)

        def relative_to_metric(x: Tensor) -> Tensor:
            x = root(x)
            return root(self.data_step * system.gram(x) + self._roughness(x) + RANGE_STEP * x)

        # The method converges if the metric is at least the sum of the three terms above.
        small = lanczos(relative_to_metric, system.probe.float(), LANCZOS_STEPS)[0]
        excess = MARGIN * float(torch.linalg.eigvalsh(small.double())[-1])
        self.inverse_metric = convolution((1 / (excess * metric)).float(), self.shape)

    def _roughness(self, x: Tensor) -> Tensor:
        return gradient_adjoint(gradient(x.view(-1, *self.shape))).flatten(1)

    def _start(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The uniform level (batch, 1) that fits `y` best, and a smooth fit to the rest."""
        system, weight = self.system, 0.1 / self.data_step
        uniform = system.forward(torch.ones_like(system.probe))
        # An operator may be blind to the level, as one that takes differences is.
        level = y @ uniform.T / (uniform.square().sum() + 1e-6 * system.precision + 1e-300)
        rest = system.solve(
            system.back((y - level * uniform).float()),
            lambda x: weight * (self._roughness(x) + 0.01 * x),
            weight * (laplacian(self.shape) + 0.01),
            START_STEPS,
            DRAFT_TOLERANCE,
        )
        return level, rest.x

    def bind(self, steps: int, tolerance: float, settled: dict[System, bool], y: Tensor) -> Solve:
        """`settled` tells whether the latest solve met its `tolerance` within so many `steps`."""
        system, each = self.system, (-1, *[1] * len(self.shape))
        # The iteration sees (image - level) / contrast, for which float32 is enough in any unit.
        level, x = self._start(y)
        contrast = x.double().std(1, correction=0, keepdim=True) + 1e-6 * level.abs() + 1e-30
        data = ((y - level * system.forward(torch.ones_like(system.probe))) / contrast).float()
        ends = self.value_range or (-math.inf, math.inf)
        low, high = (((end - level) / contrast).float().view(each) for end in ends)
        # Each solve starts from the last, which a search over weights leaves close by.
        x = (x / contrast).float().view(-1, *self.shape)
        residual, edges, outside = torch.zeros_like(data), gradient(0 * x), torch.zeros_like(x)

        def solve(weight: Tensor) -> Tensor:
            # The objective is scaled so that TV has the weight `SHRINKAGE`.
            decay = (1 / (1 + self.data_step * weight / (SHRINKAGE * contrast))).float()
            for step in range(1, steps + 1):
                pull = gradient_adjoint(edges).add_(system.back(residual).view_as(x))
                move = self.inverse_metric(pull.add_(outside, alpha=RANGE_STEP))
                ahead = x.sub(move, alpha=2)
                x.sub_(move, alpha=RELAXATION)
                gap = system.forward(ahead.flatten(1)).sub_(data)
                residual.lerp_(residual.add(gap, alpha=self.data_step).mul_(decay), RELAXATION)
                field = gradient(ahead).add_(edges)
                squared = field.square().sum((0, 2), keepdim=True).clamp_min_(SHRINKAGE**2)
                change = field.mul_(squared.rsqrt_().mul_(SHRINKAGE)).sub_(edges)
                edges.add_(change, alpha=RELAXATION)
                if self.value_range:
                    ahead += outside
                    outside.lerp_(ahead.sub_(ahead.maximum(low).minimum(high)), RELAXATION)
                if step % CHECK_EVERY == 0:
                    moved = (change.square().sum(0) + move.square()).flatten(1).mean(1).sqrt()
                    settled[system] = bool(moved.max() < tolerance)
                    if settled[system]:
                        break
            return (level + contrast * x.flatten(1)).clamp(*ends)

        settled[system] = False
        return solve
