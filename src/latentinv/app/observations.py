"""A job's measurements: simulated from the data set, or read from files."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from latentinv.app.schema import Measured
from latentinv.data.arrays import read_batch
from latentinv.errors import InputError
from latentinv.operators import ForwardMap, Matrix
from latentinv.tensors import finite_tensor

MOST_HOLES = 0.05


@dataclass(frozen=True)
class Observations:
    """`y` (observation, *output_shape), with the true images and names where there are any."""

    y: Tensor
    truth: Tensor | None = None
    names: tuple[str, ...] = ()

    def of(self, index: Tensor) -> "Observations":
        names = tuple(self.names[i] for i in index.tolist()) if self.names else ()
        return Observations(self.y[index], None if self.truth is None else self.truth[index], names)


def order_of(operator: ForwardMap) -> str | None:
    """How the operator's vectors run through arrays, if it works on vectors."""
    return operator.order if isinstance(operator, Matrix) else None


def require_plain_order(names: Sequence[str], paired: str) -> None:
    """Refuse to pair files by position where y10 comes before y2, which few would expect."""
    padded = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), name) for name in names]
    for index in range(len(names) - 1):
        if padded[index] > padded[index + 1]:
            raise InputError(
                f"in name order {names[index]} comes before {names[index + 1]}, so the {paired} "
                "might pair with the wrong files; pad their numbers with zeros"
            )


def read_observations(settings: Measured, operator: ForwardMap, drawn: bool) -> Observations:
    """Where the operator picks entries of a grid, a file may hold the whole grid.

    Its mask may have been `drawn` at random, to thin out a complete measurement.
    """
    shapes, whole = [operator.output_shape], None
    if picked := operator.picked_rows():
        whole = picked[0].output_shape
        shapes.insert(0, whole)
    order = order_of(operator)
    try:
        y, names = read_batch(
            settings.path,
            settings.key,
            shapes,
            settings.batch_axis,
            order,
        )
    except InputError as error:
        shaped = " values of shape " in str(error)
        hint = f" (that is what the operator gives for images {operator.shape})" if shaped else ""
        raise InputError(f"observations.path: {error}{hint}") from None
    if operator.mask_count not in (None, len(y)):
        raise InputError(
            f"{settings.path} has {len(y)} observations, for {operator.mask_count} masks"
        )
    if operator.mask_count:
        require_plain_order(names, "masks")
    if picked and y.shape[1:] == whole:
        if drawn and (holes := float((y.nan_to_num(0) == 0).double().mean())) > MOST_HOLES:
            raise InputError(
                f"{holes:.0%} of {settings.path} is zero or NaN, as if it was not measured; "
                "give operator.mask, since a random mask would take holes for measurements"
            )
        rows = picked[1].expand(len(y), -1)
        y = y.flatten(1).gather(1, rows.clamp_min(0)).view(len(y), *operator.output_shape)
    padding = operator.padded_entries(len(y))
    for name, own in zip(names, y.masked_fill(padding, 0), strict=True):
        finite_tensor(own, f"observations.path: {name}")
    return Observations(
        y.masked_fill(padding, math.nan), _truth(settings, operator, names), tuple(names)
    )


def _numbers(names: Sequence[str]) -> list[list[int]]:
    return [[int(digits) for digits in re.findall(r"\d+", name)] for name in names]


def _truth(settings: Measured, operator: ForwardMap, names: list[str]) -> Tensor | None:
    """Paired by name where the two folders have the same names, and otherwise in order."""
    if settings.truth_path is None:
        return None
    truth, own = read_batch(
        settings.truth_path,
        settings.truth_key,
        [operator.shape],
        settings.batch_axis,
        order_of(operator),
    )
    if len(own) != len(names):
        raise InputError(
            f"{settings.truth_path} has {len(own)} images, for {len(names)} observations"
        )
    stems, wanted = ([Path(name).stem for name in each] for each in (own, names))
    if len(set(stems)) == len(stems) and set(stems) == set(wanted):
        places = {stem: place for place, stem in enumerate(stems)}
        truth = truth[torch.tensor([places[stem] for stem in wanted])]
    elif _numbers(own) != _numbers(names):
        require_plain_order(names, "true images")
        require_plain_order(own, "measurements")
    return finite_tensor(truth, settings.truth_path)
