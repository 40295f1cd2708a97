"""How quality, coverage and evidence depend on the latent's dimension, under both priors."""

from typing import Any, cast

from latentinv.app.job import Job
from latentinv.app.planning import check_plan
from latentinv.errors import InputError
from latentinv.inference.invert import invert
from latentinv.inference.scoring import score, simulate
from latentinv.priors.trained import TrainedPrior
from latentinv.reporting.curves import Panel, curves
from latentinv.results.nested import columns


def run(job: Job, dimensions: list[int]) -> dict[str, Any]:
    if job.config.checkpoint:
        raise InputError("this experiment trains its own priors, so it takes no checkpoint")
    truth, (operator, noise), options = job.truth, job.linear_gaussian, job.options
    y = simulate(truth, operator, noise, job.config.seed)
    check_plan(job, y, operator, noise)
    uses = {"residual": job.config.prior.covariance or "local", "manifold": None}
    rows: dict[str, list[dict[str, float]]] = {name: [] for name in uses}
    for dimension in dimensions:
        prior = cast(TrainedPrior, job.cache.prior(latent_dim=dimension))
        for name, covariance in uses.items():
            own, resume = prior.with_covariance(covariance), job.unfinished / f"{name}-{dimension}"
            posterior = invert(y, operator, noise, own, resume=resume, **options)
            found = score(posterior, truth).overall
            rows[name].append(
                {
                    "psnr": found["psnr"],
                    "coverage": found["coverage"],
                    "log_evidence": float(posterior.log_evidence.mean()),
                    "converged": float(posterior.converged.double().mean()),
                    "active_units": prior.report["active_units"],
                }
            )
    table = {name: columns(own) for name, own in rows.items()}
    labels = {"psnr": "PSNR (dB)", "coverage": "Coverage", "log_evidence": "Log evidence"}
    panels = [
        Panel(
            label,
            "Latent dimension",
            "",
            {name: (dimensions, own[key], "o-") for name, own in table.items()},
            level=0.9 if key == "coverage" else None,
        )
        for key, label in labels.items()
    ]
    job.figures.save(curves(*panels), "latent_dimension")
    best = {
        name: {"best": max(zip(own["log_evidence"], dimensions, strict=True))[1]} | own
        for name, own in table.items()
    }
    return {"latent_dimension": {"dimensions": dimensions, **best}}
