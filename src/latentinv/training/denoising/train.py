"""From example images of any sizes to a denoising prior."""

import math
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from latentinv.arrays.padding import by_shape
from latentinv.arrays.tensors import is_volume, spread_index
from latentinv.data.mixed import Examples, central_crops, shapes_of
from latentinv.data.streamed import outliers_in
from latentinv.errors import InputError
from latentinv.priors.denoising.decoder import FEWEST_PLANES
from latentinv.priors.denoising.network import Denoiser
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.priors.vae import Affine
from latentinv.system.devices import fast_bfloat16
from latentinv.training.denoising.calibration import measured_statistics, with_stable_tau
from latentinv.training.denoising.module import DenoisingModule
from latentinv.training.denoising.patches import Patches, passes_to_steps
from latentinv.training.fitting import quiet_and_seeded, run_training, training_device
from latentinv.training.settings import Means, Settings
from latentinv.training.units import check_within, chosen_units

# Either takes under 20 minutes on two cores: a step is over three times as fast with bfloat16.
STEPS, STEPS_ON_A_SLOW_CPU = 20_000, 8000
# A small set is passed over at most so many times, before the network learns it by heart.
PASSES = 300
FEWEST_STEPS = 1000
EPOCH_STEPS = 500
# Of a larger set, evenly spaced images with so many values in all are read.
MOST_VALUES = 2**27
# Scales are set by this many pixels a side of each image.
SAMPLED_SIDE, SAMPLED_VOLUME_SIDE = 512, 128
# Three in four pairs of neighbouring planes of a volume correlate by more than this.
LEAST_CORRELATION = 0.3


def fit_denoising(images: Examples, settings: Settings, means: Means) -> DenoisingPrior:
    """Train the network, and then measure what inference needs to know of its errors."""
    device = training_device(means)
    data, units, bounded = patches_of(images, settings)
    with quiet_and_seeded(settings.seed):
        try:
            denoiser = Denoiser(len(data.training[0]), data.signal, **settings.options)
        except TypeError:
            raise InputError(
                f"the denoising model's options are widths and blocks, got {list(settings.options)}"
            ) from None
    steps = _steps(data, settings, device)
    module = DenoisingModule(denoiser, settings, steps)
    run_training(module, data, EPOCH_STEPS, means)
    report = {
        "history": module.history,
        "validation_psnr": max(row["validation_psnr"] for row in module.history),
        "hash": settings.fingerprint(images),
    }
    statistics = measured_statistics(denoiser, data.held_out, settings.seed)
    prior = DenoisingPrior(
        denoiser=denoiser.cpu(),
        statistics=statistics,
        units=units,
        value_range=settings.value_range,
        bounded=bounded,
        flips=settings.flips,
        rotations=settings.rotations and not data.signal,
        report=report,
        reserve=data.reserve,
        shape=tuple(data.reserve.shape[1:]),
    )
    return with_stable_tau(prior, data.held_out, means.accelerator)


def patches_of(images: Examples, settings: Settings) -> tuple[Patches, Affine, bool]:
    """The split images in the network's unit, and `chosen_units`."""
    examples, units, bounded = _in_units(_as_trained(_listed(images)), settings.value_range)
    return Patches(examples, settings), units, bounded


def usual_steps(device: torch.device) -> int:
    return STEPS if device.type == "cuda" or fast_bfloat16(device) else STEPS_ON_A_SLOW_CPU


def _listed(images: Examples) -> list[Tensor]:
    if not len(images):
        raise InputError("there are no images to train on")
    values = sum(map(math.prod, shapes_of(images)))
    index = spread_index(len(images), max(len(images) * MOST_VALUES // values, 1))
    return [images[n] for n in index.tolist()] if isinstance(images, Sequence) else [*images[index]]


def _as_trained(images: list[Tensor]) -> list[Tensor]:
    """The images or volumes themselves, or the planes of stacks with no useful side view."""
    if not is_volume(images[0].shape):
        return images
    if all(own.shape[1] >= FEWEST_PLANES for own in images):
        some = [images[n] for n in spread_index(len(images), 16).tolist()]
        correlation = torch.cat([_neighbours_correlation(own) for own in some])
        if not correlation.nanquantile(0.25) < LEAST_CORRELATION:
            return images
        warnings.warn(
            "Neighbouring planes of the examples are unrelated, so they are taken as 2-D images.",
            stacklevel=2,
        )
    return [plane for own in images for plane in own.unbind(1)]


def _neighbours_correlation(volume: Tensor) -> Tensor:
    """That (depth - 1,) of each plane with the next. Blocks of 2 x 2 average out some noise."""
    planes = nn.functional.avg_pool2d(volume.float(), 2, ceil_mode=True).transpose(0, 1).flatten(1)
    planes = planes - planes.mean(1, keepdim=True)
    planes = planes / planes.norm(dim=1, keepdim=True)
    return (planes[1:] * planes[:-1]).sum(1)


def _in_units(
    images: list[Tensor], value_range: tuple[float, float] | None
) -> tuple[list[Tensor], Affine, bool]:
    """The images in the network's unit with their outliers filled in, and `chosen_units`."""
    cleaned = list(images)
    for index in by_shape([own.shape for own in images]):
        stack = torch.stack([images[number] for number in index.tolist()])
        check_within(stack, value_range)
        if outliers := outliers_in(stack):
            for number, image in zip(index.tolist(), outliers.removed(stack), strict=True):
                cleaned[number] = image
    some = [cleaned[number] for number in spread_index(len(cleaned), 256).tolist()]
    side = SAMPLED_VOLUME_SIDE if is_volume(some[0].shape) else SAMPLED_SIDE
    units, bounded = chosen_units(central_crops(some, side), value_range)
    return [units.inverse(image).float() for image in cleaned], units, bounded


def _steps(data: Patches, settings: Settings, device: torch.device) -> int:
    """`max_steps`, or else what `max_epochs` or the default allow, in whole rounds."""
    usual = usual_steps(device)
    steps = settings.max_steps or max(min(usual, passes_to_steps(data, PASSES)), FEWEST_STEPS)
    if settings.max_epochs:
        steps = min(passes_to_steps(data, settings.max_epochs), settings.max_steps or 2**62)
    return steps - steps % min(steps, EPOCH_STEPS)
