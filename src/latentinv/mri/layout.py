"""Finding the coils, the samples and the origin in arrays that scanners' software has written."""

import math

import torch
from torch import Tensor

from latentinv.arrays.tensors import Array
from latentinv.errors import InputError
from latentinv.operators.coils import complex_tensor
from latentinv.operators.mri import AXES

# The peak of k-space may be off its centre by this share of a side, as after a shifted echo.
MOST_OFFSET = 1 / 8
# Neighbouring coils see the object from different sides, so their k-spaces are less coherent than
# this. Those of neighbouring slices are not.
MOST_COHERENCE = 0.97
# An object that straddles the edges has its power's mean of cos(2π position / side) below this.
STRADDLING = -0.35
# An image counts as real unless this share of its samples, the strongest, show a phase of so many
# radians beyond so many times the median asymmetry. Noise alone gives them up to about six times.
STRONGEST, MOST_PHASE, NOISE_MARGIN = 0.02, 0.1, 20


def complex_array(values: Array, name: str) -> Tensor:
    """Complex values without axes of length one. Real ones may have both parts on a last axis."""
    tensor = complex_tensor(values)
    if not tensor.imag.nan_to_num(0).any() and tensor.shape[-1:] == (2,) and tensor.ndim > 2:
        tensor = torch.view_as_complex(tensor.real.contiguous())
    if tensor.isinf().any():
        raise InputError(f"{name} holds infinite values")
    return tensor.squeeze()


def arranged(grids: Tensor, name: str, batch_axis: str | None = None) -> Tensor:
    """k-space or maps as (observation, coil, height, width).

    The two longest axes are the grid's. One further axis is the coils', unless `batch_axis` says
    that it is the slices'. Of two, `batch_axis` says whether the slices' is the first or the last.
    """
    sides = tuple(grids.shape)
    if not 2 <= len(sides) <= 4:
        raise InputError(
            f"{name} has the axes {sides}; expected a height and a width, and at most coils and "
            "slices beside them"
        )
    by_length = sorted(range(len(sides)), key=lambda axis: sides[axis])
    others = sorted(by_length[:-2])
    # A stack may have more slices than rows.
    if batch_axis and len(sides) == 3:
        others = [0 if batch_axis == "first" else 2]
    elif len(sides) == 4 and batch_axis != "last" and sides[1] < min(sides[2:]):
        others = [0, 1]
    elif others and sides[by_length[-3]] == sides[by_length[-2]]:
        raise InputError(
            f"{name} has the axes {sides}, and the coils' must be shorter than the grid's"
        )
    if len(others) == 2 and others != [0, 1] and batch_axis is None:
        raise InputError(
            f"{name} has the axes {sides}; give batch_axis=first if the slices come before the "
            "coils, or batch_axis=last"
        )
    grids = grids.movedim(others[:: -1 if batch_axis == "last" else 1], [*range(len(others))])
    if len(others) == 1 and batch_axis:
        return grids[:, None]
    return grids.reshape(*[1] * (4 - grids.ndim), *grids.shape)


def require_coils(kspace: Tensor, name: str) -> None:
    """Refuse k-space (observation, coil, height, width) whose coils are neighbouring slices."""
    if kspace.shape[1] == 1:
        return
    unit = torch.nn.functional.normalize(kspace.nan_to_num(0).flatten(2), dim=2, eps=1e-300)
    if (unit[:, 1:] * unit[:, :-1].conj()).sum(2).abs().median() > MOST_COHERENCE:
        raise InputError(
            f"the {kspace.shape[1]} coils in {name} are so alike that they may be slices; if they "
            "are, give batch_axis=first or batch_axis=last for the slices' axis, and if they are "
            "coils, give their maps"
        )


def require_centred(kspace: Tensor, name: str, centred: bool) -> None:
    """Refuse k-space whose peak is off its middle. Unless `centred`, it was shifted there."""
    power = kspace.abs().square().flatten(0, -3).sum(0)
    sides = torch.tensor(power.shape)
    peak = torch.stack(torch.unravel_index(power.argmax(), power.shape))
    offset = (peak - sides // 2).abs() / sides
    if (offset <= MOST_OFFSET).all():
        return
    if (offset >= 0.5 - MOST_OFFSET).all():
        place, other = ("corners", "false") if centred else ("middle", "true")
        raise InputError(f"{name} has its peak in the {place}; give centred={other}")
    peak = peak if centred else (peak - sides // 2) % sides
    raise InputError(
        f"{name} has its peak at {tuple(peak.tolist())} of {tuple(power.shape)}, and k-space has "
        f"it at {'side // 2' if centred else '0'} along both axes; shift it there or pad a partial "
        "echo with zeros, and transform it first if it is an image"
    )


def moved(kspace: Tensor, axes: tuple[int, ...]) -> Tensor:
    """The centred k-space whose image is that of `kspace`, moved by half its side along `axes`.

    That is the image of a transform that was taken from the first pixel and not from the middle.
    """
    for axis in axes:
        side = kspace.shape[axis]
        frequency = torch.fft.fftshift(torch.fft.fftfreq(side, dtype=torch.float64))
        ramp = (2j * math.pi * frequency * (side // 2)).exp().to(kspace.dtype)
        kspace = kspace * (ramp if axis == -1 else ramp[:, None])
    return kspace


def straddled_axes(images: Tensor) -> tuple[int, ...]:
    """The axes along which the object in `images` (..., height, width) lies across the edges."""
    power = images.abs().square().flatten(0, -3).sum(0)
    found = []
    for axis, other in AXES, AXES[::-1]:
        profile = power.sum(other)
        angles = 2 * math.pi * (torch.arange(len(profile)) / len(profile) - 0.5)
        # Two legs lie near the edges too, and leave the edges themselves dark.
        across = profile[0] > profile.mean() > profile[len(profile) // 2]
        if across and (profile * angles.cos()).sum() < STRADDLING * profile.sum():
            found.append(axis)
    return tuple(found)


def require_real_image(kspace: Tensor, name: str, centred: bool) -> None:
    """Refuse k-space (..., height, width), zero where unmeasured, that no real image has.

    A real image's samples at opposite frequencies are conjugate. Only the strongest are judged, and
    against the others, whose asymmetry shows the noise.
    """
    shifted = kspace if centred else torch.fft.fftshift(kspace, AXES)
    if shifted.abs().flatten(0, -3).sum(0).argmax() == 0 < shifted[..., 0, 0].abs().sum():
        require_centred(shifted, name, centred)
    grid = torch.fft.ifftshift(shifted, AXES).to(torch.complex128)
    opposite = grid.flip(AXES).roll((1, 1), AXES).conj()
    pairs = (grid != 0) & (opposite != 0)
    power, asymmetry = grid[pairs].abs().square(), (grid - opposite)[pairs].abs().square()
    if not len(power):
        return
    strongest = power.topk(math.ceil(STRONGEST * len(power))).indices
    allowed = (2 * MOST_PHASE) ** 2 * power[strongest].mean() + NOISE_MARGIN * asymmetry.median()
    if asymmetry[strongest].mean() > allowed:
        raise InputError(
            f"{name} is the k-space of an image with a phase, or of several coils; give "
            "operator.coils=auto, which also serves a single coil, or the file of their maps"
        )
