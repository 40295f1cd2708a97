"""Estimating the `auto` settings of a job's operator from all its observations."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from latentinv.app.batches import Batch
from latentinv.app.factories import operator_of
from latentinv.app.job import Job
from latentinv.app.observations import align_masks
from latentinv.app.schema import Measured
from latentinv.app.unknowns import Unknown, with_values
from latentinv.errors import InputError
from latentinv.inference.parameters.estimate import Measurement, estimate_shared
from latentinv.inference.posterior import Posterior
from latentinv.noise import GaussianNoise
from latentinv.operators import FanBeam, ForwardMap, Tomography, Transmission
from latentinv.operators.rotation_axis import centre_with_error, find_centre
from latentinv.operators.uncertain import Estimated, OperatorEstimate, Parameter, Uncertain
from latentinv.system.checkpointing import Checkpointer
from latentinv.system.fingerprint import fingerprint

# By default a width is known within a factor of two, and an axis within so many detectors. An axis
# that the sinogram does not show may be this share of the detectors from the middle.
WIDTH_SPREAD, CENTRE_SPREAD, UNSEEN_CENTRE = math.log(2), 3.0, 0.05
# The noise level and the parameters are estimated in turn, until the level changes by less.
LEVEL_CHANGE, MOST_TURNS = 0.05, 3
# Beyond so many pixels, a search takes many times as long as the inversion. The sinogram's own
# estimate of the axis then serves, if its error is at most so many detectors.
SEARCHED_PIXELS, SINOGRAM_ERROR = 2**16, 0.3


class OperatorFit:
    """Gives the `job`'s batches their estimated operators. Every shard finds the same ones.

    A `stored` posterior has the estimate already. `noise_level` estimates that of batches, for a
    job with `noise.std=auto`.
    """

    def __init__(
        self, job: Job, stored: Posterior | None, noise_level: Callable[[list[Batch]], float]
    ) -> None:
        self.job, start = job, time.perf_counter()
        self.parameters = {name: self._parameter(own) for name, own in job.unknowns.items()}
        if stored is None:
            self.estimate = self._remembered(noise_level)
        else:
            self.estimate = OperatorEstimate(stored.parameters, [])
        job.batches = self._batches(self.estimate)
        self.seconds = time.perf_counter() - start

    def operator(self, batch: Batch) -> Uncertain:
        """That of a `batch`, which may be a shard's part of one of the job's."""
        (whole,) = (b for b in self.job.batches if 0 <= batch.first - b.first < len(b.index))
        rows = torch.arange(len(batch.index)) + batch.first - whole.first
        return self._uncertain(whole).given(self.estimate).of(rows)

    def add_metrics(self, metrics: dict[str, Any]) -> None:
        metrics["operator"] = {k: own._asdict() for k, own in self.estimate.parameters.items()}
        metrics["timings"]["operator"] = self.seconds

    def _uncertain(self, batch: Batch) -> Uncertain:
        return Uncertain(partial(self._made, batch), **self.parameters)

    def _made(self, batch: Batch, /, **values: float) -> ForwardMap:
        """The batch's operator with other `values`. The first one was tested for all."""
        config, mixed = self.job.config, len({b.operator.shape for b in self.job.batches}) > 1
        measured = config.observations if isinstance(config.observations, Measured) else None
        section, shape = with_values(config.operator, values), batch.operator.shape
        operator = operator_of(section, "operator", shape, mixed, measured, tested=False)
        if measured:
            align_masks(operator, list(batch.observations.names))
            return operator
        return operator.of(torch.arange(len(batch.index))) if operator.mask_count else operator

    def _batches(self, estimate: OperatorEstimate) -> list[Batch]:
        return [replace(b, operator=self._made(b, **estimate.values)) for b in self.job.batches]

    def _parameter(self, unknown: Unknown) -> Parameter:
        if unknown.kind == "sigma":
            return Parameter(unknown.first, unknown.spread or WIDTH_SPREAD * unknown.first, True)
        if unknown.start is not None:
            return Parameter(unknown.start, unknown.spread or CENTRE_SPREAD)
        batch, projectors = self.job.batches[0], self._projectors()
        # This fails where the sinogram does not show the axis, or a later part has reshaped it.
        with suppress(InputError):
            if projectors:
                centre = find_centre(projectors[0], batch.observations.y)
                return Parameter(round(centre, 3), unknown.spread or CENTRE_SPREAD)
        detectors = max((own.output_shape[-1] for own in projectors), default=0)
        return Parameter(0.0, unknown.spread or max(CENTRE_SPREAD, UNSEEN_CENTRE * detectors))

    def _projectors(self) -> list[Tomography | FanBeam | Transmission]:
        parts = self.job.batches[0].operator.modules()
        return [own for own in parts if isinstance(own, Tomography | FanBeam | Transmission)]

    def _from_sinogram(self) -> OperatorEstimate | None:
        """The axis alone, if the images are too large for a search and the sinogram shows it."""
        (name, unknown), *others = self.job.unknowns.items()
        batch, projectors = self.job.batches[0], self._projectors()
        small = math.prod(batch.operator.shape) <= SEARCHED_PIXELS
        if small or others or unknown.kind != "centre" or not projectors:
            return None
        try:
            centre, error = centre_with_error(projectors[0], batch.observations.y)
        except InputError:
            return None
        centre, error = round(centre, 2), round(error, 2)
        if error > SINOGRAM_ERROR:
            return None
        return OperatorEstimate({name: Estimated(centre, error, True)}, [[error]])

    def _remembered(self, noise_level: Callable[[list[Batch]], float]) -> OperatorEstimate:
        """An interrupted job goes on with the estimate that its finished blocks were made with."""
        job = self.job
        key = fingerprint([job.prior.digest, *(own.observations.y for own in job.batches)])
        checkpointer = Checkpointer(job.unfinished / "operator.pt")
        match checkpointer.load():
            case (found, parameters, steps) if found == key:
                return OperatorEstimate({k: Estimated(*v) for k, v in parameters.items()}, steps)
        estimate = self._from_sinogram() or self._estimated(noise_level)
        plain = {name: list(own) for name, own in estimate.parameters.items()}
        checkpointer.save((key, plain, estimate.steps))
        return estimate

    def _estimated(self, noise_level: Callable[[list[Batch]], float]) -> OperatorEstimate:
        job = self.job

        def under(level: float | None) -> OperatorEstimate:
            noise = None if level is None else GaussianNoise(level)
            each = [
                Measurement(own.observations.y, self._uncertain(own), noise or own.noise)
                for own in job.batches
            ]
            return estimate_shared(each, job.prior, job.config.seed)

        if not job.estimates_noise:
            return under(None)
        level = noise_level([replace(b, operator=self._uncertain(b).at()) for b in job.batches])
        for _ in range(MOST_TURNS):
            estimate = under(level)
            before, level = level, noise_level(self._batches(estimate))
            if abs(level - before) <= LEVEL_CHANGE * before:
                break
        return estimate
