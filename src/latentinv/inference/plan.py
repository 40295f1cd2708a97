"""Choosing how to invert, and refusing what cannot be done. None of it needs a trained prior."""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from latentinv.errors import InputError
from latentinv.inference.denoising.summary import kept_count
from latentinv.inference.free.room import RUNTIME_BYTES, require_room
from latentinv.limits import check_dense, check_pixels, fits, is_large
from latentinv.noise import GaussianNoise, Noise
from latentinv.operators import ForwardMap, LinearOperator
from latentinv.samplers import Langevin, Sampler
from latentinv.system.memory import require_memory

ALGEBRAS = ("auto", "dense", "factored", "iterative")
MATRIX_FREE = ("factored", "iterative")
# What the four chains of a denoising prior take at most, for each value of an image.
WORKING_BYTES = 800

Method = Literal["dense", "matrix-free", "general"]
"""The first two integrate the residual out of a linear Gaussian problem. The last samples it."""


def chosen_method(
    y: Tensor,
    operator: ForwardMap,
    noise: Noise,
    algebra: str,
    latent_dim: int,
    device: torch.device,
    *,
    gaussian_prior: bool = True,
    differentiable: bool = True,
) -> Method:
    """The method for measurements `y` (observation, *output_shape).

    Only `algebra="auto"` leaves a choice; any other form is used or refused. The keywords say
    whether the latent is Gaussian and the decoder has gradients, as holds for any trained prior.
    """
    if algebra not in ALGEBRAS:
        raise InputError(f"algebra must be one of {', '.join(ALGEBRAS)}, got {algebra!r}")
    check_pixels(operator.shape)
    shapes = operator.shape, operator.output_shape
    linear = isinstance(operator, LinearOperator) and gaussian_prior
    if not (linear and isinstance(noise, GaussianNoise)):
        check_dense(*shapes, "non-linear maps and noise that is not Gaussian")
        if algebra in MATRIX_FREE:
            raise InputError(
                f"algebra={algebra} needs a linear operator and Gaussian noise, and a prior with "
                "a decoder"
            )
        if not differentiable:
            raise InputError("with this operator and noise, the decoder must be differentiable")
        return "general"

    if not differentiable:
        if algebra in MATRIX_FREE:
            raise InputError(f"algebra={algebra} needs a differentiable decoder; use algebra=dense")
        if operator.individual:
            raise InputError(
                "with an operator for each observation, the decoder must be differentiable"
            )
        check_dense(*shapes, "dense algebra, which a decoder without gradients needs")
        return "dense"

    # The dense method keeps one matrix for all the observations, from which masks pick rows.
    if algebra == "dense":
        check_dense(*shapes, "algebra=dense")
        return "general" if operator.individual else "dense"
    if algebra == "auto" and fits(*shapes) and not (is_large(shapes[0]) or operator.individual):
        return "dense"

    if algebra == "iterative" and noise.full:
        raise InputError("algebra=iterative needs uncorrelated noise; use algebra=factored")
    factored = algebra == "factored" or noise.full
    require_room(len(y), math.prod(operator.shape), y[0].numel(), latent_dim, factored, device)
    return "matrix-free"


def check_denoising(
    y: Tensor,
    operator: ForwardMap,
    noise: Noise,
    sampler: Sampler[Any],
    algebra: str,
    device: torch.device,
) -> tuple[LinearOperator, GaussianNoise]:
    """The operator and the noise, if a denoising prior can invert `y` as asked."""
    if not (isinstance(operator, LinearOperator) and isinstance(noise, GaussianNoise)):
        raise InputError(
            "the denoising prior needs a linear operator and Gaussian noise; for other "
            "likelihoods, train a prior for one image size with model=mlp or model=conv"
        )
    if algebra not in ("auto", "iterative"):
        raise InputError(f"the denoising prior forms no matrix, so algebra cannot be {algebra!r}")
    if type(sampler) is not Langevin or sampler.step_size is not None or not sampler.anneal:
        raise InputError(
            "the denoising prior has its own Langevin dynamics, so it needs sampler=langevin with "
            "the default step_size and anneal"
        )
    pixels, host = math.prod(operator.shape), torch.device("cpu")
    working = RUNTIME_BYTES + WORKING_BYTES * pixels
    results = len(y) * (100 + kept_count(operator.shape)) * pixels
    subject = f"{len(y)} observations of images with {pixels} values"
    require_memory(working, device, subject)
    require_memory(results + (working if device == host else RUNTIME_BYTES), host, subject)
    return operator, noise
