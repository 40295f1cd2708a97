"""`baseline.external`: results that the user made elsewhere, paired with the observations."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from latentinv import baselines
from latentinv.app.batches import Batch
from latentinv.app.job import Job
from latentinv.app.observations import order_of
from latentinv.app.pairing import paired
from latentinv.app.schema import External, Files, Leaves, Measured
from latentinv.arrays.padding import merged
from latentinv.baselines import Estimate
from latentinv.data.arrays import read_batch
from latentinv.data.examples import source
from latentinv.errors import InputError
from latentinv.noise import GaussianNoise
from latentinv.operators import LinearOperator
from latentinv.results.shards import shard_range

# Images are in another unit if their measurements have the data's pattern, by this correlation,
# and differ from them by more than this factor. No regularisation shrinks an image so far.
SAME_PATTERN, OTHER_UNIT = 0.7, 8.0


def external_estimates(job: Job) -> dict[str, Estimate]:
    """Each external result for this job's observations, padded as a `Posterior`'s images are."""
    found = {}
    for name, settings in job.config.baseline.external.items():
        try:
            found[name] = _estimate(job, settings)
        except InputError as error:
            raise InputError(f"baseline.external.{name}: {error}") from None
    return found


def _estimate(job: Job, settings: External) -> Estimate:
    wanted, total = job.config.observations, sum(len(batch.index) for batch in job.batches)
    count = wanted.count or total
    part = shard_range(count, wanted.shard, wanted.shards)
    each, places = [], []
    for batch in job.batches:
        rows = ((batch.index >= part.start) & (batch.index < part.stop)).nonzero()[:, 0]
        if len(rows):
            arrays = _read(job, settings, batch, int((batch.index < count).sum()))
            each.append(baselines.external(**{k: own[rows] for k, own in arrays.items()}))
            places.append(batch.index[rows] - part.start)
            _require_same_unit(batch.of(rows), each[-1].mean)
    return Estimate(**merged_tensors(each, places), chosen={"rule": "external"})


def _read(job: Job, settings: External, batch: Batch, count: int) -> dict[str, Tensor]:
    """The arrays (observation, *shape) of at least the `batch`'s first `count` observations."""
    keys = {"std": settings.std_key, "lower": settings.lower_key, "upper": settings.upper_key}
    keys = {"mean": settings.key} | {name: key for name, key in keys.items() if key is not None}
    wanted, arrays = job.config.observations, {}
    axis = settings.batch_axis or (wanted.batch_axis if isinstance(wanted, Measured) else None)
    known = _names(job, batch)
    for name, key in keys.items():
        given = [batch.operator.shape], axis, order_of(batch.operator)
        values, names = read_batch(settings.path, key, *given, mixed=len(job.batches) > 1)
        # The files may hold results for more observations than `observations.count` takes.
        own = known[:count] if len(names) < len(known) else known
        arrays[name] = settings.scale * values[paired(own, names, f"results in {settings.path}")]
    return arrays


def _names(job: Job, batch: Batch) -> Sequence[str]:
    """Those of the measurements, or of the test images that they were simulated from."""
    wanted, dataset = job.config.observations, job.config.dataset
    if isinstance(wanted, Measured):
        return batch.observations.names
    numbers = (batch.index * wanted.step).tolist()
    if isinstance(dataset, Files | Leaves) and dataset.test_path and wanted.split == "test":
        key = (isinstance(dataset, Files) and dataset.test_key) or dataset.key
        axis = dataset.batch_axis if isinstance(dataset, Files) else None
        if Path(dataset.test_path).expanduser().is_dir():
            names = source(dataset.test_path, key, axis, dataset.spatial_dims).names
            # The pages of one file share its name.
            if names and len(set(names)) == len(names):
                return [names[number] for number in numbers]
    return [f"{wanted.split} images[{number}]" for number in numbers]


def _require_same_unit(batch: Batch, images: Tensor) -> None:
    """Refuse images in another unit, such as 8-bit pictures of values between 0 and 1."""
    if not (isinstance(batch.operator, LinearOperator) and isinstance(batch.noise, GaussianNoise)):
        return
    y = batch.observations.y.double()
    clean, y = batch.operator(images.float()).double()[~y.isnan()], y[~y.isnan()]
    gain = float(clean @ y / (clean @ clean))
    alike = torch.cosine_similarity(clean, y, 0, eps=0) > SAME_PATTERN
    if alike and not 1 / OTHER_UNIT < gain < OTHER_UNIT:
        raise InputError(
            f"the images fit the measurements only when multiplied by about {gain:.3g}, so they "
            "are in another unit; give the exact factor as its scale, or save them in this one"
        )


def merged_tensors(each: list[Estimate], places: list[Tensor]) -> dict[str, Any]:
    """The tensors of several estimates by name, with their observations at the `places`."""
    return {
        part.name: merged([getattr(own, part.name) for own in each], places)
        for part in fields(Estimate)
        if isinstance(getattr(each[0], part.name), Tensor)
    }
