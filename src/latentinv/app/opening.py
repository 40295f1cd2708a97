"""The plan that a run opens with: its prior, its problem, and the memory and time that it needs."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import nn

from latentinv.app.batches import Batch
from latentinv.app.external import external_estimates
from latentinv.app.family import INVERSION
from latentinv.app.job import Job
from latentinv.app.planning import plan_for, traits_of
from latentinv.app.preparation import checked_batches
from latentinv.app.schema import Choice
from latentinv.inference.forecast import inversion_seconds, network_of
from latentinv.inference.plan import host_bytes
from latentinv.problem.problem import Problem
from latentinv.reporting.terminal import print_plan
from latentinv.reporting.wording import counted, duration, listed, size_of
from latentinv.system.devices import inference_device
from latentinv.system.memory import capacity, resident_bytes
from latentinv.system.progress import stage
from latentinv.training.forecast import training_forecast
from latentinv.training.pace import Pace

# These experiments use no trained prior, or train several of their own.
WITHOUT_THE_PRIOR = ("source_localisation", "ill_posedness", "latent_dimension")


def open_with_plan(job: Job, train_only: bool) -> None:
    """Make every check that needs no trained prior, and print the plan.

    Only the main study is known well enough for that, so an experiment's plan ends with its prior.
    If the prior is to be trained, the costs follow once training has made its first few steps.
    """
    config, rows = job.config, dict[str, str]()
    if not train_only and (study := config.study.target) != INVERSION:
        name = study.removesuffix(".run").rpartition(".")[2]
        rows["Study"] = f"{name}, whose own time and memory are not estimated."
        if study not in Choice.known or name in WITHOUT_THE_PRIOR:
            print_plan(rows)
            return
    with stage("Reading the data and checking the settings"):
        job.checked = [] if train_only or rows else checked_batches(job)
        if job.checked:
            # This refuses results that do not pair with the observations.
            external_estimates(job)
        trained = bool(config.checkpoint) or (job.cache.usual[1] / "prior.ckpt").exists()
        rows |= {"Prior": _family(job), "Training": _training(job, trained)}
    print_plan(rows | ({"Problem": _problem(job)} if job.checked else {}))
    if trained:
        _print_costs(job, None)
    elif config.dry_run or config.trainer.devices > 1:
        with stage("Timing a few training steps"):
            pace = job.cache.rehearsed()
        _print_costs(job, pace)
    else:
        job.cache.on_pace = partial(_print_costs, job)


def _print_costs(job: Job, pace: Pace | None) -> None:
    """`pace` is that of the training, if there is one. Its random stream is left where it was."""
    trainer, seconds, memory = job.config.trainer, dict[str, float](), 0
    device = inference_device(trainer.accelerator)
    with stage("Estimating the time"), torch.random.fork_rng():
        training = pace and training_forecast(pace, trainer.residual_steps, device)
        if training:
            seconds["training"] = training.seconds
        if job.checked:
            network = training.network if training else network_of(job.prior)
            seconds["the inversion"], memory = _inversion_cost(job, network, device)
    rows = {"Memory": _memory(resident_bytes() + memory, device)}
    print_plan(rows | ({"Time": _time(job, seconds)} if seconds else {}), continued=True)


def _family(job: Job) -> str:
    text = "The denoising VAE, for images of any size"
    if not job.denoising:
        text = f"A VAE for one image size, with {traits_of(job).latent_dim} latents"
    return text + (f". model=auto chose it because {job.reason}." if job.reason else ".")


def _training(job: Job, trained: bool) -> str:
    if job.config.checkpoint:
        return f"None. Using the checkpoint {job.config.checkpoint}"
    _, home = job.cache.usual
    if trained:
        return f"None. Using the cached prior {home / 'prior.ckpt'}"
    examples = counted(len(job.dataset.images("train")), "example")
    state = "Begun earlier" if (home / "state/last.ckpt").exists() else "Not cached yet"
    return f"{state}. The prior learns from {examples}, and is then kept in {home}"


def _problem(job: Job) -> str:
    largest, count = _largest(job.checked), sum(len(own.index) for own in job.checked)
    shape, mixed = largest.operator.shape, len({own.operator.shape for own in job.checked}) > 1
    sides = " x ".join(map(str, shape[2:] if shape[1] == 1 else shape[1:]))
    channels = f" in {shape[0]} channels" * (shape[0] > 1)
    noise = type(largest.noise).__name__.removesuffix("Noise")
    unknown = " of unknown level" * job.estimates_noise
    return (
        f"{counted(count, 'image')} of {'up to ' * mixed}{sides}{channels}. The operator is "
        f"{type(largest.operator).__name__}, with {noise} noise{unknown}."
    )


def _largest(batches: Sequence[Batch]) -> Batch:
    return max(batches, key=lambda own: math.prod(own.operator.shape))


def _inversion_cost(job: Job, network: nn.Module, device: torch.device) -> tuple[float, int]:
    """Its seconds and bytes. The largest images are timed, and others count by their pixels."""
    batch, traits = _largest(job.checked), traits_of(job)
    problem = Problem(batch.observations.y, batch.operator, batch.noise)
    plan = plan_for(job, problem)
    given = problem, traits, network, plan, job.options["sampler"], device
    each = inversion_seconds(*given, noise_known=not job.estimates_noise) / len(problem.y)
    pixels = sum(len(own.index) * math.prod(own.operator.shape) for own in job.checked)
    # Each uncertain parameter takes a further inversion.
    images = pixels / math.prod(batch.operator.shape) * (1 + len(job.unknowns))
    seconds = each * (images + job.config.calibration_examples)
    return seconds, host_bytes(plan, problem, traits, device)


def _memory(size: int, device: torch.device) -> str:
    host = " on the host" * (device.type != "cpu")
    return f"About {size_of(size)}{host}, of {size_of(capacity(torch.device('cpu')))}."


def _time(job: Job, seconds: dict[str, float]) -> str:
    device, threads = job.hardware["device"], counted(job.hardware["threads"], "thread")
    parts = listed([f"{duration(value)} for {name}" for name, value in seconds.items()])
    text = f"About {parts}, on {threads if device.startswith('cpu') else device}."
    if not job.checked:
        return text
    others = ["the baselines"] * bool(job.config.baselines)
    others += [f"the estimate of {name}" for name in job.unknowns]
    text += " Chains that converge slowly take longer."
    return text + f" Not counted: {listed(others)}." * bool(others)
