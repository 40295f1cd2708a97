"""Working through the observations in blocks that share their operator and their noise."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from latentinv.inference.fit.amplitude import check_amplitudes
from latentinv.inference.grouping import alike_groups
from latentinv.inference.solver import Parts, Solver
from latentinv.noise import Noise
from latentinv.operators import ForwardMap
from latentinv.priors.density import DensityPrior


def blocks(
    solver: Solver[Any],
    y: Tensor,
    operator: ForwardMap,
    noise: Noise,
    first: int,
    home: Path | None,
) -> Iterator[tuple[Tensor, Parts]]:
    """Each block's indices among `y`, and its results. They are kept under `home`.

    A gross misfit has a narrow posterior far from the prior, which would hold up its neighbours
    for a result that means nothing. So it gets a block of its own, and only a few draws.
    """
    model = solver.model
    for group in alike_groups(y, operator, noise):
        tests: Parts = {}
        gross = torch.zeros(len(group), dtype=torch.bool)
        # A density is made by hand, and is often far wider than the values that it is meant for.
        if not isinstance(model.prior, DensityPrior):
            with solver.timed("fit_check"):
                shared = operator.of(group[:1]), noise.of(y, group[:1])
                found = check_amplitudes(y[group], *shared, model, solver.seed)
            tests, gross = {"p_faint": found.p_faint, "p_bright": found.p_bright}, found.gross
        for block in torch.arange(len(group)).split(solver.size):
            for brief in False, True:
                if len(rows := block[gross[block] == brief]):
                    parts = solver.block(group, rows, first + int(group[rows[0]]), home, brief)
                    yield group[rows], parts | {name: own[rows] for name, own in tests.items()}
