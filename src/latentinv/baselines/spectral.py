"""The pseudoinverse and the truncated singular value decomposition."""

import dataclasses

import torch
from torch import Tensor

from latentinv.baselines.choice import Family, Solve, regularised
from latentinv.baselines.problem import Estimate, Problem
from latentinv.baselines.system import System

ROUNDING = 1e-13


def _family(system: System) -> dict[str, Family]:
    def bind(y: Tensor) -> Solve:
        # A matrix-free spectrum is large, so it is kept only for a batch as small as a tuning one.
        kept = system.singular_values(y) if len(y) <= system.most_decomposed else None

        def solve(cutoff: Tensor) -> Tensor:
            images = []
            for rows in torch.arange(len(y)).split(system.most_decomposed):
                values, coefficients, synthesis = kept or system.singular_values(y[rows])
                # The margin keeps equal singular values together.
                used = values > cutoff[rows] * values.amax(1, keepdim=True) * (1 - 1e-9)
                images.append(synthesis((coefficients / values).where(used & (values > 1e-290), 0)))
            return torch.cat(images)

        return solve

    grid = torch.logspace(-7, 0, 71).tolist()
    return {"": Family(bind, guess=0.01, grid=grid, examples=min(system.most_decomposed, 24))}


def tsvd(problem: Problem, cutoff: float | str = "validation") -> Estimate:
    """Keep the singular values of the whitened operator above `cutoff` times the largest.

    `cutoff` is a number, `validation` or `morozov`.
    """
    return regularised(problem.stabilised, cutoff, _family)


def minimum_norm(problem: Problem) -> Estimate:
    """Of the images that fit the data best, the one of least norm."""
    return dataclasses.replace(tsvd(problem, ROUNDING), parameter=None, chosen={})
