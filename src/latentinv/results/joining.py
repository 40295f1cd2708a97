"""One posterior from those of several batches: shards of a job, or images of different sizes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from latentinv.arrays.padding import merged
from latentinv.arrays.tensors import grid_shape
from latentinv.errors import InputError
from latentinv.inference.posterior import Posterior
from latentinv.inference.results import Results
from latentinv.noise import GaussianNoise
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.priors.trained import TrainedPrior
from latentinv.problem.matrices import Measurements


def joined(batches: Sequence[Posterior], places: Sequence[Tensor] | None = None) -> Posterior:
    """The observations follow each other, unless `places` has the indices of each batch's.

    Images and measurements that differ in size are padded with NaN.
    """
    first = batches[0]
    if len(batches) == 1:
        return first
    if len({cast(TrainedPrior, own.prior).digest for own in batches}) > 1:
        raise InputError("the shards were inverted with different priors")
    order = torch.cat(list(places)).argsort().tolist() if places else range(sum(map(len, batches)))
    names = [name for own in batches for name in own.names]
    y, shapes = merged([own.y for own in batches], places), merged([own.shapes for own in batches])
    prior, separate = first.prior, []
    if len(shapes.unique(dim=0)) > 1:
        prior = cast(DenoisingPrior, prior).at(grid_shape(shapes.amax(0).tolist()))
        separate = [own.kept_draws(index) for own in batches for index in range(len(own))]
    head, *rest = (
        replace(own.results, kept_draws=None) if separate else own.results for own in batches
    )
    head, *rest = _with_same_checks([head, *rest])
    return Posterior(
        head.combined(lambda *each: merged(each, places), *rest),
        y=y,
        prior=prior,
        plan=first.plan if all(own.plan == first.plan for own in batches) else None,
        measurements=_measurements([own.measurements for own in batches if own.measurements], y),
        adjusted=first.adjusted,
        seed=first.seed,
        names=tuple(names[index] for index in order) if names else (),
        seconds={
            stage: sum(own.seconds.get(stage, 0) for own in batches) for stage in first.seconds
        },
        unpadded=tuple(separate[index] for index in order) if separate else (),
        parameters=first.parameters,
    )


def _with_same_checks(each: list[Results]) -> list[Results]:
    """Where only some batches needed a stand-in, the others' holds trivially."""
    if all(own.verdict.stand_in_holds is None for own in each):
        return each
    checked = []
    for own in each:
        if own.verdict.stand_in_holds is None:
            holds = torch.ones(len(own.images.mean), dtype=torch.bool)
            own = replace(own, verdict=replace(own.verdict, stand_in_holds=holds))
        checked.append(own)
    return checked


def _measurements(each: list[Measurements], y: Tensor) -> Measurements | None:
    """Those of consecutive observations, which share their matrix."""
    if not each:
        return None
    noise = each[0].noise
    alike = all(torch.equal(own.noise.root, noise.root) for own in each)
    if not noise.full and (noise.root.ndim == y.ndim or not alike):
        levels = [own.noise.factor(own.y.shape).expand(len(own.y), -1) for own in each]
        noise = GaussianNoise(torch.cat(levels).view(y.shape))
    measurements = Measurements(y, each[0].matrix, noise)
    if each[0].rows is None:
        return measurements
    return replace(measurements, rows=torch.cat([cast(Tensor, own.rows) for own in each]))
