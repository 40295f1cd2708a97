"""Refusing measurements, operators and priors that do not belong together."""

import numpy as np
import torch
from torch import Tensor

from latentinv.arrays.missing import filled, with_missing
from latentinv.arrays.tensors import Array
from latentinv.errors import InputError
from latentinv.limits import check_pixels
from latentinv.noise import GaussianNoise, Noise
from latentinv.operators import ForwardMap
from latentinv.operators.base import verify
from latentinv.priors.brightness import in_unit_of
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.priors.families import AnyPrior
from latentinv.problem.grouping import check_own_maps, check_own_noise

# Inference squares the ratio of signal to noise, and float64 has to resolve that.
FINEST_RESOLUTION = 1e-8
ANY_SIZE = "A prior that is trained with model=denoising serves images of any size"


def checked(y: Array, operator: ForwardMap, noise: Noise) -> Tensor:
    """A user's measurements as a batch (observation, *output_shape) on the CPU.

    Values that were not measured, and entries that only pad a shorter measurement, are NaN.
    """
    if not isinstance(operator, ForwardMap) or not isinstance(noise, Noise):
        raise InputError(
            "expected y, an operator and a noise model such as GaussianNoise(std), in that order"
        )
    verify(operator)
    is_complex = y.is_complex() if isinstance(y, Tensor) else np.iscomplexobj(y)
    if is_complex and operator.output_shape[-1] != 2:
        raise InputError("y has complex values, and the operator gives real ones")
    y = with_missing(y).detach().cpu()
    channels, *rest = operator.output_shape
    if channels == 1 and rest and rest in (list(y.shape), list(y.shape[1:])):
        y = y.reshape(-1, 1, *rest)
    y = y[None] if y.shape == operator.output_shape else y
    if y.shape[1:] != operator.output_shape or not len(y):
        raise InputError(
            f"y has shape {tuple(y.shape)}, and the operator gives {operator.output_shape} "
            "for each observation"
        )
    if operator.mask_count not in (None, 1, len(y)):
        raise InputError(f"there are {operator.mask_count} masks, and {len(y)} observations")
    check_own_maps(operator, len(y))
    padding = operator.padded_entries(len(y))
    if padding.any() and isinstance(noise, GaussianNoise) and noise.full:
        raise InputError("correlated noise needs masks that keep equally many values")
    y = y.masked_fill(padding, torch.nan)
    for number, own in enumerate(y):
        check_values(own, f"y[{number}]")
    noise.check(filled(y))
    check_own_noise(y, operator, noise)
    return y


def check_values(measurement: Tensor, name: str) -> None:
    if measurement.isinf().any():
        raise InputError(f"{name} holds infinite values; make them NaN if they were not measured")
    if measurement.isnan().all():
        raise InputError(f"{name} has only NaN or masked values, so nothing was measured")


def above_rounding(y: Tensor, noise: Noise) -> Noise:
    """`noise` itself, unless it is Gaussian and claims more precision than `y` can hold.

    Such a level is raised to one unit in the last place of the observation's largest value. Storing
    a value errs by half of that, and computing it in the same type by about as much again.
    """
    if type(noise) is not GaussianNoise or noise.full:
        return noise
    largest = y.nan_to_num(0).flatten(1).abs().amax(1, keepdim=True).double()
    resolution = max(torch.finfo(y.dtype).eps, FINEST_RESOLUTION)
    rounding, std = resolution * largest.log2().floor().exp2(), noise.factor(y.shape)
    return noise if (std >= rounding).all() else GaussianNoise(std.maximum(rounding).view(y.shape))


def prior_for(operator: ForwardMap, prior: AnyPrior) -> AnyPrior:
    """The prior for the operator's images."""
    prior = in_unit_of(prior, operator.brightness)
    if isinstance(prior, DenoisingPrior):
        return prior.at(operator.shape)
    if operator.shape != prior.shape:
        raise InputError(
            f"the operator is for images {operator.shape}, the prior for {prior.shape}. {ANY_SIZE}"
        )
    check_pixels(operator.shape)
    return prior
