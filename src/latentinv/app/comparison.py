"""Running the baselines that a job asks for."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from latentinv import baselines
from latentinv.app.job import Job
from latentinv.baselines import Estimate, NotApplicable, Problem
from latentinv.data.arrays import flattening, in_c_order, read_batch
from latentinv.data.formats import open_array
from latentinv.noise import Noise
from latentinv.operators import ForwardMap
from latentinv.priors.covariance import checked_covariance


class Comparison:
    """The `estimates` of the baselines that apply, with why the others were `skipped`."""

    def __init__(
        self, job: Job, y: Tensor, operator: ForwardMap, noise: Noise, names: Sequence[str]
    ) -> None:
        self.job = job
        self.estimates: dict[str, Estimate] = {}
        self.seconds: dict[str, float] = {}
        self.skipped: dict[str, str] = {}
        prior, problem = job.prior, None
        for name in names:
            start = time.perf_counter()
            try:
                problem = problem or Problem(
                    y, operator, noise, job.tuning_images, prior.value_range, job.config.seed
                )
                self.estimates[name] = self._method(name, problem)(problem)
                self.seconds[name] = time.perf_counter() - start
            except NotApplicable as reason:
                self.skipped[name] = str(reason)

    def _method(self, name: str, problem: Problem) -> Callable[[Problem], Estimate]:
        options: dict[str, Any] = self.job.config.baseline.model_dump().get(name, {})
        if name == "autoencoder":
            options = {"trained": self.job.autoencoder}
        elif name == "gaussian":
            options = self._gaussian()
        return lambda problem: getattr(baselines, name)(problem, **options)

    def _gaussian(self) -> dict[str, Tensor]:
        if given := given_gaussian(self.job):
            return given
        return dict(zip(("mean", "covariance"), self.job.prior.moments or (), strict=False))


def given_gaussian(job: Job) -> dict[str, Tensor]:
    """The mean and covariance in the user's file, if there is one."""
    settings, pixels = job.config.baseline.gaussian, math.prod(job.shape)
    if (path := settings.path) is None:
        return {}
    stored = open_array(path, "covariance")
    order = flattening(stored, settings.order, job.shape, "baseline.gaussian.order")
    covariance = checked_covariance(stored.read(), pixels, f"{path}: covariance")
    mean = read_batch(path, "mean", [job.shape, (1,)], order=order)[0][0]
    return {"mean": mean, "covariance": in_c_order(covariance, job.shape, order)}
