"""Giving a job the refusals of `invert` before it trains a prior."""

import math

from torch import Tensor

from latentinv.app.job import Job
from latentinv.app.schema import Model
from latentinv.inference.plan import Plan, PriorTraits, make_plan, stored_bytes
from latentinv.noise import Noise
from latentinv.operators import ForwardMap
from latentinv.problem.checks import checked
from latentinv.problem.problem import Problem
from latentinv.system.devices import inference_device


def check_plan(
    job: Job, y: Tensor, operator: ForwardMap, noise: Noise, algebra: str | None = None
) -> int:
    """Refuse measurements `y` (observation, *output_shape) that the job could not invert.

    Returns the bytes that their results will take on the disk.
    """
    problem = Problem(checked(y, operator, noise), operator, noise)
    plan = plan_for(job, problem, algebra)
    matrix = 0 if plan.kept_draws else 8 * y[0].numel() * math.prod(operator.shape)
    return stored_bytes(plan, problem, traits_of(job)) + matrix


def plan_for(job: Job, problem: Problem, algebra: str | None = None) -> Plan:
    device, sampler = inference_device(job.config.trainer.accelerator), job.options["sampler"]
    return make_plan(problem, traits_of(job), sampler, algebra or job.config.algebra, device)


def traits_of(job: Job) -> PriorTraits:
    """Those of the job's prior, which is not trained for this."""
    if job.denoising:
        return PriorTraits(latent_dim=None)
    if isinstance(job.config.model, Model) and not job.config.checkpoint:
        return PriorTraits(job.config.model.latent_dim)
    return PriorTraits.of(job.fixed_size_prior)
