"""Counting the error of the operator itself as noise.

A bright stack's noise is far below what any measured PSF and boundary can explain. Taken at its
word, the inversion would turn their errors into ripples.
"""

import copy
import math
from dataclasses import replace

from latentinv.app.batches import Batch
from latentinv.app.schema import Camera, Config, Measured
from latentinv.arrays.tensors import is_volume
from latentinv.errors import InputError
from latentinv.noise import CameraNoise, GaussianNoise

# The usual error of a 3-D deconvolution's model, as a share of the measurement's peak.
STACK_ERROR = 0.01
# Hot pixels must not set the peak, so it is this quantile's height above the opposite one.
PEAK = 0.9999
# If the noise varies by less than this factor over the image, all values get the largest level. One
# level makes a periodic blur diagonal in waves, which is many times faster.
EVEN = 2.0


def model_error(config: Config, batch: Batch) -> float:
    """The share that applies. `auto` leaves a stated noise level as it is."""
    if config.model_error != "auto":
        return config.model_error
    noise = config.noise.arguments
    estimated = noise.get("std") == "auto" or (
        isinstance(config.noise, Camera) and noise["gain"] in (None, "auto")
    )
    measured = isinstance(config.observations, Measured) and config.operator.arguments.get("kernel")
    return STACK_ERROR if estimated and measured and is_volume(batch.operator.shape) else 0.0


def with_model_error(config: Config, batch: Batch) -> Batch:
    """The `batch`, whose noise is known by now, with the model's error added to that."""
    if not (share := model_error(config, batch)):
        return batch
    y, noise = batch.observations.y, batch.noise
    values = y[~y.isnan()]
    low, peak = (values.kthvalue(math.ceil(own * len(values))).values for own in (1 - PEAK, PEAK))
    error = share * float(peak - low)
    if isinstance(noise, CameraNoise):
        noise = copy.copy(noise)
        # The camera's variances count at the strongest frequency of their correlation.
        power = noise.correlation.peak
        noise.read_std = math.sqrt(noise.read_std**2 + error**2 / power)
        most = power * float(noise.variance(peak - noise.offset))
        if most <= EVEN**2 * power * noise.dark_variance and not noise.clipped(values).any():
            y, noise = y - noise.offset, GaussianNoise(math.sqrt(most))
    elif type(noise) is GaussianNoise and not noise.full:
        noise = GaussianNoise((noise.root.square() + error**2).sqrt())
    else:
        raise InputError("model_error needs noise=white, noise=diagonal or noise=camera")
    if isinstance(noise, GaussianNoise):
        noise.upper_bound = True
    note = (
        f"The operator's own error counts as further noise of {error:.3g}, which is "
        f"{100 * share:g}% of the measurement's peak; model_error sets that share."
    )
    notes = (*batch.observations.notes, note)
    return replace(batch, noise=noise, observations=replace(batch.observations, y=y, notes=notes))
