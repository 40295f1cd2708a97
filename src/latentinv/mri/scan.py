"""From a scanner's k-space to the measurements, the operator and the noise of an inversion."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from latentinv.arrays.tensors import Array, finite_tensor
from latentinv.errors import InputError
from latentinv.limits import check_operator
from latentinv.mri import layout, sensitivities
from latentinv.mri.noise import Leftovers, outer_level, whitening
from latentinv.mri.phase import Fit, fitted_phase, magnitude_variance
from latentinv.noise import GaussianNoise
from latentinv.operators.coils import CoilMRI
from latentinv.operators.mri import AXES

# The phase needs a smaller calibration region than the maps do.
SMALLEST_FOR_PHASE = 4
# Right maps explain nearly all of the coils' low-resolution images that is not noise.
LEAST_EXPLAINED = 0.9
# This share of a rough image's pixels is brighter than what counts as its brightest tissue.
BRIGHTER = 0.01
# Noise-free simulations are taken to have this share of the brightest tissue as their noise.
LEAST_NOISE = 1e-4
KSPACE = "the k-space"


@dataclass(frozen=True)
class Scan:
    """The arguments of `invert`, but for the prior. `notes` say what was estimated."""

    y: Tensor
    operator: CoilMRI
    noise: GaussianNoise

    @property
    def notes(self) -> tuple[str, ...]:
        return self.operator.notes


class _Slice(NamedTuple):
    """The `maps` with the phase, the samples' `weights`, and the phase's `spread` of pixels."""

    maps: Tensor
    weights: Tensor
    spread: Tensor
    level: float
    brightness: float


@torch.no_grad()
def prepare(
    kspace: Array,
    coils: Array | str = "auto",
    *,
    mask: Array | None = None,
    noise_samples: Array | None = None,
    channels: int = 1,
    centred: bool = True,
    batch_axis: str | None = None,
) -> Scan:
    """Estimate what an inversion of Cartesian `kspace` needs.

    `kspace` is complex: (height, width), with a coil axis anywhere, or (slice, coil, height,
    width). For slices of a single coil or in another place, `batch_axis` is `first` or `last`.
    Samples that are zero in every coil, NaN, or zero in `mask` were not measured. Unless `centred`,
    the origins are at [0, 0].

    `coils` are the maps, of all slices or of each, or `auto` to estimate them. `noise_samples`
    (coil, sample) are recorded without excitation. `channels` are those of the prior: 1 for
    magnitudes, whose phase is then estimated, or 2 for complex images.
    """
    if isinstance(coils, str) and coils != "auto":
        raise InputError(f"coils must be the maps or 'auto', got {coils!r}")
    maps = None if isinstance(coils, str) else layout.complex_array(coils, "the maps")
    grids = in_slices(kspace, KSPACE, batch_axis, maps is None)
    maps = None if maps is None else fitting_maps(maps, grids.shape, batch_axis)
    return prepare_slices(grids, maps, mask, noise_samples, channels, centred)


def in_slices(kspace: Array, name: str, batch_axis: str | None, auto: bool) -> Tensor:
    """A user's k-space as (slice, coil, height, width). Given maps would show a wrong coil axis."""
    values = layout.complex_array(kspace, name)
    if not values.imag.nan_to_num(0).any():
        raise InputError(f"{name} holds no imaginary parts, so it is not k-space")
    grids = layout.arranged(values, name, batch_axis)
    check_operator((1, *grids.shape[2:]), (*grids.shape[1:], 2))
    if auto and batch_axis is None:
        layout.require_coils(grids, name)
    return grids


def fitting_maps(maps: Tensor, shape: torch.Size, batch_axis: str | None) -> Tensor:
    """Maps (1 or slice, coil, height, width) for k-space of this `shape`."""
    each = maps.ndim == 4 or (maps.ndim == 3 and shape[1] == 1)
    found = layout.arranged(maps, "the maps", batch_axis if each else None)
    if found.shape[1:] != shape[1:] or len(found) not in (1, shape[0]):
        turned = "; they look transposed" if found.mT.shape[1:] == shape[1:] else ""
        raise InputError(
            f"the maps are {tuple(found.shape)} and the k-space is {tuple(shape)}, as (slice, "
            f"coil, height, width){turned}; give maps of the same size, or coils=auto"
        )
    found = found.nan_to_num(0)
    if not found.flatten(1).any(1).all():
        raise InputError("the maps of a slice are zero everywhere")
    return found


