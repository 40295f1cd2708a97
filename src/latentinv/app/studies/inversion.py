"""The main job: measure images, invert them, run the baselines and report."""

import dataclasses
import math
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from latentinv.app.building import trusted
from latentinv.app.comparison import Comparison, given_gaussian
from latentinv.app.job import Job
from latentinv.app.planning import check_plan, latent_dim_of
from latentinv.atomic import require_space
from latentinv.errors import InputError
from latentinv.inference.frames import usable_frames
from latentinv.inference.free.room import stored_bytes
from latentinv.inference.invert import invert
from latentinv.inference.noise_level import estimate_noise
from latentinv.inference.posterior import Posterior
from latentinv.inference.scoring import calibrate, held_out, score
from latentinv.limits import DENSE_PIXELS, is_large
from latentinv.noise import GaussianNoise
from latentinv.operators import LinearOperator
from latentinv.priors.trained import TrainedPrior
from latentinv.reporting.calibration_figures import calibration_figure
from latentinv.reporting.canvas import limits
from latentinv.reporting.comparison_figures import side_by_side
from latentinv.reporting.posterior_figures import ROWS, pictures, write_posterior_figures
from latentinv.reporting.prior_figures import write_prior_figures
from latentinv.results.baselines import baseline_metrics, save_baselines
from latentinv.results.export import export
from latentinv.results.metrics import inversion_metrics, prior_metrics
from latentinv.results.posterior import load_posterior, save_posterior
from latentinv.results.shards import shard_range

UNDETERMINED = (
    "The data do not determine the noise level: they are too few, hide it under the signal, are "
    "clipped, or differ in it. Its upper bound, {:.3g}, was used, so the images are less sharp and "
    "the intervals wider than a known level would give."
)


def run(job: Job, shards: Path | None = None) -> dict[str, Any]:
    """With `shards`, the folder of a sweep, the posterior is read from there."""
    merged = load_posterior(shards, trusted(job.config)) if shards else None
    if merged is not None and isinstance(merged.prior, TrainedPrior):
        job.prior = merged.prior
    config, options, everything = job.config, job.options, job.observations
    noise, part = job.noise, _checked_part(job)
    prior, level = job.prior, None
    if config.calibration_examples:
        held_out(prior, config.calibration_examples)
    if job.estimates_noise:
        # The residual belongs to the estimate also where the inversion leaves it out.
        level = estimate_noise(everything.y, job.operator, prior.with_covariance("global"))
        noise = GaussianNoise(level.std)
    index = torch.tensor(part)
    own, operator = everything.of(index), job.operator.of(index)
    noise = noise.of(everything.y, index)
    y, truth = own.y, own.truth

    if merged is not None:
        posterior = merged
    else:
        resume = job.unfinished
        posterior = invert(y, operator, noise, prior, first=part.start, resume=resume, **options)
        posterior = dataclasses.replace(posterior, names=own.names)
    extras = {"pictures": pictures(operator, y, range(min(ROWS, len(y))))}
    extras |= {} if truth is None else {"truth": truth}
    save_posterior(posterior, job.folder, examples=False, **extras)
    export(posterior, config.export, job.folder)
    scored = None if truth is None else score(posterior, truth)
    metrics = inversion_metrics(posterior, scored) | prior_metrics(prior)
    if level:
        metrics["noise"] = {"std": level.std, "determined": level.determined}
        metrics["warnings"] += [] if level.determined else [UNDETERMINED.format(level.std)]
    comparison = Comparison(job, y, operator, noise, config.baselines)
    _compare(job, comparison, posterior, truth, metrics)
    if count := config.calibration_examples:
        resume = job.unfinished / "held_out"
        cycled = torch.arange(count) % len(y)
        noise = noise.of(y, cycled)
        found = calibrate(operator.of(cycled), noise, prior, count, resume=resume, **options)
        metrics["held_out"] = found.overall
    start = time.perf_counter()
    write_posterior_figures(posterior, operator, truth, job.figures)
    _draw(job, comparison, posterior, truth, metrics)
    metrics["timings"]["figures"] = time.perf_counter() - start
    return metrics


def _checked_part(job: Job) -> range:
    """This job's observations, once all that can be checked without the prior has been."""
    wanted, y, pixels = job.config.observations, job.observations.y, math.prod(job.shape)
    if (count := wanted.count or len(y)) > len(y):
        raise InputError(f"observations.count is {count}, and there are {len(y)}")
    if job.estimates_noise and not isinstance(job.operator, LinearOperator):
        raise InputError("noise.std=auto needs a linear operator")
    given_gaussian(job)
    part = shard_range(count, wanted.shard, wanted.shards)
    index = torch.tensor(part)
    check_plan(job, y[index], job.operator.of(index), job.noise.of(y, index))
    if job.estimates_noise:
        # This refuses measurements that are all constant.
        usable_frames(y)
    rows, latents = y[0].numel(), latent_dim_of(job)
    matrices, draws = 8 * pixels * (pixels + rows), 200 * pixels + 2**18
    if is_large(job.shape):
        matrices, draws = 8 * min(pixels, DENSE_PIXELS) ** 2, stored_bytes(pixels, latents)
    require_space(job.folder, 2**21 + matrices + len(part) * draws)
    return part


def _compare(
    job: Job,
    comparison: Comparison,
    posterior: Posterior,
    truth: Tensor | None,
    metrics: dict[str, Any],
) -> None:
    """Add the baselines to the run folder and to `metrics`."""
    value_range, estimates = posterior.prior.scored_range, comparison.estimates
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
    write_prior_figures(job.prior, job.figures)
    for name, found in ("calibration", metrics), ("calibration_held_out", metrics.get("held_out")):
        if found and "calibration" in found:
            job.figures.save(calibration_figure(found["calibration"]), name)
    if not comparison.estimates:
        return
    columns = {} if truth is None else {"Truth": truth[:ROWS]}
    named = [("latentinv", posterior.mean, metrics)]
    named += [(k, own.mean, metrics["baselines"][k]) for k, own in comparison.estimates.items()]
    for name, images, found in named:
        columns[name + ("" if truth is None else f"\n{found['psnr']:.1f} dB")] = images[:ROWS]
    figure = side_by_side(columns, posterior.prior.scored_range or limits(posterior.mean))
    job.figures.save(figure, "baselines")
