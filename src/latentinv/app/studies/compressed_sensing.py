"""Error against the number of random measurements, with and without the residual."""

from typing import Any

from latentinv import baselines
from latentinv.app.job import Job
from latentinv.app.planning import check_plan
from latentinv.inference.invert import invert
from latentinv.inference.scoring import simulate
from latentinv.operators import Sensing
from latentinv.reporting.curves import Panel, curves
from latentinv.results.nested import columns


def run(job: Job, counts: list[int]) -> dict[str, Any]:
    truth, seed, options = job.truth, job.config.seed, job.options
    errors, converged = [], []
    for count in counts:
        operator = Sensing(job.shape, count, seed)
        noise = job.noise_for(operator)
        y = simulate(truth, operator, noise, seed)
        check_plan(job, y, operator, noise)
        prior = job.fixed_size_prior
        problem = baselines.Problem(y, operator, noise, job.tuning_images, prior.value_range, seed)
        priors = {"residual": prior, "manifold": prior.with_covariance(None)}
        found = {
            name: invert(
                y, operator, noise, own, resume=job.unfinished / f"{name}-{count}", **options
            )
            for name, own in priors.items()
        }
        images = {name: own.mean for name, own in found.items()} | {
            "tv": baselines.tv(problem).mean
        }
        errors.append({name: float((x - truth).square().mean()) for name, x in images.items()})
        converged.append({name: float(p.converged.double().mean()) for name, p in found.items()})
    table = columns(errors)
    lines = {name: (counts, values, "o-") for name, values in table.items()}
    panel = Panel("Compressed sensing", "Measurements", "Squared error a pixel", lines, "xy")
    job.figures.save(curves(panel), "compressed_sensing")
    return {"compressed_sensing": {"counts": counts, **table, "converged": columns(converged)}}
