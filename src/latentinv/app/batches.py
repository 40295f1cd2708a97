"""A job's observations as batches, each with one image size, one operator and its noise."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from latentinv.app.building import build
from latentinv.app.factories import operator_of
from latentinv.app.observations import Observations, order_of, read_observations
from latentinv.app.pairing import require_plain_order
from latentinv.app.schema import Config, Measured
from latentinv.app.shapes import GIVE_SHAPE
from latentinv.arrays.missing import filled
from latentinv.arrays.padding import by_shape
from latentinv.arrays.tensors import Shape, image_shape, stream
from latentinv.errors import InputError
from latentinv.inference.scoring import simulate
from latentinv.noise import Noise
from latentinv.operators import ForwardMap


@dataclass(frozen=True)
class Batch:
    """The `observations` at `index` among a job's. `first` is as for `invert`."""

    index: Tensor
    operator: ForwardMap
    noise: Noise
    observations: Observations
    first: int = 0

    @property
    def missing(self) -> int:
        """How many values were not measured."""
        y = self.observations.y
        return int((y.isnan() & ~self.operator.padded_entries(len(y))).sum())

    def within(self, part: range) -> "Batch":
        """Those of its observations that are in `part`, counted from the start of that."""
        rows = ((self.index >= part.start) & (self.index < part.stop)).nonzero()[:, 0]
        return replace(self.of(rows), index=self.index[rows] - part.start)

    def of(self, rows: Tensor) -> "Batch":
        """Some of its observations, which follow each other."""
        y, first = self.observations.y, self.first + int(rows[0])
        parts = self.operator.of(rows), self.noise.of(y, rows), self.observations.of(rows)
        return Batch(self.index[rows], *parts, first)


def simulated_operator(
    config: Config, group: str, shape: Shape, count: int, mixed: bool = False
) -> ForwardMap:
    """That of the config's `operator` or `simulation`, for `count` images of `shape`."""
    operator = operator_of(getattr(config, group), group, shape, mixed)
    if not operator.mask_count:
        return operator
    if operator.mask_count < count:
        raise InputError(
            f"{group} has {operator.mask_count} masks, and observations.count is {count}"
        )
    return operator.of(torch.arange(count))


def noise_of(
    config: Config,
    operator: ForwardMap,
    count: int,
    names: Sequence[str] = (),
    measured: Tensor | None = None,
) -> Noise:
    """The noise of `count` observations, checked against the `measured` values if these are all."""
    shape = operator.output_shape
    y = torch.zeros(()).expand(count, *shape) if measured is None else filled(measured)
    context = {"shape": shape, "count": count, "flattened": order_of(operator), "names": names}
    noise = build(config.noise, "noise", **context)
    try:
        noise.check(y)
    except InputError as error:
        raise InputError(f"noise: {error}") from None
    # Levels from a file were paired with the observations when it was read.
    if names and noise.levels(y).any() and not config.noise.arguments.get("path"):
        require_plain_order(names, "noise levels")
    return noise


def _noise_at(
    config: Config, operator: ForwardMap, index: Tensor, count: int, names: Sequence[str] = ()
) -> Noise:
    """That of the observations at `index`, since a list of levels runs over those of all sizes."""
    noise = noise_of(config, operator, count, names)
    if len(index) == count:
        return noise
    return noise.of(torch.zeros(()).expand(count, *operator.output_shape), index)


def simulated_batches(config: Config, truths: Sequence[Tensor]) -> list[Batch]:
    """Measure the images `truths`, each of which is (channel, height, width)."""
    groups, batches, first = by_shape([own.shape for own in truths]), [], 0
    for index in groups:
        truth = torch.stack([truths[number] for number in index.tolist()])
        given = image_shape(truth.shape[1:]), len(truth), len(groups) > 1
        operator = actual = simulated_operator(config, "operator", *given)
        if config.simulation is not None:
            actual = simulated_operator(config, "simulation", *given)
            if actual.output_shape != operator.output_shape:
                raise InputError(
                    f"simulation gives measurements {actual.output_shape}, "
                    f"and operator {operator.output_shape}"
                )
        noise = _noise_at(config, operator, index, len(truths))
        # With one seed, the sizes would share their noise.
        seed = stream(config.seed, "size", first).initial_seed() if first else config.seed
        observations = Observations(simulate(truth, actual, noise, seed), truth)
        batches.append(Batch(index, operator, noise, observations, first))
        first += len(index)
    return batches


def measured_batches(config: Config, settings: Measured, shapes: dict[Path, Shape]) -> list[Batch]:
    """Read the files of `shapes`, which has the shape of each one's images."""
    files, drawn = list(shapes), config.operator.arguments.get("mask", "") is None
    groups, read = by_shape(list(shapes.values())), []
    for index in groups:
        own, mixed = [files[number] for number in index.tolist()], len(groups) > 1
        operator = operator_of(config.operator, "operator", shapes[own[0]], mixed, settings)
        read.append((operator, read_observations(settings, operator, drawn, own if mixed else ())))
    if len(read) == 1:
        ((operator, found),) = read
        noise = noise_of(config, operator, len(found.y), found.names, found.y)
        return [Batch(torch.arange(len(found.y)), operator, noise, found)]
    # An item's name is that of its file, with [n] after it if the file holds several.
    place = {file.name: number for number, file in enumerate(files)}
    names = [name for _, found in read for name in found.names]
    names.sort(key=lambda name: place[name if name in place else name.rpartition("[")[0]])
    numbers, batches, first = {name: number for number, name in enumerate(names)}, [], 0
    for operator, found in read:
        index = torch.tensor([numbers[name] for name in found.names])
        noise = _noise_at(config, operator, index, len(names), names)
        batches.append(Batch(index, operator, noise, found, first))
        first += len(index)
    return batches


def first_that_fits(
    config: Config, settings: Measured, candidates: Iterable[dict[Path, Shape]]
) -> list[Batch]:
    """The batches under the first of `candidates` that the files allow, or the last refusal."""
    refusal = InputError(
        f"{settings.path} does not tell the image's size under this operator, or its values have "
        f"other axes than the prior's images; {GIVE_SHAPE}"
    )
    for shapes in candidates:
        try:
            return measured_batches(config, settings, shapes)
        except InputError as error:
            unsure = " values of shape " in str(error) and not settings.shape
            refusal = InputError(f"{error}; or {GIVE_SHAPE}") if unsure else error
    raise refusal
