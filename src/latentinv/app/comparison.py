"""Running the baselines that a job asks for."""

import math
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor

from latentinv import baselines
from latentinv.app.batches import Batch
from latentinv.app.external import merged_tensors
from latentinv.app.job import Job
from latentinv.app.learned import LEARNED, Learned
from latentinv.arrays.tensors import Shape, image_shape, is_volume
from latentinv.baselines import Estimate, NotApplicable, Problem
from latentinv.baselines.system import TUNING_VALUES
from latentinv.data.arrays import flattening, in_c_order, read_batch
from latentinv.data.formats import open_array
from latentinv.data.mixed import mosaics
from latentinv.limits import is_large
from latentinv.priors.covariance import checked_covariance
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.system.progress import report


class Comparison:
    """The `estimates` of the baselines that apply, with why the others were `skipped`.

    Images that differ in size are padded, as a `Posterior`'s are.
    """

    def __init__(self, job: Job, batches: Sequence[Batch], names: Sequence[str]) -> None:
        self.job, self.learned = job, Learned(job)
        self.estimates: dict[str, Estimate] = {}
        self.seconds: dict[str, float] = {}
        self.skipped: dict[str, str] = {}
        problems: list[Problem] = []
        for name in names:
            report(name)
            try:
                problems = problems or [self._problem(batch) for batch in batches]
                options = [self._options(name, own) for own in problems]
                # The networks are trained by now, which a later job finds done.
                start, learned = time.perf_counter(), partial(self.learned.estimate, name)
                method = learned if name in LEARNED else getattr(baselines, name)
                each = [method(own, **given) for own, given in zip(problems, options, strict=True)]
                self.estimates[name] = _joined(each, batches)
                self.seconds[name] = time.perf_counter() - start
            except NotApplicable as reason:
                self.skipped[name] = str(reason)

    def times(self, name: str) -> dict[str, float]:
        """A baseline's seconds as metrics. An external one has none."""
        times = {"seconds": self.seconds[name]} if name in self.seconds else {}
        training = sum(self.learned.training_seconds.values())
        return times | ({"training_seconds": training} if name == "unet" else {})

    def _problem(self, batch: Batch) -> Problem:
        prior, shape, seed = self.job.prior, batch.operator.shape, self.job.config.seed
        given = batch.observations.y, batch.operator, batch.noise
        if not isinstance(prior, DenoisingPrior):
            return Problem(*given, self.job.tuning_images, prior.value_range, seed)
        if is_volume(shape):
            some = prior.at(shape).examples_or_draws()[: max(TUNING_VALUES // math.prod(shape), 1)]
            return Problem(*given, some, prior.value_range, seed, True)
        if not is_large(shape):
            return Problem(*given, prior.at(shape).examples_or_draws(), prior.value_range, seed)
        # The examples are small, and several of them side by side are more typical than one.
        sides = prior.reserve.shape[1:] if len(prior.reserve) else prior.shape
        tiles = prior.at(image_shape(sides)).examples_or_draws()
        examples = mosaics(tiles, shape, min(max(TUNING_VALUES // math.prod(shape), 1), len(tiles)))
        return Problem(*given, examples, prior.value_range, seed, True)

    def _options(self, name: str, problem: Problem) -> dict[str, Any]:
        if name in LEARNED:
            return self.learned.options(name, problem)
        if name == "autoencoder":
            return {"trained": self.job.autoencoder}
        if name == "gaussian":
            return given_gaussian(self.job, problem.shape) or self._moments()
        return self.job.config.baseline.model_dump().get(name, {})

    def _moments(self) -> dict[str, Tensor]:
        if not isinstance(prior := self.job.prior, DenoisingPrior):
            return dict(zip(("mean", "covariance"), prior.moments or (), strict=False))
        raise NotApplicable(
            "a denoising prior keeps too few examples to fit a covariance to; give one in "
            "baseline.gaussian.path"
        )


def _joined(each: list[Estimate], batches: Sequence[Batch]) -> Estimate:
    """One estimate from those of the `batches`, which were tuned separately."""
    if len(each) == 1:
        return each[0]
    tensors = merged_tensors(each, [batch.index for batch in batches])
    chosen = {key: ", ".join(sorted({own.chosen[key] for own in each})) for key in each[0].chosen}
    warnings = [
        f"Among the images {batch.operator.shape}: {line}"
        for own, batch in zip(each, batches, strict=True)
        for line in own.warnings
    ]
    return Estimate(**tensors, chosen=chosen, warnings=warnings)


def given_gaussian(job: Job, shape: Shape) -> dict[str, Tensor]:
    """The mean and covariance in the user's file, if there is one."""
    settings, pixels = job.config.baseline.gaussian, math.prod(shape)
    if (path := settings.path) is None:
        return {}
    stored = open_array(path, "covariance")
    order = flattening(stored, settings.order, shape, "baseline.gaussian.order")
    covariance = checked_covariance(stored.read(), pixels, f"{path}: covariance")
    mean = read_batch(path, "mean", [shape, (1,)], order=order)[0][0]
    return {"mean": mean, "covariance": in_c_order(covariance, shape, order)}
