"""A point source on an interval, seen from its ends (after V. Kaarnioja's lectures)."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from latentinv.app.job import Job
from latentinv.diagnostics.convergence import effective_size
from latentinv.inference.invert import invert
from latentinv.inference.scoring import simulate
from latentinv.operators import Function
from latentinv.priors.density import DensityPrior
from latentinv.reporting.curves import Panel, curves

SOURCE = 1 / math.pi
SHAPE = (1, 1, 1)
POINTS = 100_000


def _field(sensors: int, x: Tensor) -> Tensor:
    return 1 / (x.flatten(1) - torch.arange(sensors, device=x.device)).abs()


def run(job: Job) -> dict[str, Any]:
    both = Function(partial(_field, 2), SHAPE)
    noise = job.noise_for(both)
    y = simulate(torch.full(SHAPE, SOURCE), both, noise, job.config.seed)
    grid = (torch.arange(POINTS, dtype=torch.float64) + 0.5) / POINTS
    prior, metrics, panels, warnings = DensityPrior(0, 1), {}, [], []
    for name, sensors in ("both", 2), ("one", 1):
        operator, seen = Function(partial(_field, sensors), SHAPE), y[:, :sensors]
        posterior = invert(seen, operator, noise, prior, **job.options)
        heights = noise.log_likelihood(seen.expand(POINTS, -1), _field(sensors, grid[:, None]))
        weights = heights.softmax(0)
        x = prior.decode(posterior.z).flatten(3)
        mean = float(weights @ grid)
        error = float(x.std() / effective_size(x).sqrt())
        found = {"mean": float(posterior.mean), "map": float(posterior.map)}
        metrics[name] = found | {
            "std": float(posterior.std),
            "log_evidence": float(posterior.log_evidence),
            "monte_carlo_error": error,
            "agrees": abs(found["mean"] - mean) < 4 * error,
            "quadrature": {
                "mean": mean,
                "map": float(grid[heights.argmax()]),
                "std": float((weights @ (grid - mean).square()).sqrt()),
                "log_evidence": float(heights.logsumexp(0) - math.log(POINTS)),
            },
        }
        warnings += posterior.warnings()
        counts, edges = x.flatten().histogram(40, density=True)
        shown = weights > 1e-4 * weights.max()
        lines = {
            "quadrature": (grid[shown], weights[shown] * POINTS),
            "sampler": ((edges[1:] + edges[:-1]) / 2, counts, "o"),
        }
        marks = {"source": SOURCE, "MAP": found["map"], "conditional mean": found["mean"]}
        title = "Both measurements" if sensors == 2 else "Only the measurement at 0"
        panels.append(Panel(title, "x", "Posterior density", lines, marks=marks))
    job.figures.save(curves(*panels), "source_localisation")
    return {"source_localisation": metrics, "warnings": warnings}
