"""The main job: measure images, invert them, run the baselines and report."""

from typing import Any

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
from latentinv.results.posterior import save_posterior


def run(job: Job) -> dict[str, Any]:
    truth, operator, noise, options = job.truth, job.operator, job.noise, job.options
    y, prior = simulate(truth, operator, noise, job.config.seed), job.prior
    if examples := job.config.calibration_examples:
        held_out(prior, examples)
    comparison = Comparison(job, y, operator)
    posterior = invert(y, operator, noise, prior, **options)
    save_posterior(posterior, job.folder, truth)
    metrics = inversion_metrics(posterior, score(posterior, truth)) | prior_metrics(prior)
    write_posterior_figures(posterior, operator, truth, job.figures)
    write_prior_figures(prior, job.figures)
    save(calibration_figure(metrics["calibration"]), job.figures / "calibration.png")
    _compare(job, comparison, posterior, truth, metrics)
    if examples:
        metrics["held_out"] = calibrate(operator, noise, prior, examples, **options).overall
        figure = calibration_figure(metrics["held_out"]["calibration"])
        save(figure, job.figures / "calibration_held_out.png")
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
    if not estimates:
        return
    save_baselines(estimates, job.folder)
    columns = {} if truth is None else {"Truth": truth[:ROWS]}
    named = [("latentinv", posterior.mean, metrics)]
    named += [(name, own.mean, metrics["baselines"][name]) for name, own in estimates.items()]
    for name, images, found in named:
        columns[name + ("" if truth is None else f"\n{found['psnr']:.1f} dB")] = images[:ROWS]
    figure = side_by_side(columns, value_range or limits(posterior.mean))
    save(figure, job.figures / "baselines.png")