@torch.no_grad()
def prepare_slices(
    kspace: Tensor,
    maps: Tensor | None,
    mask: Array | None = None,
    noise_samples: Array | None = None,
    channels: int = 1,
    centred: bool = True,
) -> Scan:
    """`prepare`, for k-space and maps that are (slice, coil, height, width) already."""
    masks = _sampled(kspace, mask)
    kspace = kspace.where(masks[:, None], 0)
    if not centred:
        masks, kspace = torch.fft.fftshift(masks, AXES), torch.fft.fftshift(kspace, AXES)
        kspace = layout.moved(kspace, AXES)
    layout.require_centred(kspace, KSPACE, centred)
    count, coils = kspace.shape[:2]
    side = _calibration_side(masks, maps is None and coils > 1, channels)
    maps = None if maps is None else torch.stack([sensitivities.uncropped(own) for own in maps])
    axes = _misplaced_axes(sensitivities.low_resolution(kspace, side), maps) if side else ()
    kspace = layout.moved(kspace, axes)
    mixing, recorded = _whitening(noise_samples, coils)
    each = [None] * count if maps is None else maps.expand_as(kspace)
    slices = [
        _prepared_slice(*own, side, mixing, recorded, channels)
        for own in zip(kspace, masks, each, strict=True)
    ]
    found_maps, factors, spreads, levels, brightness = zip(*slices, strict=True)
    # One level serves all, and the weights of a noisier slice make up for the difference.
    level = float(torch.tensor(levels).median())
    ratios = level / torch.tensor(levels)[:, None, None]
    operator = CoilMRI(torch.stack(found_maps), torch.stack(factors) * ratios, channels, mixing)
    operator.spread = nn.Buffer(torch.stack(spreads)[:, None])
    operator.noise_level, operator.brightness = level, max(brightness)
    notes = [
        f"The k-space has {coils} coil{'s' * (coils > 1)} and {kspace.shape[2]} × "
        f"{kspace.shape[3]} points, of which {float(masks.float().mean()):.1%} were measured."
    ]
    if axes:
        notes.append(
            "The image was moved by half its size, since the k-space had its origin at an edge."
        )
    if maps is None and coils > 1:
        notes.append(f"The coil maps were estimated by ESPIRiT from {side} × {side} samples.")
    if channels == 1:
        share = float(operator.spread.square().mean().sqrt()) / max(brightness)
        notes.append(
            "The image is a magnitude. Its phase was estimated, and doubt about that adds a "
            f"standard deviation of {share:.1%} of the brightest tissue."
        )
    if recorded:
        notes.append(f"The coils' noise was whitened. Its samples have the level {recorded:.3g}.")
    notes.append(f"The k-space shows a noise level of {level:.3g}.")
    if (least := min(float(own[own > 0].min()) for own in factors)) < 0.9:
        notes.append(
            f"The errors of maps and phase raise the noise of some samples up to {1 / least:.2g}"
            " times, so those count less."
        )
    operator.notes = tuple(notes)
    y = operator.restrict(kspace).masked_fill(operator.padded_entries(count), torch.nan)
    return Scan(y, operator, GaussianNoise(level))


def _sampled(kspace: Tensor, mask: Array | None) -> Tensor:
    """Which points (slice, height, width) were measured."""
    masks = (kspace != 0).any(1) & ~kspace.isnan().any(1)
    if mask is not None:
        given, (count, height, width) = finite_tensor(mask, "mask").cpu() != 0, masks.shape
        if given.shape not in (
            (width,),
            (1, width),
            (height, width),
            masks.shape,
            (1, height, width),
        ):
            raise InputError(
                f"mask must have shape {(width,)}, {(height, width)} or {(count, height, width)}, "
                f"got {tuple(given.shape)}"
            )
        masks = masks & given
    if not (measured := masks.flatten(1).any(1)).all():
        raise InputError(
            f"slice {int(measured.byte().argmin())} of {KSPACE} has no measured sample"
        )
    return masks


