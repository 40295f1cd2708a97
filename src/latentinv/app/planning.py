"""Giving a job the refusals of `invert` before it trains a prior."""

from torch import Tensor

from latentinv.app.job import Job
from latentinv.app.schema import Model
from latentinv.inference.plan import check_denoising, chosen_method
from latentinv.noise import Noise
from latentinv.operators import ForwardMap
from latentinv.problem.checks import checked
from latentinv.system.devices import inference_device


def latent_dim_of(job: Job) -> int:
    """That of the job's fixed-size prior, which is not trained for this."""
    model = job.config.model
    if isinstance(model, Model) and not job.config.checkpoint:
        return model.latent_dim
    return job.fixed_size_prior.latent_dim


def check_plan(job: Job, y: Tensor, operator: ForwardMap, noise: Noise) -> None:
    """Refuse measurements `y` (observation, *output_shape) that the job could not invert."""
    y, device = checked(y, operator, noise), inference_device(job.config.trainer.accelerator)
    if job.denoising:
        check_denoising(y, operator, noise, job.options["sampler"], job.config.algebra, device)
    else:
        chosen_method(y, operator, noise, job.config.algebra, latent_dim_of(job), device)
