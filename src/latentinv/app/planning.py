"""Giving a job the refusals of `invert` before it trains a prior."""

from torch import Tensor

from latentinv.app.job import Job
from latentinv.inference.checks import checked
from latentinv.inference.planning import chosen_method
from latentinv.noise import Noise
from latentinv.operators import ForwardMap
from latentinv.tensors import inference_device


def latent_dim_of(job: Job) -> int:
    """That of the job's prior, which is not trained for this."""
    return job.prior.latent_dim if job.config.checkpoint else job.config.model.latent_dim


def check_plan(job: Job, y: Tensor, operator: ForwardMap, noise: Noise) -> None:
    """Refuse measurements `y` (observation, *output_shape) that the job could not invert."""
    y, device = checked(y, operator, noise), inference_device(job.config.trainer.accelerator)
    chosen_method(y, operator, noise, job.config.algebra, latent_dim_of(job), device)
