"""From a job's measurements to the problems that it inverts: checks first, and then estimates."""

import dataclasses
import math
from typing import Any

import torch

from latentinv.app.batches import Batch
from latentinv.app.comparison import given_gaussian
from latentinv.app.external import external_estimates
from latentinv.app.instruments.ct import in_scan_unit
from latentinv.app.job import Job
from latentinv.app.learned import Learned
from latentinv.app.model_error import with_model_error
from latentinv.app.planning import check_plan
from latentinv.app.uncertain import OperatorFit
from latentinv.errors import InputError
from latentinv.inference.noise_level import NoiseLevel, estimate_shared_noise
from latentinv.inference.plan import ESTIMATE_BYTES
from latentinv.inference.posterior import Posterior
from latentinv.inference.scoring import held_out
from latentinv.limits import DENSE_PIXELS
from latentinv.noise import CameraNoise, GaussianNoise
from latentinv.operators import ForwardMap, LinearOperator, Uncertain
from latentinv.priors.brightness import in_unit_of
from latentinv.priors.trained import TrainedPrior
from latentinv.problem.frames import usable_frames
from latentinv.results.shards import shard_range
from latentinv.system.atomic import require_space
from latentinv.system.memory import require_memory
from latentinv.system.progress import stage

UNDETERMINED = (
    "The data do not determine the noise level: they are too few, hide it under the signal, are "
    "clipped, or differ in it. Its upper bound, {:.3g}, was used, so the images are less sharp and "
    "the intervals wider than a known level would give."
)


class Preparation:
    """The `batches` that this job inverts, with all that had to be estimated in place.

    The steps that need the prior come last, and may change its unit. A `stored` posterior has the
    operator's estimate already.
    """

    def __init__(self, job: Job, stored: Posterior | None) -> None:
        config, batches = job.config, job.checked or checked_batches(job)
        self.external = external_estimates(job)
        prior = in_unit_of(job.prior, job.batches[0].operator.brightness)
        job.prior, self._rescaling = in_scan_unit(config, job.batches[0], prior)
        if config.calibration_examples:
            held_out(job.prior, config.calibration_examples)
        self._fit = None
        if job.unknowns:
            with stage(f"Estimating the operator's {' and '.join(job.unknowns)}"):
                self._fit = OperatorFit(job, stored, lambda own: _noise_level(job, own).std)
            # A back-projection around the wrong axis gave the scan's unit only roughly.
            job.prior, self._rescaling = in_scan_unit(config, job.batches[0], prior)
            batches = checked_batches(job)
        self._level = _noise_level(job, job.batches) if job.estimates_noise else None
        if self._level:
            noise = GaussianNoise(self._level.std)
            batches = [dataclasses.replace(own, noise=noise) for own in batches]
        self._cameras = [own.noise for own in batches if isinstance(own.noise, CameraNoise)]
        self.batches = [with_model_error(config, batch) for batch in batches]

    def operator(self, batch: Batch) -> ForwardMap | Uncertain:
        """The batch's, with the uncertainty of any parameters that were estimated."""
        return self._fit.operator(batch) if self._fit else batch.operator

    def add_metrics(self, metrics: dict[str, Any]) -> None:
        metrics["missing_values"] = sum(batch.missing for batch in self.batches)
        metrics["notes"] = _notes(self.batches) + self._rescaling
        if self._cameras:
            metrics["cameras"] = [own.settings() for own in dict.fromkeys(self._cameras)]
        if self._fit:
            self._fit.add_metrics(metrics)
        if level := self._level:
            metrics["noise"] = {"std": level.std, "determined": level.determined}
            metrics["warnings"] += [] if level.determined else [UNDETERMINED.format(level.std)]


@stage("Estimating the noise level")
def _noise_level(job: Job, batches: list[Batch]) -> NoiseLevel:
    """The residual belongs to the estimate also where the inversion leaves it out."""
    prior = job.prior
    whole = prior.with_covariance("global") if isinstance(prior, TrainedPrior) else prior
    return estimate_shared_noise([(b.observations.y, b.operator) for b in batches], whole)


def _notes(batches: list[Batch]) -> list[str]:
    """What was estimated or corrected on the way from the files to the problem."""
    parts = [part for own in batches for part in (own.observations, *own.operator.modules())]
    notes = list(dict.fromkeys(note for part in parts for note in getattr(part, "notes", ())))
    if missing := sum(batch.missing for batch in batches):
        notes.append(f"{missing:,} values are NaN, and count as not measured.")
    return notes


def checked_batches(job: Job) -> list[Batch]:
    """This job's observations, once all that can be checked without the prior has been."""
    wanted, total = job.config.observations, sum(len(batch.index) for batch in job.batches)
    if (count := wanted.count or total) > total:
        raise InputError(f"observations.count is {count}, and there are {total}")
    for batch in job.batches:
        if job.estimates_noise and not isinstance(batch.operator, LinearOperator):
            raise InputError("noise.std=auto needs a linear operator")
        given_gaussian(job, batch.operator.shape)
    part = shard_range(count, wanted.shard, wanted.shards)
    batches = [b.within(part) for b in job.batches if any(i in part for i in b.index.tolist())]
    size = sum(check_plan(job, own.observations.y, own.operator, own.noise) for own in batches)
    for batch in job.batches if job.estimates_noise else ():
        # This refuses measurements that are all constant.
        usable_frames(batch.observations.y)
    _require_storage(job, batches, size)
    Learned(job).check()
    return batches


def _require_storage(job: Job, batches: list[Batch], size: int) -> None:
    """Refuse results of this `size` that would not fit the disk or, once padded, the memory."""
    shapes, count = [own.operator.shape for own in batches], sum(len(b.index) for b in batches)
    pixels = math.prod(map(max, zip(*shapes, strict=True)))
    if len(batches) > 1:
        size += count * ESTIMATE_BYTES * pixels
        require_memory(size, torch.device("cpu"), f"the results of {count} observations")
    # The checkpoint of a prior for one size may hold a covariance over the pixels.
    prior = 0 if job.denoising else 8 * min(pixels, DENSE_PIXELS) ** 2
    require_space(job.folder, 2**21 + prior + size)
