"""The inversion under an `Uncertain` operator: at its estimate, and one error away from that."""

import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from latentinv.arrays.tensors import Array, stream
from latentinv.errors import InputError
from latentinv.inference.invert import TrustWarning, invert
from latentinv.inference.parameters.estimate import estimate_operator
from latentinv.inference.parameters.widening import widened
from latentinv.inference.plan import default_sampler
from latentinv.inference.posterior import Posterior
from latentinv.noise import Noise
from latentinv.operators import ForwardMap
from latentinv.operators.uncertain import Uncertain
from latentinv.priors.families import AnyPrior
from latentinv.samplers import Sampler
from latentinv.system.progress import stage

# The further inversions have this many times the tolerance, and so about a quarter of the draws.
# By default their Monte Carlo error then adds at most 5% to the variance.
LOOSER = 2.0


def invert_uncertain(
    y: Array,
    operator: Uncertain,
    noise: Noise,
    prior: AnyPrior,
    sampler: Sampler[Any] | None,
    seed: int,
    resume: str | Path | None,
    **options: Any,
) -> Posterior:
    """All the inversions share the `seed`, and so much of their Monte Carlo error."""

    def inverted(known: ForwardMap, sampler: Sampler[Any], folder: str | Path | None) -> Posterior:
        with warnings.catch_warnings(action="ignore", category=TrustWarning):
            return invert(y, known, noise, prior, sampler, seed, resume=folder, **options)

    start = time.perf_counter()
    if operator.estimate is None:
        with stage("Estimating the operator", options["progress"]):
            operator = estimate_operator(y, operator, noise, prior, seed)
    assert operator.estimate is not None
    best, seconds = operator.at(), time.perf_counter() - start
    sampler = sampler or default_sampler(best.shape)
    posterior = inverted(best, sampler, resume)
    brief, shifts = replace(sampler, tolerance=LOOSER * sampler.tolerance), []
    for number, step in enumerate(operator.estimate.steps):
        (share, other), folder = (
            _beside(operator, step),
            resume and Path(resume) / f"error-{number}",
        )
        with stage("Adding the operator's uncertainty", options["progress"]):
            moved = inverted(other, brief, folder)
        shifts.append((moved.mean - posterior.mean) / share)
        seconds += sum(moved.seconds.values())
    along, results = torch.stack(shifts, 1), posterior.results
    images = widened(results.images, along, posterior.prior, stream(seed, "parameters"))
    return replace(
        posterior,
        results=replace(results, images=images, operator_shifts=along),
        parameters=dict(operator.estimate.parameters),
        seconds=posterior.seconds | {"parameters": seconds},
    )


def _beside(operator: Uncertain, step: Sequence[float]) -> tuple[float, ForwardMap]:
    """The share of a `step` from the estimate that can be taken, and the operator there."""
    assert operator.estimate is not None
    pairs = list(zip(operator.estimate.values.items(), step, strict=True))

    def at(share: float) -> tuple[float, ForwardMap]:
        return share, operator.at(**{name: value + share * own for (name, value), own in pairs})

    for share in 1, -1, 0.25:
        with suppress(InputError):
            return at(share)
    return at(-0.25)
