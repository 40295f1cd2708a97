"""From a raw CT scan's files to its operator, its measurements and their noise."""

import math
from pathlib import Path

import torch

from latentinv.app.batches import Batch, noise_of
from latentinv.app.factories import operator_of
from latentinv.app.instruments.ct_geometry import found_centre, scan_of
from latentinv.app.observations import Observations, true_images
from latentinv.app.schema import Config, FanBeam, Leaves, Measured, Tomography
from latentinv.app.shapes import Kind
from latentinv.arrays.tensors import Shape, image_shape
from latentinv.data.flat_field import DISTINCT
from latentinv.data.formats import open_array
from latentinv.data.scans import Scan
from latentinv.errors import InputError
from latentinv.noise import GaussianNoise
from latentinv.operators import Transmission
from latentinv.operators.projection import Projection
from latentinv.operators.rotation_axis import AIR, bridged
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.priors.trained import TrainedPrior
from latentinv.training.scan_units import scaled_to_scan

AnyTrained = TrainedPrior | DenoisingPrior
# Noise and stray hits alone put at most this share of all rays in the object's shadow.
STRAY_RAYS = 0.002


def scan_batch(config: Config, settings: Measured, served: Kind | Shape) -> Batch:
    """Each detector row is an observation. The prior has `served` a kind of image, or one shape."""
    choice = config.operator
    assert isinstance(choice, Tomography)
    scan = scan_of(settings, choice)
    notes = [*scan.notes]
    if not (shape := _given_shape(settings) if isinstance(served, Kind) else served):
        shape = (1, side := _side(scan, choice), side)
        cut = ", since the object is wider than the detector" * (scan.width > scan.detectors)
        notes.append(f"The image has {side} x {side} pixels{cut}; observations.shape changes that.")
    if isinstance(served, Kind):
        served.require(shape, "the scan's image")
    if shape[0] != 1:
        raise InputError(f"a scan gives grey images, and these would be {shape}")

    operator = operator_of(choice, "operator", shape, measured=settings)
    lines = operator.lines if isinstance(operator, Transmission) else operator
    assert isinstance(lines, Projection)
    if choice.centre is None:
        notes.append(
            f"The views put the axis at detector {(scan.detectors - 1) / 2 + lines.centre:.2f}, "
            f"counted from 0, which is operator.centre={lines.centre:.2f}."
        )
    _require_room(scan, lines, choice)

    y, std = scan.y, scan.std
    if isinstance(operator, Transmission):
        y, std = (-y).exp(), std * (-bridged(y).nan_to_num(0)).exp()
    name = Path(settings.path).name
    names = [name] if scan.rows == (0,) else [f"{name}[{row}]" for row in scan.rows]
    stated = config.noise.target
    noise = noise_of(config, operator, len(y), names, y) if stated else GaussianNoise(std)
    notes += ["The noise is as stated, and not as the frames show it."] if stated else []
    truth = true_images(settings, operator, names, mixed=False)
    observations = Observations(y, truth, tuple(names), tuple(notes))
    return Batch(torch.arange(len(y)), operator, noise, observations)


def in_scan_unit(config: Config, batch: Batch, prior: AnyTrained) -> tuple[AnyTrained, list[str]]:
    """The job's prior, rescaled if the `batch` is a scan in another unit, and a note if so."""
    settings, examples = config.observations, config.dataset
    raw = isinstance(settings, Measured) and settings.flat is not None
    stated = isinstance(examples, Leaves) and examples.value_range != "auto"
    if not raw or stated or not isinstance(prior, DenoisingPrior):
        return prior, []
    scaled = scaled_to_scan(prior, batch.observations.y, batch.operator)
    note = f"The prior was rescaled to the scan's attenuation, from 0 to {scaled.units.scale:.3g}."
    return scaled, [] if scaled is prior else [note]


def _given_shape(settings: Measured) -> Shape | None:
    if settings.shape:
        return image_shape((1, 1, *settings.shape)[-3:])
    if settings.truth_path and Path(settings.truth_path).expanduser().is_file():
        return image_shape((1, *open_array(settings.truth_path, settings.truth_key).shape[-2:]))
    return None


def _side(scan: Scan, choice: Tomography) -> int:
    """How many pixels the scan's width covers at the rotation axis."""
    if isinstance(choice, FanBeam) and choice.pitch:
        assert choice.source_origin
        assert choice.source_detector
        at_axis = choice.pitch * choice.source_origin / choice.source_detector
        return math.ceil(scan.width * at_axis / choice.pixel_size - 1e-6)
    return scan.width


def _require_room(scan: Scan, lines: Projection, choice: Tomography) -> None:
    """Refuse an image that the object does not fit into, as rays beside it would show."""
    y, reached = scan.y.nan_to_num(0), lines(torch.ones(lines.shape)) > 0
    beside = (y > AIR * y.amax((2, 3), keepdim=True) + DISTINCT * scan.std) & ~reached
    if beside.float().mean() > STRAY_RAYS and choice.centre == 0:
        # An axis that is still to be estimated stands in the middle, and the image with it.
        shift = round(found_centre(scan, choice, lines.shape))
        beside &= ~reached.roll(shift, -1)
    if beside.float().mean() > STRAY_RAYS:
        raise InputError(
            f"the object's shadow is wider than that of an image {lines.shape[1:]}; give a larger "
            "observations.shape, with a prior from model=denoising, or check operator.centre"
        )
