"""Working through the observations in blocks that share their operator and their noise."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from latentinv.inference.solver import Parts, Solver
from latentinv.noise import Noise
from latentinv.operators import ForwardMap
from latentinv.problem.grouping import alike_groups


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
    for group in alike_groups(y, operator, noise):
        tests, gross = solver.screen(y[group], operator.of(group[:1]), noise.of(y, group[:1]))
        for block in torch.arange(len(group)).split(solver.size):
            for brief in False, True:
                if len(rows := block[gross[block] == brief]):
                    parts = solver.block(group, rows, first + int(group[rows[0]]), home, brief)
                    yield group[rows], parts | {name: own[rows] for name, own in tests.items()}
