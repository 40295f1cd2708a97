"""The main job: measure images, invert them and report."""

from typing import Any

from latentinv.app.job import Job
from latentinv.inference.invert import invert
from latentinv.inference.scoring import calibrate, held_out, score, simulate
from latentinv.reporting.calibration_figures import calibration_figure
from latentinv.reporting.canvas import save
from latentinv.reporting.posterior_figures import write_posterior_figures
from latentinv.reporting.prior_figures import write_prior_figures
from latentinv.results.metrics import inversion_metrics, prior_metrics
from latentinv.results.posterior import save_posterior


def run(job: Job) -> dict[str, Any]:
    truth, operator, noise, options = job.truth, job.operator, job.noise, job.options
    y, prior = simulate(truth, operator, noise, job.config.seed), job.prior
    if examples := job.config.calibration_examples:
        held_out(prior, examples)
    posterior = invert(y, operator, noise, prior, **options)
    save_posterior(posterior, job.folder, truth)
    metrics = inversion_metrics(posterior, score(posterior, truth)) | prior_metrics(prior)
    write_posterior_figures(posterior, operator, truth, job.figures)
    write_prior_figures(prior, job.figures)
    save(calibration_figure(metrics["calibration"]), job.figures / "calibration.png")
    if examples:
        metrics["held_out"] = calibrate(operator, noise, prior, examples, **options).overall
        figure = calibration_figure(metrics["held_out"]["calibration"])
        save(figure, job.figures / "calibration_held_out.png")
    return metrics
