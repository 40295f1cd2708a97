"""The main job: measure images, invert them, run the baselines and report."""

import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from latentinv.app.comparison import Comparison
from latentinv.app.job import Job
from latentinv.inference.invert import invert
from latentinv.inference.posterior import Posterior
from latentinv.inference.scoring import calibrate, held_out, score, simulate
from latentinv.reporting.calibration_figures import calibration_figure
from latentinv.reporting.canvas import limits, save
from latentinv.reporting.comparison_figures import side_by_side
from latentinv.reporting.posterior_figures import ROWS, write_posterior_figures
from latentinv.reporting.prior_figures import write_prior_figures
from latentinv.results.baselines import baseline_metrics, save_baselines
from latentinv.results.metrics import inversion_metrics, prior_metrics
from latentinv.results.posterior import load_posterior, save_posterior
from latentinv.results.shards import shard_range


def run(job: Job, shards: Path | None = None) -> dict[str, Any]:
    """With `shards`, the folder of a sweep, the posterior is read from there."""
    config, operator, options = job.config, job.operator, job.options
    y = simulate(job.truth, operator, job.noise, config.seed)
    part = shard_range(len(y), config.observations.shard, config.observations.shards)
    index = torch.tensor(part)
    y, truth, noise, prior = y[index], job.truth[index], job.noise.of(y, index), job.prior
    if config.calibration_examples:
        held_out(prior, config.calibration_examples)
    comparison = Comparison(job, y, operator, noise)
    if shards:
        posterior = load_posterior(shards)
    else:
        resume = job.unfinished
        posterior = invert(y, operator, noise, prior, first=part.start, resume=resume, **options)
    pictures = torch.stack([operator.picture(own) for own in y[:ROWS]])
    save_posterior(posterior, job.folder, truth=truth, pictures=pictures)
    metrics = inversion_metrics(posterior, score(posterior, truth)) | prior_metrics(prior)
    _compare(job, comparison, posterior, truth, metrics)
    if count := config.calibration_examples:
        resume = job.unfinished / "held_out"
        found = calibrate(operator, noise, prior, count, resume=resume, **options)
        metrics["held_out"] = found.overall
    start = time.perf_counter()
    _draw(job, comparison, posterior, truth, metrics)
    metrics["timings"]["figures"] = time.perf_counter() - start
    return metrics


def _compare(
    job: Job,
    comparison: Comparison,
    posterior: Posterior,
    truth: Tensor | None,
    metrics: dict[str, Any],
) -> None:
    """Add the baselines to the run folder and to `metrics`."""
    value_range, estimates = posterior.prior.value_range, comparison.estimates
    metrics["baselines"], metrics["baselines_skipped"] = {}, comparison.skipped
    metrics["timings"]["baselines"] = sum(comparison.seconds.values())
    for name, estimate in estimates.items():
        found = baseline_metrics(estimate, truth, value_range)
        metrics["baselines"][name] = found | {"seconds": comparison.seconds[name]}
        metrics["warnings"] += [f"{name}: {line}" for line in estimate.warnings]
    if estimates:
        save_baselines(estimates, job.folder)


def _draw(
    job: Job,
    comparison: Comparison,
    posterior: Posterior,
    truth: Tensor | None,
    metrics: dict[str, Any],
) -> None:
    write_posterior_figures(posterior, job.operator, truth, job.figures)
    write_prior_figures(job.prior, job.figures)
    for name, found in ("calibration", metrics), ("calibration_held_out", metrics.get("held_out")):
        if found and "calibration" in found:
            save(calibration_figure(found["calibration"]), job.figures / f"{name}.png")
    if not comparison.estimates:
        return
    columns = {} if truth is None else {"Truth": truth[:ROWS]}
    named = [("latentinv", posterior.mean, metrics)]
    named += [(k, own.mean, metrics["baselines"][k]) for k, own in comparison.estimates.items()]
    for name, images, found in named:
        columns[name + ("" if truth is None else f"\n{found['psnr']:.1f} dB")] = images[:ROWS]
    figure = side_by_side(columns, posterior.prior.value_range or limits(posterior.mean))
    save(figure, job.figures / "baselines.png")
