"""The inversion: check the inputs, then work through the observations in blocks."""

import math
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from latentinv.errors import InputError
from latentinv.inference.conditional import Conditional
from latentinv.inference.localise import Locality
from latentinv.inference.measurement import Measurements
from latentinv.inference.model import Model
from latentinv.inference.passes import GlobalPass, local_pass
from latentinv.inference.posterior import Posterior
from latentinv.inference.summary import summarise
from latentinv.limits import check_operator
from latentinv.noise import GaussianNoise
from latentinv.operators import LinearOperator
from latentinv.priors.prior import Prior
from latentinv.progress import progress_bar
from latentinv.samplers import Langevin, Sampler
from latentinv.samplers.descent import best_mode
from latentinv.tensors import Array, finite_tensor, inference_device, stream

MOST_IN_BLOCK = 16


class TrustWarning(UserWarning):
    """Some results of an inversion should not be trusted."""


@torch.no_grad()
def invert(
    y: Array,
    operator: LinearOperator,
    noise: GaussianNoise,
    prior: Prior,
    sampler: Sampler[Any] | None = None,
    seed: int = 0,
    accelerator: str = "auto",
    progress: bool = False,
) -> Posterior:
    """The posterior of x given y = operator(x) + noise.

    `y` is (observation, *output_shape), or one measurement, which gives a batch of one.
    """
    sampler, seconds = sampler or Langevin(), defaultdict[str, float](float)
    with _timed(seconds, "setup"):
        measurements = _measurements(y, operator, noise, prior)
        model = Model(prior, measurements, inference_device(accelerator))
    count = len(measurements.y)
    stored: dict[str, Tensor] = {}
    fitted: dict[str, Tensor] = {}
    with progress_bar("Inverting", count, progress, "image") as bar:
        for first, rows in _blocks(model, seed, seconds):
            index = first.group.index[rows]
            generator = stream(seed, "block", int(index[0]), device=model.device)
            parts, own = _invert_block(first, rows, sampler, generator, seconds)
            _store(stored, parts, index, count)
            _store(fitted, _stacked([vars(locality) for locality in own]), index, count)
            bar.update(len(rows))
    posterior = Posterior(
        **stored,
        prior=prior,
        measurements=measurements,
        localities=[Locality(*parts) for parts in zip(*fitted.values(), strict=True)],
        adjusted=sampler.adjusted,
        seed=seed,
        seconds=dict(seconds),
    )
    if notes := posterior.warnings():
        warnings.warn("\n".join(notes), TrustWarning, stacklevel=3)
    return posterior


def _stacked(each: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.stack([one[name] for one in each]) for name in (each[0] if each else ())}


def _store(stored: dict[str, Tensor], parts: dict[str, Tensor], index: Tensor, count: int) -> None:
    """Copy a block's results into tensors for all `count` observations.

    Small tensors that outlived their block would fragment the heap, and memory would grow.
    """
    for name, part in parts.items():
        if name not in stored:
            stored[name] = torch.empty(count, *part.shape[1:], dtype=part.dtype)
        stored[name][index] = part.cpu()


def _measurements(
    y: Array, operator: LinearOperator, noise: GaussianNoise, prior: Prior
) -> Measurements:
    if not isinstance(operator, LinearOperator) or not isinstance(noise, GaussianNoise):
        raise InputError(
            "invert takes y, a LinearOperator, GaussianNoise and a prior, in that order"
        )
    if operator.shape != prior.shape:
        raise InputError(
            f"the operator is for images {operator.shape}, the prior for {prior.shape}"
        )
    check_operator(operator.shape, operator.output_shape)
    y = finite_tensor(y, "y").cpu().clone()
    y = y[None] if y.shape == operator.output_shape else y
    if y.shape[1:] != operator.output_shape or not len(y):
        raise InputError(
            f"y has shape {tuple(y.shape)}, and the operator gives {operator.output_shape} "
            "for each observation"
        )
    noise.factor(y.shape)
    return Measurements(y, finite_tensor(operator.dense(), "the operator's matrix").cpu(), noise)


def _blocks(
    model: Model, seed: int, seconds: dict[str, float]
) -> Iterator[tuple[GlobalPass, Tensor]]:
    """Blocks of a group's rows. Their size depends on the prior alone, so results repeat."""
    pixels = math.prod(model.prior.shape)
    size = max(min(2**24 // pixels**2 if model.local else 2**17 // pixels, MOST_IN_BLOCK), 1)
    groups = model.groups()
    while True:
        with _timed(seconds, "setup"):
            if (group := next(groups, None)) is None:
                return
            first = GlobalPass(model, group, seed)
        for rows in torch.arange(len(group.index)).split(size):
            yield first, rows


def _invert_block(
    first: GlobalPass,
    rows: Tensor,
    sampler: Sampler[Any],
    generator: torch.Generator,
    seconds: dict[str, float],
) -> tuple[dict[str, Tensor], list[Locality]]:
    model, group = first.model, first.group
    target = first.target(group.problem.data[rows])
    with _timed(seconds, "sampling"):
        pilot = draws = sampler.run(target, generator)
    with _timed(seconds, "evidence"):
        parts = first.evidence(rows, pilot, generator)
    with _timed(seconds, "fit_check"):
        parts["p_value"] = first.p_value(rows, pilot)
    localities: list[Locality] = []
    conditionals: list[Conditional] = [model.conditional(group, row, None) for row in rows.tolist()]
    if model.local is not None:
        with _timed(seconds, "local_residual"):
            localities, conditionals, target = local_pass(model, group, rows, pilot, generator)
        with _timed(seconds, "sampling"):
            draws = sampler.run(target, generator, start=pilot.z)
    with _timed(seconds, "summaries"):
        modes = best_mode(target, draws.z, draws.potential)
        each = zip(conditionals, draws.z, modes, strict=True)
        images = [summarise(model, *one, generator) for one in each]
    kind = model.measurements.y.dtype
    parts |= {name: part.to(kind) for name, part in _stacked(images).items()}
    parts |= vars(draws) | {"z": draws.z * model.prior.latent_std}
    # The local residual rests on the pilot, so both passes have to converge.
    parts |= {"rhat": draws.rhat.maximum(pilot.rhat), "ess": draws.ess.minimum(pilot.ess)}
    return parts, localities


@contextmanager
def _timed(seconds: dict[str, float], name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[name] += time.perf_counter() - start
