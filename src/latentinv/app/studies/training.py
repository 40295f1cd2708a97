"""Training alone."""

from typing import Any

from latentinv.app.job import Job
from latentinv.reporting.prior_figures import write_prior_figures
from latentinv.results.metrics import prior_metrics


def run(job: Job) -> dict[str, Any]:
    job.prior.save(job.folder / "prior.ckpt")
    write_prior_figures(job.prior, job.figures)
    return prior_metrics(job.prior)
