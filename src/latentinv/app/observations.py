"""A job's measurements: simulated from the data set, or read from files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torch import Tensor

from latentinv.app.pairing import paired
from latentinv.app.schema import Measured
from latentinv.arrays.tensors import finite_tensor
from latentinv.data.arrays import read_batch
from latentinv.errors import InputError
from latentinv.operators import MRI, ForwardMap, Matrix, Subsampling
from latentinv.problem.checks import check_values

MOST_HOLES = 0.05


@dataclass(frozen=True)
class Observations:
    """`y` (observation, *output_shape), with the true images and names where there are any.

    `notes` say what was done to the files' values, as sentences that the run reports.
    """

    y: Tensor
    truth: Tensor | None = None
    names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def of(self, index: Tensor) -> "Observations":
        names = tuple(self.names[i] for i in index.tolist()) if self.names else ()
        truth = None if self.truth is None else self.truth[index]
        return replace(self, y=self.y[index], truth=truth, names=names)


def order_of(operator: ForwardMap) -> str | None:
    """How the operator's vectors run through arrays, if it works on vectors."""
    return operator.order if isinstance(operator, Matrix) else None


def read_observations(
    settings: Measured, operator: ForwardMap, drawn: bool, files: Sequence[Path] = ()
) -> Observations:
    """Where the operator picks entries of a grid, a file may hold the whole grid.

    Its mask may have been `drawn` at random, to thin out a complete measurement. Masks that
    were read from files are put into the order of the observations, in `operator` itself.
    Where the images differ in size, `files` are those of the operator's.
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
            files=files,
        )
    except InputError as error:
        shaped = " values of shape " in str(error)
        hint = f" (that is what the operator gives for images {operator.shape})" if shaped else ""
        raise InputError(f"observations.path: {error}{hint}") from None
    if operator.mask_count not in (None, len(y)):
        raise InputError(
            f"{settings.path} has {len(y)} observations, for {operator.mask_count} masks"
        )
    align_masks(operator, names)
    if (picked := operator.picked_rows()) and y.shape[1:] == whole:
        if drawn and (holes := float((y.nan_to_num(0) == 0).double().mean())) > MOST_HOLES:
            raise InputError(
                f"{holes:.0%} of {settings.path} is zero or NaN, as if it was not measured; "
                "give operator.mask, since a random mask would take holes for measurements, or "
                "operator=identity if the holes are NaN"
            )
        rows = picked[1].expand(len(y), -1)
        y = y.flatten(1).gather(1, rows.clamp_min(0)).view(len(y), *operator.output_shape)
    padding = operator.padded_entries(len(y))
    y = y.masked_fill(padding, math.nan)
    for name, own in zip(names, y, strict=True):
        check_values(own, f"observations.path: {name}")
    truth = true_images(settings, operator, names, mixed=bool(files))
    return Observations(y, truth, tuple(names))


def align_masks(operator: ForwardMap, names: list[str]) -> None:
    for part in operator.modules():
        if isinstance(part, Subsampling | MRI) and len(part.mask_names) > 1:
            places = paired(names, part.mask_names, "masks")
            part.load_state_dict(part.of(places).state_dict())
            part.mask_names = [part.mask_names[place] for place in places.tolist()]


def true_images(
    settings: Measured, operator: ForwardMap, names: list[str], mixed: bool
) -> Tensor | None:
    if settings.truth_path is None:
        return None
    truth, own = read_batch(
        settings.truth_path,
        settings.truth_key,
        [operator.shape],
        settings.batch_axis,
        order_of(operator),
        mixed=mixed,
    )
    places = paired(names, own, f"true images in {settings.truth_path}")
    return finite_tensor(truth[places], settings.truth_path)
