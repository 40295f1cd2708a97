"""The main job: measure images, invert them, run the baselines and report."""

import dataclasses
import math
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from latentinv.app.batches import Batch
from latentinv.app.building import trusted
from latentinv.app.comparison import Comparison, given_gaussian
from latentinv.app.instruments.ct import in_scan_unit
from latentinv.app.instruments.mri_scans import save_maps
from latentinv.app.job import Job
from latentinv.app.model_error import with_model_error
from latentinv.app.placing import places_of
from latentinv.app.planning import check_plan
from latentinv.app.uncertain import OperatorFit
from latentinv.arrays.padding import merged
from latentinv.errors import InputError
from latentinv.inference.invert import invert
from latentinv.inference.noise_level import NoiseLevel, estimate_shared_noise
from latentinv.inference.plan import ESTIMATE_BYTES
from latentinv.inference.posterior import Posterior
from latentinv.inference.scoring import calibrate, held_out, score
from latentinv.limits import DENSE_PIXELS
from latentinv.noise import CameraNoise, GaussianNoise
from latentinv.operators import LinearOperator
from latentinv.priors.brightness import in_unit_of
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.priors.trained import TrainedPrior
from latentinv.problem.frames import usable_frames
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
from latentinv.results.shards import shard_range
from latentinv.system.atomic import require_space
from latentinv.system.memory import require_memory

UNDETERMINED = (
    "The data do not determine the noise level: they are too few, hide it under the signal, are "
    "clipped, or differ in it. Its upper bound, {:.3g}, was used, so the images are less sharp and "
    "the intervals wider than a known level would give."
)


def run(job: Job, shards: Path | None = None) -> dict[str, Any]:
    """With `shards`, the folder of a sweep, the posterior is read from there."""
    stored = load_posterior(shards, trusted(job.config)) if shards else None
    if stored is not None and isinstance(stored.prior, TrainedPrior | DenoisingPrior):
        job.prior = stored.prior
    config, options = job.config, job.options
    batches = _checked_batches(job)
    job.prior = in_unit_of(job.prior, batches[0].operator.brightness)
    scaled, rescaling = in_scan_unit(config, job.batches[0], job.prior)
    if rescaling:
        job.prior = scaled
    prior, level = job.prior, None
    if config.calibration_examples:
        held_out(prior, config.calibration_examples)
    fit = None
    if job.unknowns:
        fit = OperatorFit(job, stored, lambda own: _noise_level(job, own).std)
        batches = _checked_batches(job)
    if job.estimates_noise:
        level = _noise_level(job, job.batches)
        batches = [dataclasses.replace(own, noise=GaussianNoise(level.std)) for own in batches]
    cameras = [own.noise for own in batches if isinstance(own.noise, CameraNoise)]
    batches = [with_model_error(config, batch) for batch in batches]
    places = [batch.index for batch in batches]
    each = (_inverted(job, batch, fit) for batch in batches)
    posterior = joined(list(each), places) if stored is None else stored
    truths = [own for batch in batches if (own := batch.observations.truth) is not None]
    truth, operators = merged(truths, places) if truths else None, _operators(batches)

    _save(job, posterior, operators, truth)
    save_maps(batches, job.folder)
    scored = None if truth is None else score(posterior, truth)
    metrics = inversion_metrics(posterior, scored) | prior_metrics(prior)
    metrics["missing_values"] = sum(batch.missing for batch in batches)
    metrics["notes"] = _notes(batches) + rescaling
    if cameras:
        metrics["cameras"] = [own.settings() for own in dict.fromkeys(cameras)]
    if fit:
        fit.add_metrics(metrics)
    if level:
        metrics["noise"] = {"std": level.std, "determined": level.determined}
        metrics["warnings"] += [] if level.determined else [UNDETERMINED.format(level.std)]
    comparison = Comparison(job, batches, config.baselines)
    _compare(job, comparison, posterior, truth, metrics)
    if count := config.calibration_examples:
        first, resume = batches[0], job.unfinished / "held_out"
        cycled = torch.arange(count) % len(first.index)
        operator, noise = first.operator.of(cycled), first.noise.of(first.observations.y, cycled)
        metrics["held_out"] = calibrate(
            operator, noise, prior, count, resume=resume, **options
        ).overall
    start = time.perf_counter()
    write_posterior_figures(posterior, operators, truth, job.figures)
    _draw(job, comparison, posterior, truth, metrics)
    metrics["timings"]["figures"] = time.perf_counter() - start
    return metrics


def _noise_level(job: Job, batches: list[Batch]) -> NoiseLevel:
    """The residual belongs to the estimate also where the inversion leaves it out."""
    prior = job.prior
    whole = prior.with_covariance("global") if isinstance(prior, TrainedPrior) else prior
    return estimate_shared_noise([(b.observations.y, b.operator) for b in batches], whole)


def _notes(batches: list[Batch]) -> list[str]:
    """What was estimated or corrected on the way from the files to the problem."""
    parts = [part for own in batches for part in (own.observations, *own.operator.modules())]
    notes = list(dict.fromkeys(note for part in parts for note in getattr(part, "notes", ())))
    if missing := sum(batch.missing for batch in batches):
        notes.append(f"{missing:,} values are NaN, and count as not measured.")
    return notes


def _checked_batches(job: Job) -> list[Batch]:
    """This job's observations, once all that can be checked without the prior has been."""
    wanted, total = job.config.observations, sum(len(batch.index) for batch in job.batches)
    if (count := wanted.count or total) > total:
        raise InputError(f"observations.count is {count}, and there are {total}")
    for batch in job.batches:
        if job.estimates_noise and not isinstance(batch.operator, LinearOperator):
            raise InputError("noise.std=auto needs a linear operator")
        given_gaussian(job, batch.operator.shape)
    part = shard_range(count, wanted.shard, wanted.shards)
    batches = [b.within(part) for b in job.batches if any(i in part for i in b.index.tolist())]
    size = sum(check_plan(job, own.observations.y, own.operator, own.noise) for own in batches)
    for batch in job.batches if job.estimates_noise else ():
        # This refuses measurements that are all constant.
        usable_frames(batch.observations.y)
    _require_storage(job, batches, size)
    return batches


def _require_storage(job: Job, batches: list[Batch], size: int) -> None:
    """Refuse results of this `size` that would not fit the disk or, once padded, the memory."""
    shapes, count = [own.operator.shape for own in batches], sum(len(b.index) for b in batches)
    pixels = math.prod(map(max, zip(*shapes, strict=True)))
    if len(batches) > 1:
        size += count * ESTIMATE_BYTES * pixels
        require_memory(size, torch.device("cpu"), f"the results of {count} observations")
    # The checkpoint of a prior for one size may hold a covariance over the pixels.
    prior = 0 if job.denoising else 8 * min(pixels, DENSE_PIXELS) ** 2
    require_space(job.folder, 2**21 + prior + size)


def _inverted(job: Job, batch: Batch, fit: OperatorFit | None) -> Posterior:
    own, resume = batch.observations, job.unfinished
    if len(job.batches) > 1:
        resume /= f"from-{batch.first}"
    given = own.y, fit.operator(batch) if fit else batch.operator, batch.noise, job.prior
    posterior = invert(*given, first=batch.first, resume=resume, **job.options)
    return dataclasses.replace(posterior, names=own.names)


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
    scale = posterior.prior.scored_range or limits(posterior.mean)
    job.figures.save(side_by_side(columns, scale, posterior.shapes[:ROWS]), "baselines")
