"""Training alone."""

from typing import Any

from latentinv.app.job import Job
from latentinv.reporting.prior_figures import write_prior_figures
from latentinv.results.metrics import prior_metrics
from latentinv.system.progress import stage


def run(job: Job) -> dict[str, Any]:
    job.prior.save(job.folder / "prior.ckpt")
    with stage("Drawing the figures"):
        write_prior_figures(job.prior, job.figures)
    return prior_metrics(job.prior)
