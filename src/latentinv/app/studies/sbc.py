"""Simulation-based calibration of the sampler and the likelihood."""

from typing import Any

import torch

from latentinv.app.job import Job
from latentinv.app.planning import check_plan
from latentinv.diagnostics.ranks import uniformity
from latentinv.inference.fixed_size.sbc import sbc_ranks
from latentinv.reporting.calibration_figures import rank_figure
from latentinv.results.metrics import inversion_metrics, prior_metrics

LEVEL = 0.01


def run(job: Job, assumed_noise: float) -> dict[str, Any]:
    """`assumed_noise` scales the noise level that the inversion is told."""
    (operator, noise), options = job.small_linear_gaussian, job.options
    count = job.simulated.count
    check_plan(job, torch.zeros(count, *operator.output_shape), operator, noise)
    ranks, posterior = sbc_ranks(
        operator,
        noise,
        noise.scaled(assumed_noise),
        job.fixed_size_prior,
        count,
        resume=job.unfinished,
        **options,
    )
    p_values = {name: uniformity(values) for name, values in ranks.items()}
    overall = min(len(p_values) * min(p_values.values()), 1.0)
    job.figures.save(rank_figure(ranks, p_values), "ranks")
    test = {"passed": overall >= LEVEL, "p_value": overall, "p_values": p_values}
    test["ranks"] = {name: values.tolist() for name, values in ranks.items()}
    return inversion_metrics(posterior, None) | prior_metrics(job.fixed_size_prior) | {"sbc": test}
