"""`dataset=leaves`: one prior, trained in [0, 1], and the unit of the user's own images."""

import sys
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from latentinv.app.batches import Batch
from latentinv.app.cache import Remembered, remembered
from latentinv.app.schema import AnyChoice, Config, Leaves, Measured, has_coils
from latentinv.app.shapes import channels_in
from latentinv.arrays.missing import filled
from latentinv.arrays.tensors import spread_index
from latentinv.data.arrays import files_at
from latentinv.data.examples import Source, source
from latentinv.data.files import TYPE_RANGES
from latentinv.data.formats import open_array
from latentinv.errors import InputError
from latentinv.linalg.krylov import conjugate_gradients, relative
from latentinv.noise import AdditiveNoise, CameraNoise, GaussianNoise
from latentinv.operators import LinearOperator
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.priors.prior import checked_range
from latentinv.training.units import FILLED

# An estimated range leaves out this share of the values at each end.
TAIL = 0.001
SAMPLED_IMAGES = 8
# So few iterations of least squares recover the contrast before they amplify the noise.
ROUGH_STEPS = 4


def leaves_in(settings: Leaves, channels: int, value_range: Sequence[float]) -> Remembered:
    arguments = {"size": settings.size, "count": settings.count, "channels": channels}
    values = arguments | {"_target_": settings.target, "value_range": list(value_range)}
    return remembered(AnyChoice.model_validate(values))


def leaf_channels(config: Config, settings: Leaves) -> int:
    """As given, or else those of the user's images."""
    if settings.channels != "auto":
        return settings.channels
    if isinstance(config.observations, Measured) and not has_coils(config.operator):
        return channels_in(config.observations, config.operator, settings.spatial_dims == 3)
    return _test_images(settings).shape[0] if settings.test_path else 1


def _test_images(settings: Leaves) -> Source:
    return source(str(settings.test_path), settings.key, None, settings.spatial_dims)


class UsersUnit:
    """Where black and white lie in the unit of a job's images: their `ends`.

    Results stay between the ends only if these are `certain`, that is, given or those of the
    file's type. An estimate only sets the scale, since clipping would dim the brightest spots.
    """

    def __init__(self, config: Config, settings: Leaves, batches: Sequence[Batch]) -> None:
        self.ends, self.certain = (0.0, 1.0), True
        if settings.value_range != "auto":
            self.ends = checked_range(settings.value_range) or self.ends
        elif batches:
            values = torch.cat([_rough_values(batch) for batch in batches])
            low, high = (
                float(values.kthvalue(round(share * (len(values) - 1)) + 1).values)
                for share in (TAIL, 1 - TAIL)
            )
            if not high > low:
                raise InputError("the images show no contrast; give dataset.value_range")
            typical = _range_of_type(config, settings, batches[0])
            self.certain = bool(typical and high - low >= FILLED * (typical[1] - typical[0]))
            self.ends = typical if typical and self.certain else (low, high)

    def applied(self, prior: DenoisingPrior) -> DenoisingPrior:
        scaled = prior.in_range(*self.ends)
        if self.certain:
            return scaled
        print(
            "The prior is scaled to values from {:.4g} to {:.4g}, as estimated from the images. "
            "If they have a fixed range, give dataset.value_range.".format(*self.ends),
            file=sys.stderr,
        )
        return replace(scaled, value_range=None)


def _range_of_type(config: Config, settings: Leaves, batch: Batch) -> tuple[float, float] | None:
    """That of the files' type, if their values are grey levels of the image."""
    wanted = config.observations
    if not isinstance(wanted, Measured):
        return TYPE_RANGES.get(_test_images(settings).dtype.name)
    in_counts = isinstance(batch.noise, CameraNoise) and not batch.noise.offset
    if not (in_counts or isinstance(batch.noise, GaussianNoise | AdditiveNoise)):
        return None
    operator = batch.operator.of(torch.arange(1))
    # A sinogram's type says nothing of the image. A blur's does, though it may darken the edges.
    if abs(float(operator(torch.ones(1, *operator.shape)).max()) - 1) > 0.01:
        return None
    return TYPE_RANGES.get(open_array(files_at(wanted.path)[0], wanted.key).dtype.name)


def _rough_values(batch: Batch) -> Tensor:
    """The pixel values of some rough reconstructions, in one vector."""
    y, values = batch.observations.y, []
    for index in spread_index(len(y), SAMPLED_IMAGES).split(1):
        operator, own = batch.operator.of(index), filled(y[index])
        if not isinstance(operator, LinearOperator):
            raise InputError("with a non-linear operator, dataset=leaves needs dataset.value_range")
        # Counts have a scale and a background, which their stand-in takes off.
        own = batch.noise.of(y, index).stand_in(own, own)[0].where(~y[index].isnan(), torch.nan)
        values.append(_rough_image(operator, own).flatten())
    return torch.cat(values)


def _rough_image(operator: LinearOperator, y: Tensor) -> Tensor:
    """Least squares that stops early, from the uniform image (1, *shape) that fits `y` best."""
    uniform, seen, y = y.new_ones(1, *operator.shape), ~y.isnan(), y.nan_to_num(0)
    response = operator(uniform) * seen
    level = (response * y).sum() / response.square().sum().clamp_min(1e-12 * y.numel())
    # In units of the largest value, squares neither overflow nor vanish.
    unit = y.abs().max().clamp_min(1e-30)
    target = operator.adjoint((y - level * response) / unit)
    detail = conjugate_gradients(
        lambda x: operator.adjoint(operator(x) * seen), target, ROUGH_STEPS, stop=relative(1e-4)
    ).x
    return level + unit * detail
