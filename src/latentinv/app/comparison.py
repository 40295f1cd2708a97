"""Running the baselines that a job asks for."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor

from latentinv import baselines
from latentinv.app.job import Job
from latentinv.baselines import Estimate, NotApplicable, Problem
from latentinv.data.arrays import read_array
from latentinv.noise import Noise
from latentinv.operators import ForwardMap


class Comparison:
    """The `estimates` of the baselines that apply, with why the others were `skipped`."""

    def __init__(self, job: Job, y: Tensor, operator: ForwardMap, noise: Noise) -> None:
        self.job = job
        self.estimates: dict[str, Estimate] = {}
        self.seconds: dict[str, float] = {}
        self.skipped: dict[str, str] = {}
        prior, problem = job.prior, None
        for name in job.config.baselines:
            start = time.perf_counter()
            try:
                problem = problem or Problem(
                    y, operator, noise, prior.examples, prior.value_range, job.config.seed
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
            options = self._gaussian(options["path"])
        elif not len(problem.examples):
            untuned = {"filter": "hann", "cutoff": "morozov", "weight": "morozov"}
            options = {k: untuned[k] if v == "validation" else v for k, v in options.items()}
        return lambda problem: getattr(baselines, name)(problem, **options)

    def _gaussian(self, path: str | None) -> dict[str, Any]:
        keys, prior = ("mean", "covariance"), self.job.prior
        if path is not None:
            return {key: read_array(Path(path), key) for key in keys}
        if prior.moments is None and not len(prior.examples):
            raise NotApplicable("the checkpoint holds nothing to fit a Gaussian to")
        return dict(zip(keys, prior.moments or (), strict=False))