def _calibration_side(masks: Tensor, for_maps: bool, channels: int) -> int:
    """That of all slices. Zero if there is none, which given maps and a complex prior can bear."""
    side = min(map(sensitivities.calibration_side, masks))
    least = sensitivities.SMALLEST_REGION if for_maps else SMALLEST_FOR_PHASE
    if side < least and (for_maps or channels == 1):
        what, remedy = (
            ("the coil maps", "give the maps as coils")
            if for_maps
            else ("the phase", "use a prior on complex images")
        )
        raise InputError(
            f"estimating {what} needs a fully sampled centre of {least} × {least} points, and "
            f"{KSPACE} has one of {side} × {side}; add the calibration lines to it, or {remedy}"
        )
    return side if side >= least else 0


def _misplaced_axes(images: Tensor, maps: Tensor | None) -> tuple[int, ...]:
    """The axes along which the coils' `images` are off by half their side, as `maps` tell best."""
    if maps is None or maps.shape[1] == 1:
        return layout.straddled_axes(images)

    def share(axes: tuple[int, ...]) -> float:
        own = torch.fft.ifftshift(images, axes) if axes else images
        return sensitivities.explained_share(own, maps)

    # Smooth maps may fit a little better by chance, so the k-space's own origin comes first.
    shares = {axes: share(axes) for axes in ((), AXES, (-2,), (-1,))}
    best = () if shares[()] >= LEAST_EXPLAINED else max(shares, key=lambda axes: shares[axes])
    if shares[best] < LEAST_EXPLAINED:
        raise InputError(
            f"the maps explain only {shares[best]:.0%} of the centre of {KSPACE}; they may be of "
            "another scan, flipped, conjugated or in another order, so mend them or use coils=auto"
        )
    return best


def _whitening(samples: Array | None, coils: int) -> tuple[Tensor, float | None]:
    if samples is None:
        return torch.eye(coils, dtype=torch.complex128), None
    values = layout.complex_array(samples, "the noise samples")
    if values.isnan().any() or (coils > 1 and coils not in values.shape):
        raise InputError(
            f"the noise samples must be finite, with an axis of {coils} coils; they have the axes "
            f"{tuple(values.shape)}"
        )
    values = values.movedim(values.shape.index(coils), 0) if coils > 1 else values
    return whitening(values.reshape(coils, -1))


def _prepared_slice(
    kspace: Tensor,
    mask: Tensor,
    maps: Tensor | None,
    side: int,
    mixing: Tensor,
    recorded: float | None,
    channels: int,
) -> _Slice:
    def white(values: Tensor) -> Tensor:
        return torch.einsum("dc,chw->dhw", mixing, values.to(mixing))

    # In units of a first bound on the noise, single precision serves any scanner's numbers.
    unit = max(outer_level(white(kspace), mask), 1e-7 * float(kspace.abs().max()))
    kspace = sensitivities.with_full_centre((kspace / unit).to(torch.complex64), mask, side)
    maps = sensitivities.estimated(kspace, side) if maps is None else maps
    gain = float(white(maps).norm(dim=0).median())
    data, white_maps = (white(own).to(torch.complex64) for own in (kspace, maps / gain))
    smooth, fit = fitted_phase(data, mask, white_maps, side or SMALLEST_FOR_PHASE)

    def leftovers(own: Fit, channels: int) -> Leftovers:
        turned = white_maps * (1j * own.phase).exp()
        return Leftovers(data - own.kspace(white_maps), mask, turned, channels)

    brightness = float(fit.image.abs().quantile(1 - BRIGHTER))
    # Each of these holds the noise and perhaps more, so the least is nearest to it.
    # A fine phase has absorbed some of the noise, so it gives no such bound.
    bounds = [1.0, recorded and recorded / unit]
    bounds += [leftovers(smooth, 1).level(), leftovers(fit, 2).level()]
    level = max(min(own for own in bounds if own is not None), LEAST_NOISE * brightness)
    weights, spread = leftovers(fit, channels).weights(level), torch.zeros(mask.shape)
    if channels == 1:
        maps, spread = maps * (1j * fit.phase).exp(), magnitude_variance(smooth, fit, mask).sqrt()
    return _Slice(maps, weights, spread * unit / gain, level * unit, brightness * unit / gain)
