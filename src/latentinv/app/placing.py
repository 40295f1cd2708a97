"""Where a job's images lie in space, as far as the files behind them tell."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numpy as np

from latentinv import data
from latentinv.app.job import Job
from latentinv.app.pairing import paired
from latentinv.app.schema import Choice, Files, Leaves, Measured, Simulated
from latentinv.app.shapes import COMPOSED, DOWNSAMPLING
from latentinv.arrays.geometry import Place
from latentinv.data.arrays import files_at
from latentinv.data.folders import listed
from latentinv.data.formats import holds_pictures, open_array
from latentinv.data.places import places_in
from latentinv.errors import InputError
from latentinv.inference.posterior import Posterior
from latentinv.results.export import PLACED
from latentinv.results.shards import shard_range

# Only these are known to leave each pixel where it is. Equal shapes show nothing, since a
# sinogram or k-space may have the image's.
SAME_GRID = ("Identity", "blur", "subsampling")


def places_of(job: Job, posterior: Posterior) -> list[Place | None]:
    """One for each observation, from its measurement's file or else from its true image's."""
    wanted = job.config.observations
    if not PLACED.intersection(job.config.export):
        return []
    if not isinstance(wanted, Measured):
        return _simulated(job, wanted, posterior.shapes.tolist())
    found: dict[str, Place | None] = {}
    for batch in job.batches:
        names, shape = batch.observations.names, tuple(batch.operator.shape)
        measured = _measured(wanted, job.config.operator, shape)
        truths = _named(wanted.truth_path, wanted.truth_key, shape) if wanted.truth_path else {}
        each, order = list(truths.values()), []
        # True images that were saved flat or turned have no place, and leave too few to pair.
        with suppress(InputError):
            order = paired(names, list(truths), "true images").tolist() if truths else []
        for row, name in enumerate(names):
            options = measured.get(name), each[order[row]] if order else None
            found[name] = max(options, key=_detail)
    return [found.get(name) for name in posterior.labels]


def _detail(place: Place | None) -> tuple[bool, ...]:
    geometry = place and place.geometry
    return bool(geometry and (geometry.affine or geometry.world)), bool(geometry), bool(place)


def _factors(section: dict[str, Any], axes: int) -> np.ndarray:
    """How many of the image's pixels lie in a measured one along each axis, or 0 off its grid."""
    target = section["_target_"]
    if target == COMPOSED:
        return np.prod(
            [_factors(own, axes) for own in section.values() if isinstance(own, dict)], 0
        )
    if target == DOWNSAMPLING:
        return np.broadcast_to(section["factor"], axes)
    same = target.startswith("latentinv.") and target.rpartition(".")[2] in SAME_GRID
    return np.full(axes, int(same))


def _named(path: str, key: str | None, shape: tuple[int, ...]) -> dict[str, Place]:
    each = (places_in(open_array(file, key), shape) for file in _pictures(files_at(path)))
    return {name: place for own in each for name, place in own.items()}


def _pictures(files: list[Path]) -> list[Path]:
    """Tables and plain arrays state no geometry, and some need an expected shape to be opened."""
    return [own for own in files if holds_pictures(own)]


def _measured(settings: Measured, operator: Choice, shape: tuple[int, ...]) -> dict[str, Place]:
    factors = _factors(operator.model_dump(by_alias=True), len(shape) - 1)
    if not factors.all():
        return {}
    coarse = (shape[0], *(-(-np.array(shape[1:]) // factors)).tolist())
    places, along = _named(settings.path, settings.key, coarse), (1, *factors.tolist())[-3:]
    return {
        name: Place(
            own.volume,
            range(shape[1]) if len(shape) == 4 else own.planes,
            own.geometry and own.geometry.refined(along),
        )
        for name, own in places.items()
    }


def _simulated(job: Job, wanted: Simulated, shapes: Sequence[list[int]]) -> list[Place | None]:
    """The true images are some of a data set's, which may have come from files."""
    dataset = job.config.dataset
    if isinstance(dataset, Leaves) and dataset.test_path and wanted.split == "test":
        path, key, index = dataset.test_path, dataset.key, None
    elif isinstance(dataset, Files):
        path, key = dataset.path, dataset.key
        index = cast(data.Files, job.dataset.dataset).splits[wanted.split].index
        if wanted.split == "test":
            path, key = dataset.test_path or path, dataset.test_key or key
    else:
        return []
    whole = Path(path).expanduser()
    every: list[Place] = []
    for file in _pictures(listed(whole, nested=True) if whole.is_dir() else [whole]):
        stored = open_array(file, key)
        # The files may differ in size, and so each is asked for images of its own.
        if not (own := places_in(stored, (*shapes[0][:-2], *stored.shape[2:]))):
            return []
        every += own.values()
    if not every:
        return []
    numbers = [n * wanted.step for n in shard_range(wanted.count, wanted.shard, wanted.shards)]
    return [every[number if index is None else int(index[number])] for number in numbers]
