"""The main job: measure images, invert them, run the baselines and report."""

import dataclasses
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from latentinv.app.batches import Batch
from latentinv.app.building import trusted
from latentinv.app.comparison import Comparison
from latentinv.app.instruments.mri_scans import save_maps
from latentinv.app.job import Job
from latentinv.app.placing import places_of
from latentinv.app.preparation import Preparation
from latentinv.arrays.padding import merged
from latentinv.inference.invert import invert
from latentinv.inference.posterior import Posterior
from latentinv.inference.scoring import calibrate, score
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.priors.trained import TrainedPrior
from latentinv.reporting.calibration_figures import calibration_figure
from latentinv.reporting.canvas import limits
from latentinv.reporting.comparison_figures import side_by_side
from latentinv.reporting.posterior_figures import ROWS, Operators, pictures, write_posterior_figures
from latentinv.reporting.prior_figures import write_prior_figures
from latentinv.results.baselines import baseline_metrics, save_baselines
from latentinv.results.export import export
from latentinv.results.joining import joined
from latentinv.results.metrics import inversion_metrics, prior_metrics
from latentinv.results.posterior import load_posterior, save_posterior
from latentinv.system.progress import progress_bar, stage


def run(job: Job, shards: Path | None = None) -> dict[str, Any]:
    """With `shards`, the folder of a sweep, the posterior is read from there."""
    stored = load_posterior(shards, trusted(job.config)) if shards else None
    if stored is not None and isinstance(stored.prior, TrainedPrior | DenoisingPrior):
        job.prior = stored.prior
    config, options = job.config, job.options
    prepared = Preparation(job, stored)
    batches, prior = prepared.batches, job.prior
    places = [batch.index for batch in batches]
    posterior = joined(_inverted(job, prepared), places) if stored is None else stored
    truths = [own for batch in batches if (own := batch.observations.truth) is not None]
    truth, operators = merged(truths, places) if truths else None, _operators(batches)

    with stage("Saving and scoring the results"):
        _save(job, posterior, operators, truth)
        save_maps(batches, job.folder)
        scored = None if truth is None else score(posterior, truth)
    metrics = inversion_metrics(posterior, scored) | prior_metrics(prior)
    prepared.add_metrics(metrics)
    with stage("Running the baselines"):
        comparison = Comparison(job, batches, config.baselines)
    comparison.estimates |= prepared.external
    _compare(job, comparison, posterior, truth, metrics)
    if count := config.calibration_examples:
        first, resume = batches[0], job.unfinished / "held_out"
        cycled = torch.arange(count) % len(first.index)
        operator, noise = first.operator.of(cycled), first.noise.of(first.observations.y, cycled)
        metrics["held_out"] = calibrate(
            operator, noise, prior, count, resume=resume, **options
        ).overall
    start = time.perf_counter()
    with stage("Drawing the figures"):
        write_posterior_figures(posterior, operators, truth, job.figures)
        _draw(job, comparison, posterior, truth, metrics)
    metrics["timings"]["figures"] = time.perf_counter() - start
    return metrics


def _inverted(job: Job, prepared: Preparation) -> list[Posterior]:
    """Each batch's posterior. The bars of their inversions count towards the one here."""
    posteriors, count = [], sum(len(batch.index) for batch in prepared.batches)
    with progress_bar("Inverting", count, True, "image"):
        for batch in prepared.batches:
            own, resume = batch.observations, job.unfinished
            if len(job.batches) > 1:
                resume /= f"from-{batch.first}"
            given = own.y, prepared.operator(batch), batch.noise, job.prior
            posterior = invert(*given, first=batch.first, resume=resume, **job.options)
            posteriors.append(dataclasses.replace(posterior, names=own.names))
    return posteriors


def _operators(batches: list[Batch]) -> Operators:
    if len(batches) == 1:
        return batches[0].operator
    each = {
        index: batch.operator.of(torch.tensor([row]))
        for batch in batches
        for row, index in enumerate(batch.index.tolist())
    }
    return [each[index] for index in sorted(each)]


def _save(job: Job, posterior: Posterior, operators: Operators, truth: Tensor | None) -> None:
    shown, shapes = pictures(operators, posterior.y, range(min(ROWS, len(posterior))))
    extras = {"pictures": shown} | ({"picture_shapes": shapes} if posterior.unpadded else {})
    extras |= {} if truth is None else {"truth": truth}
    save_posterior(posterior, job.folder, examples=False, **extras)
    export(posterior, job.config.export, job.folder, places_of(job, posterior))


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
        found = baseline_metrics(estimate, truth, value_range, posterior.shapes)
        metrics["baselines"][name] = found | comparison.times(name)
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
    scale = posterior.prior.scored_range or limits(posterior.mean)
    job.figures.save(side_by_side(columns, scale, posterior.shapes[:ROWS]), "baselines")
