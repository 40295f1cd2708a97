"""The inversion: check the inputs, then work through the observations in blocks."""

import copy
import warnings
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from latentinv.arrays.tensors import Array
from latentinv.inference.blocks import blocks
from latentinv.inference.denoising.solver import DenoisingSolver
from latentinv.inference.fit.p_values import adjusted_p_values
from latentinv.inference.fixed_size.matrix_free.algebra import FreeSolver
from latentinv.inference.fixed_size.model import Model
from latentinv.inference.general import GeneralSolver
from latentinv.inference.linear import LinearSolver
from latentinv.inference.plan import check_denoising, chosen_method
from latentinv.inference.posterior import Posterior
from latentinv.inference.resuming import problem_key, saved_work
from latentinv.inference.solver import Parts, Solver
from latentinv.limits import is_large
from latentinv.noise import GaussianNoise, Noise
from latentinv.operators import ForwardMap, LinearOperator
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.priors.density import DensityPrior
from latentinv.priors.families import AnyPrior
from latentinv.problem.checks import above_rounding, checked, prior_for
from latentinv.problem.matrices import Measurements
from latentinv.samplers import Langevin, Sampler
from latentinv.system.devices import full_float32, inference_device
from latentinv.system.progress import progress_bar

LARGE_BUDGET: dict[str, Any] = {"chains": 16, "max_draws": 1024}


class TrustWarning(UserWarning):
    """Some results of an inversion should not be trusted."""


@torch.no_grad()
def invert(
    y: Array,
    operator: ForwardMap,
    noise: Noise,
    prior: AnyPrior,
    sampler: Sampler[Any] | None = None,
    seed: int = 0,
    accelerator: str = "auto",
    progress: bool = False,
    resume: str | Path | None = None,
    first: int = 0,
    algebra: str = "auto",
) -> Posterior:
    """The posterior of x given y, which is operator(x) with noise.

    `y` is (observation, *output_shape), or one measurement, which gives a batch of one. The work
    is kept in the folder `resume`, where the same call finds it after an interruption. If `y` is
    a part of a larger set, `first` is its place there, which seeds it as it would be seeded there.

    `algebra` is `dense`, `factored` or `iterative`; by default the problem's size decides. A form
    that cannot serve the problem is refused. A denoising prior takes the image's shape from the
    operator, and only multiplies with it.
    """
    y = checked(y, operator, noise)
    prior = prior_for(operator, prior)
    stated, noise = noise, above_rounding(y, noise)
    device = inference_device(accelerator)
    sampler = sampler or (Langevin(**LARGE_BUDGET) if is_large(prior.shape) else Langevin())
    solver = _solver(y, operator, noise, prior, device, sampler, seed, algebra)
    work: AbstractContextManager[Path | None] = nullcontext()
    if resume is not None:
        work = saved_work(Path(resume), problem_key(solver, y, operator, noise, first))
    stored: Parts = {}
    with (
        work as home,
        full_float32(device),
        progress_bar("Inverting", len(y), progress, "image") as bar,
    ):
        for index, parts in blocks(solver, y, operator, noise, first, home):
            _store(stored, parts, index, len(y))
            bar.update(len(index))
    if noise is not stated:
        # Rounding varies from value to value, and most have less than the level that was assumed.
        del stored["p_noise"]
    stored["p_value"] = torch.stack(list(adjusted_p_values(stored).values())).amin(0)
    posterior = Posterior.of(
        stored,
        y=y,
        prior=prior,
        measurements=solver.measurements if isinstance(solver, LinearSolver) else None,
        adjusted=None if isinstance(solver, DenoisingSolver) else sampler.adjusted,
        seed=seed,
        seconds=dict(solver.seconds),
    )
    if notes := posterior.warnings():
        warnings.warn("\n".join(notes), TrustWarning, stacklevel=3)
    return posterior


def _solver(
    y: Tensor,
    operator: ForwardMap,
    noise: Noise,
    prior: AnyPrior,
    device: torch.device,
    sampler: Sampler[Any],
    seed: int,
    algebra: str,
) -> Solver[Any]:
    if isinstance(prior, DenoisingPrior):
        linear, gaussian = check_denoising(y, operator, noise, sampler, algebra, device)
        return DenoisingSolver(prior, device, sampler, seed, y, linear, gaussian)
    model = Model(prior, device)
    method = chosen_method(
        y,
        operator,
        noise,
        algebra,
        model.prior.latent_dim,
        model.device,
        gaussian_prior=not isinstance(model.prior, DensityPrior),
        differentiable=model.differentiable,
    )
    if method == "general":
        on_device = copy.deepcopy(operator).to(model.device)
        return GeneralSolver(model, sampler, seed, y, on_device, noise)
    assert isinstance(operator, LinearOperator)
    assert isinstance(noise, GaussianNoise)
    if method == "dense":
        return LinearSolver(model, sampler, seed, Measurements.of(y, operator, noise))
    return FreeSolver(model, sampler, seed, y, operator, noise, algebra)


def _store(stored: Parts, parts: Parts, index: Tensor, count: int) -> None:
    """Copy a block's results into tensors for all `count` observations.

    Small tensors that outlived their block would fragment the heap, and memory would grow.
    """
    for name, part in parts.items():
        if name not in stored:
            stored[name] = torch.empty(count, *part.shape[1:], dtype=part.dtype)
        stored[name][index] = part.cpu()
