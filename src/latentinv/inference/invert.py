"""The inversion: check the inputs, make a plan, and work through the observations in blocks."""

import warnings
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from latentinv.arrays.tensors import Array
from latentinv.inference.denoising.solver import DenoisingSolver
from latentinv.inference.fit.p_values import FitTests
from latentinv.inference.fixed_size.model import Model
from latentinv.inference.fixed_size.solver import FixedSizeSolver
from latentinv.inference.plan import PriorTraits, default_sampler, make_plan
from latentinv.inference.posterior import Posterior
from latentinv.inference.results import Results
from latentinv.inference.resuming import problem_key, saved_work
from latentinv.inference.solver import Solver
from latentinv.noise import AdditiveNoise, GaussianNoise, Noise
from latentinv.operators import ForwardMap, Uncertain
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.priors.families import AnyPrior
from latentinv.problem.checks import above_rounding, checked, prior_for
from latentinv.problem.matrices import Measurements
from latentinv.problem.problem import Problem
from latentinv.samplers import Sampler
from latentinv.system.devices import full_float32, inference_device
from latentinv.system.progress import progress_bar


class TrustWarning(UserWarning):
    """Some results of an inversion should not be trusted."""


@torch.no_grad()
def invert(
    y: Array,
    operator: ForwardMap | Uncertain,
    noise: Noise,
    prior: AnyPrior,
    sampler: Sampler[Any] | None = None,
    seed: int = 0,
    accelerator: str = "auto",
    progress: bool = False,
    resume: str | Path | None = None,
    first: int = 0,
    algebra: str = "auto",
    plan: Mapping[str, int] | None = None,
) -> Posterior:
    """The posterior of x given y, which is operator(x) with noise.

    `y` is (observation, *output_shape), or one measurement, which gives a batch of one. The work
    is kept in the folder `resume`, where the same call finds it after an interruption. If `y` is
    a part of a larger set, `first` is its place there, which seeds it as it would be seeded there.

    `algebra` is `dense`, `factored` or `iterative`; by default the problem's size decides. A form
    that cannot serve the problem is refused. A denoising prior takes the image's shape from the
    operator, and only multiplies with it. `plan` replaces counts of the `Plan`, as in
    `{"block_size": 4}`. The parameters of an `Uncertain` operator are estimated from all of `y`.
    """
    if isinstance(operator, Uncertain):
        # That module calls this function, so it cannot be imported before it.
        from latentinv.inference.parameters.inversion import invert_uncertain

        options: dict[str, Any] = {"accelerator": accelerator, "progress": progress, "first": first}
        given = y, operator, noise, prior, sampler, seed, resume
        return _announced(invert_uncertain(*given, algebra=algebra, plan=plan, **options))
    y = checked(y, operator, noise)
    prior, problem = prior_for(operator, prior), Problem(y, operator, above_rounding(y, noise))
    sampler, device = sampler or default_sampler(prior.shape), inference_device(accelerator)
    solver: Solver[Any]
    if isinstance(prior, DenoisingPrior):
        chosen = make_plan(problem, PriorTraits.of(prior), sampler, algebra, device, plan)
        solver = DenoisingSolver(prior, chosen, sampler, seed, device)
    else:
        model = Model(prior, device)
        traits = PriorTraits.of(prior, model.differentiable)
        chosen = make_plan(problem, traits, sampler, algebra, device, plan)
        solver = FixedSizeSolver(model, chosen, sampler, seed)

    work: AbstractContextManager[Path | None] = nullcontext()
    if resume is not None:
        work = saved_work(Path(resume), problem_key(solver, problem, first))
    with work as folder, full_float32(device):
        results = _collected(solver.blocks(problem, first, folder), y, progress)

    posterior = Posterior(
        replace(results, fit=_applicable(results.fit, problem, noise)),
        y=y,
        prior=prior,
        plan=chosen,
        measurements=None if chosen.kept_draws else Measurements.of(*problem.linear_parts),
        adjusted=None if isinstance(prior, DenoisingPrior) else sampler.adjusted,
        seed=seed,
        seconds=dict(solver.seconds),
        operator=operator,
    )
    return _announced(posterior)


def _announced(posterior: Posterior) -> Posterior:
    if notes := posterior.warnings():
        warnings.warn("\n".join(notes), TrustWarning, stacklevel=4)
    return posterior


def _collected(blocks: Iterable[tuple[Tensor, Results]], y: Tensor, progress: bool) -> Results:
    """Copy each block's results into tensors for all the observations. Images get the type of `y`.

    Small tensors that outlived their block would fragment the heap, and memory would grow.
    """
    whole: dict[str, Tensor] = {}
    with progress_bar("Inverting", len(y), progress, "image") as bar:
        for index, results in blocks:
            images = results.images.combined(lambda image: image.to(y.dtype))
            for name, values in replace(results, images=images).tensors().items():
                if name not in whole:
                    whole[name] = values.new_empty(len(y), *values.shape[1:])
                whole[name][index] = values.to(whole[name].dtype)
            bar.update(len(index))
    return Results.from_tensors(whole)


def _applicable(fit: FitTests, problem: Problem, stated: Noise) -> FitTests:
    """Only additive noise has a level that can be overstated. Where that was raised to the rounding
    of the measurement, it is overstated on purpose."""
    bound = isinstance(stated, GaussianNoise) and stated.upper_bound
    if bound or not isinstance(stated, GaussianNoise | AdditiveNoise):
        return fit.changed(p_noise=None)
    if problem.noise is stated or fit.p_noise is None:
        return fit
    used, given = (
        cast(GaussianNoise, own).factor(problem.y.shape) for own in (problem.noise, stated)
    )
    return fit.changed(p_noise=fit.p_noise.masked_fill((used > given).any(1), 1.0))
