"""A job's batches under `operator=mri` with coils, whose operator is estimated from the k-space."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from latentinv.app.batches import Batch, noise_of, simulated_batches
from latentinv.app.factories import _masks as read_masks
from latentinv.app.instruments.mri import read_complex
from latentinv.app.observations import Observations
from latentinv.app.pairing import paired
from latentinv.app.schema import MRI, Config, Measured
from latentinv.arrays.tensors import Shape, finite_tensor
from latentinv.data.arrays import files_at, read_batch
from latentinv.data.formats import open_array
from latentinv.errors import InputError
from latentinv.mri.scan import fitting_maps, in_slices, prepare_slices
from latentinv.mri.simulation import ring_of_coils
from latentinv.noise import GaussianNoise
from latentinv.operators import CoilMRI
from latentinv.system.atomic import atomic_path

# The library's messages name its own arguments, which are these settings in a command.
SETTINGS = {
    "batch_axis=": "observations.batch_axis=",
    "centred=": "operator.centred=",
    "coils=": "operator.coils=",
    "as coils": "as operator.coils",
}


def measured_scans(
    config: Config, wanted: Measured, channels: int, shape: Shape | None
) -> list[Batch]:
    """One batch of all slices. `shape` is that of the prior's images, if it serves no other."""
    settings = _settings(config)
    if isinstance(settings.coils, int):
        raise InputError(
            f"operator.coils={settings.coils} simulates coils; for measured k-space give the file "
            "of their maps, or operator.coils=auto"
        )
    try:
        kspace, names = _kspace(wanted, settings.coils == "auto")
        grid = tuple(kspace.shape[2:])
        for size, whose in (shape, "the prior is for"), (wanted.shape, "observations.shape is"):
            if size and tuple(size[-2:]) != grid:
                raise InputError(f"the k-space of {wanted.path} is {grid}, and {whose} {size}")
        maps = _maps(settings, kspace.shape, wanted.batch_axis)
        path, masks = settings.noise_samples, _masks(settings, grid, names)
        samples = read_complex(path, settings.noise_key) if path else None
        scan = prepare_slices(kspace, maps, masks, samples, channels, settings.centred)
    except InputError as error:
        raise _with_settings(error) from None
    truth = _truth(wanted, scan.operator.shape, names)
    noise = noise_of(config, scan.operator, len(names), names, scan.y)
    observations = Observations(scan.y, truth, tuple(names))
    return [Batch(torch.arange(len(names)), scan.operator, noise, observations)]


def simulated_scans(config: Config, truths: Sequence[Tensor]) -> list[Batch]:
    """The reconstruction is not told the phase, nor with `coils=auto` the maps."""
    settings, batches = _settings(config), []
    if settings.noise_samples:
        raise InputError("operator.noise_samples is for measured k-space; simulated noise is white")
    for batch in simulated_batches(config, truths):
        operator, y = batch.operator, batch.observations.y
        assert isinstance(operator, CoilMRI)
        if type(batch.noise) is not GaussianNoise or batch.noise.full:
            raise InputError("MRI with coils is simulated with independent Gaussian noise")
        kspace = operator.zero_filled(y)
        try:
            maps = _maps(settings, kspace.shape, None)
            scan = prepare_slices(kspace, maps, channels=operator.shape[0])
        except InputError as error:
            raise _with_settings(error) from None
        # Simulated images are in the prior's unit.
        scan.operator.brightness = None
        observations = replace(batch.observations, y=scan.y)
        batches.append(replace(batch, operator=scan.operator, observations=observations))
    return batches


def save_maps(batches: Sequence[Batch], folder: Path) -> None:
    """Keep the maps with their phase, which lead from a result back to k-space."""
    if len(batches) == 1 and isinstance(operator := batches[0].operator, CoilMRI):
        with atomic_path(folder / "coil_maps.npy") as partial, partial.open("wb") as file:
            np.save(file, operator.maps.numpy())


def _settings(config: Config) -> MRI:
    assert isinstance(config.operator, MRI)
    return config.operator


def _with_settings(error: InputError) -> InputError:
    message = str(error)
    for argument, setting in SETTINGS.items():
        message = message.replace(f" {argument}", f" {setting}")
    return InputError(message)


def _kspace(wanted: Measured, auto: bool) -> tuple[Tensor, list[str]]:
    """(slice, coil, height, width) from a file or a folder, and a name for each slice."""
    parts, names, files = list[Tensor](), list[str](), files_at(wanted.path)
    for file in files:
        part = in_slices(read_complex(str(file), wanted.key), str(file), wanted.batch_axis, auto)
        if parts and part.shape[1:] != parts[0].shape[1:]:
            raise InputError(
                f"{file} has the coils and grid {tuple(part.shape[1:])}, and {files[0].name} has "
                f"{tuple(parts[0].shape[1:])}; give each size a run of its own"
            )
        parts.append(part)
        names += [file.name] if len(part) == 1 else [f"{file.name}[{n}]" for n in range(len(part))]
    return torch.cat(parts), names


def _maps(settings: MRI, shape: torch.Size, batch_axis: str | None) -> Tensor | None:
    if isinstance(settings.coils, int):
        return ring_of_coils(*shape[1:])[None]
    if settings.coils == "auto":
        return None
    return fitting_maps(read_complex(str(settings.coils), settings.coils_key), shape, batch_axis)


def _masks(settings: MRI, grid: tuple[int, ...], names: list[str]) -> Tensor | None:
    if not settings.mask:
        return None
    masks, own = read_masks(settings.mask, settings.key, [grid, (1, grid[1])], mixed=False)
    places = paired(names, own, "masks") if len(masks) > 1 else [0]
    return masks[places].expand(-1, *grid)


def _truth(wanted: Measured, shape: Shape, names: list[str]) -> Tensor | None:
    """A complex true image becomes two channels, or its magnitude under a prior on magnitudes."""
    if (path := wanted.truth_path) is None:
        return None
    paired_parts = open_array(files_at(path)[0], wanted.truth_key).dtype.kind == "c"
    item = (*shape[1:], 2) if paired_parts else shape
    truth, own = read_batch(path, wanted.truth_key, [item], wanted.batch_axis)
    if paired_parts:
        truth = truth.movedim(-1, 1) if shape[0] == 2 else truth.norm(dim=-1)[:, None]
    return finite_tensor(truth[paired(names, own, f"true images in {path}")], path)
