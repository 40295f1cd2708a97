"""The Helsinki Tomography Challenge 2022: limited-angle scans of acrylic discs with holes."""

import dataclasses
import math
from typing import Any

import torch
from torch import Tensor

from latentinv.app.batches import Batch
from latentinv.app.comparison import Comparison
from latentinv.app.job import Job
from latentinv.app.observations import Observations
from latentinv.app.planning import check_plan
from latentinv.app.schema import Measured
from latentinv.data.htc2022 import SIDE, Scan, model_error, read_scans, read_segmentations
from latentinv.diagnostics.segmentation import enlarged, mcc, otsu, reliability
from latentinv.errors import InputError
from latentinv.inference.invert import invert
from latentinv.inference.posterior import Posterior
from latentinv.noise import GaussianNoise
from latentinv.reporting.posterior_figures import ROWS
from latentinv.reporting.segmentation_figures import scans_figure
from latentinv.results.arrays import write_arrays
from latentinv.results.export import export
from latentinv.results.joining import joined
from latentinv.results.metrics import inversion_metrics, prior_metrics
from latentinv.results.posterior import save_posterior
from latentinv.system.progress import progress_bar, stage

# One view for so many degrees, within these numbers. More would add little but time.
VIEW_DEGREES = 4.5
FEWEST_VIEWS, MOST_VIEWS = 14, 29
DRAWS = 256


def run(job: Job, span: float | None, starts: list[float]) -> dict[str, Any]:
    """With a `span`, each scan gives an arc of so many degrees from each of `starts`."""
    scans, truths = _inputs(job, span, starts)
    std = job.config.noise.arguments.get("std")
    if not isinstance(std, float | int):
        raise InputError("experiment=htc2022 needs noise=white, with noise.std in mm")
    if job.config.algebra not in ("auto", "factored"):
        raise InputError("experiment=htc2022 needs algebra=factored, which is its default")
    for scan in scans:
        check_plan(job, *scan.reduced(job.shape[1], views(scan)), GaussianNoise(std), "factored")
    prior = job.fixed_size_prior
    if prior.shape != (1, prior.shape[1], prior.shape[1]) or prior.value_range != (0, 1):
        raise InputError("experiment=htc2022 needs a prior on square images in [0, 1], as discs")
    size, posteriors, others = prior.shape[1], [], []
    options: dict[str, Any] = job.options | {"algebra": "factored"}
    with progress_bar("Inverting", len(scans), True, "scan"):
        for number, scan in enumerate(scans):
            y, operator = scan.reduced(size, views(scan))
            noise, resume = model_error(y, operator, std), job.unfinished / str(number)
            found = invert(y, operator, noise, prior, resume=resume, **options)
            posteriors.append(dataclasses.replace(found, names=(scan.name,)))
            others.append(_baselines(job, scan, size, std))
    probability = torch.stack([_probability(own) for own in posteriors])
    posterior = joined(posteriors)
    baselines = {name: torch.cat([own[name] for own in others]) for name in others[0]}
    save_posterior(posterior, job.folder, segmentation=probability)
    export(posterior, job.config.export, job.folder)
    if baselines:
        write_arrays(dict(baselines), job.folder / "baselines.npz")
    metrics = inversion_metrics(posterior, None) | prior_metrics(prior)
    if truths:
        masks = {name: map(otsu, enlarged(images, SIDE)) for name, images in baselines.items()}
        scores = {name: list(map(mcc, own, truths)) for name, own in masks.items()}
        metrics["baselines"] = {name: _scored(own) for name, own in scores.items()}
        ours = _scored(list(map(mcc, probability > 0.5, truths)))
        metrics["observations"] |= ours["observations"]
        metrics |= {"mcc": ours["mcc"], "htc2022": reliability(probability, torch.stack(truths))}
    for page, start in enumerate(range(0, len(scans), ROWS)):
        rows = slice(start, start + ROWS)
        shown = {name: images[rows] for name, images in baselines.items()}
        figure = scans_figure(posterior, rows, shown, probability[rows], truths[rows])
        job.figures.save(figure, f"htc2022{f'_{page + 1}' if page else ''}")
    return metrics


def views(scan: Scan) -> int:
    return min(max(math.ceil(scan.span / VIEW_DEGREES), FEWEST_VIEWS), MOST_VIEWS)


def _inputs(job: Job, span: float | None, starts: list[float]) -> tuple[list[Scan], list[Tensor]]:
    wanted = job.config.observations
    if not isinstance(wanted, Measured) or wanted.shards > 1:
        raise InputError("experiment=htc2022 needs observations=file, in one shard")
    scans = read_scans(wanted.path)[: wanted.count]
    truths = read_segmentations(wanted.truth_path, scans) if wanted.truth_path else []
    if span is None:
        return scans, truths
    arcs = [scan.arc(start, span) for scan in scans for start in starts]
    return arcs, [truth for truth in truths for _ in starts]


@stage("Running the baselines")
def _baselines(job: Job, scan: Scan, size: int, std: float) -> dict[str, Tensor]:
    """Filtered back-projection gets every row of the scan, and the others get what we get."""
    found: dict[str, Tensor] = {}
    for name in job.config.baselines:
        y, operator = scan.reduced(size, len(scan.degrees) if name == "fbp" else views(scan))
        batch = Batch(torch.arange(len(y)), operator, GaussianNoise(std), Observations(y))
        estimates = Comparison(job, [batch], [name]).estimates
        found |= {key: estimate.mean for key, estimate in estimates.items()}
    return found


def _probability(posterior: Posterior) -> Tensor:
    """The share of one scan's draws that are over half acrylic at each pixel, (512, 512)."""
    draws = posterior.sample(DRAWS)[0].split(16)
    return torch.stack([(enlarged(part, SIDE) > 0.5).sum(0) for part in draws]).sum(0) / DRAWS


def _scored(each: list[float]) -> dict[str, Any]:
    return {"mcc": sum(each) / len(each), "observations": {"mcc": each}}
