"""Rebuilding the conditionals of a finished inversion of small images, to draw further images."""

from collections.abc import Iterator

import torch

from latentinv.inference.fixed_size.conditional import Conditional
from latentinv.inference.fixed_size.dense.algebra import DenseGroup
from latentinv.inference.fixed_size.dense.local_residual import local_conditional
from latentinv.inference.fixed_size.model import Model
from latentinv.inference.results import Locality
from latentinv.problem.matrices import Measurements


def conditionals(
    model: Model, measurements: Measurements, locality: Locality | None
) -> Iterator[tuple[int, Conditional]]:
    """Each observation's index and its p(x | z, y), in the order of their groups."""
    for index in measurements.groups:
        group = DenseGroup(model, measurements.whitened(index, model.prior.units, model.device))
        for row, number in enumerate(index.tolist()):
            if locality is None:
                yield number, group.conditional(row)
            else:
                own = locality.subset(torch.tensor([number]))
                yield number, local_conditional(model, group.whitened, group.data[row], own)[0]
