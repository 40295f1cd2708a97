"""`noise=camera`: the noise that is simulated, and the one that a job's frames show."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from latentinv.app.batches import Batch
from latentinv.app.schema import Camera, Config, Measured
from latentinv.data.arrays import read_batch
from latentinv.errors import InputError
from latentinv.noise import CameraNoise
from latentinv.noise.camera_calibration import dark_pattern, estimate_camera
from latentinv.system.progress import report

ESTIMATED = ("gain", "read_std", "offset", "correlation")
# A file with so many values gives its own noise to a few percent. Smaller ones are pooled.
OWN_VALUES = 2**16


def camera_noise(simulated_gain: float, simulated_read_std: float, **given: Any) -> CameraNoise:
    """What is not known has its simulated value, until `calibrated` puts the estimate there."""
    known = {key: given[key] for key in (*ESTIMATED, "ceiling") if given[key] not in (None, "auto")}
    return CameraNoise(**{"gain": simulated_gain, "read_std": simulated_read_std} | known)


def calibrated(config: Config, batches: list[Batch]) -> list[Batch]:
    """The `batches` with the noise that their frames show, in one batch for each noise.

    Large files may come from different cameras or settings, so each gets its own estimate, unless
    repeated or dark frames say that there is one camera.
    """
    settings, wanted = config.noise, config.observations
    if not isinstance(settings, Camera):
        return batches
    known = {
        k: v for k, v in settings.arguments.items() if k in ESTIMATED and v not in (None, "auto")
    }
    if len(known) == len(ESTIMATED) and not isinstance(wanted, Measured):
        return batches
    known["ceiling"] = settings.ceiling
    if settings.repeats:
        known["repeats"] = _frames(settings.repeats, settings.key, batches, "noise.repeats")
    if isinstance(wanted, Measured) and wanted.dark:
        dark = _frames(*wanted.file_of("dark"), batches, "observations.dark")
        pattern = dark_pattern(dark)
        batches = [_without(pattern, batch) for batch in batches]
        known["dark"] = dark - pattern
    files = [part for batch in batches for part in _files(batch)]
    small = any(own.observations.y.numel() < OWN_VALUES for own in files)
    shared = small or len(files) == 1 or {"repeats", "dark"} & known.keys() or "gain" in known
    groups = [batches] if shared else [[own] for own in files]
    return [batch for group in groups for batch in _estimated(group, known, named=not shared)]


def _estimated(batches: Sequence[Batch], known: dict[str, Any], named: bool) -> Iterator[Batch]:
    subject = _file(batches[0].observations.names[0]) if named else "the frames"
    try:
        report("estimating the camera's noise")
        noise = estimate_camera([own.observations.y for own in batches], **known)
    except InputError as error:
        raise InputError(f"noise=camera, for {subject}: {error}") from None
    for batch in batches:
        notes = (
            *batch.observations.notes,
            f"The camera's noise in {subject}: {_described(noise)}.",
        )
        yield replace(batch, noise=noise, observations=replace(batch.observations, notes=notes))


def _described(noise: CameraNoise) -> str:
    parts = [f"gain {noise.gain:.3g}", f"read noise {noise.read_std:.3g}"]
    parts += [f"offset {noise.offset:.5g}, which is taken off"] if noise.offset else []
    if noise.black_level:
        parts[1] += f" at the level {noise.black_level:.5g}, which stays in the image"
    for name, lags in noise.correlation._asdict().items():
        parts += [f"correlation {lags[0]:.2f} {name}"] if lags else []
    return ", ".join(
        parts + ([] if noise.ceiling is None else [f"saturation at {noise.ceiling:g}"])
    )


def _frames(path: str, key: str | None, batches: Sequence[Batch], setting: str) -> Tensor:
    shapes = {own.operator.output_shape for own in batches}
    try:
        return read_batch(path, key, list(shapes))[0]
    except InputError as error:
        raise InputError(f"{setting}: {error}") from None


def _without(pattern: Tensor, batch: Batch) -> Batch:
    """The frames less the dark frames' fixed `pattern`. Values that may be clipped are kept."""
    y = batch.observations.y
    if y.shape[1:] != pattern.shape:
        raise InputError("observations.dark: the dark frames and all measurements must be one size")
    inside = (y > y.nan_to_num(torch.inf).min()) & (y < y.nan_to_num(-torch.inf).max())
    return replace(batch, observations=replace(batch.observations, y=y - pattern.to(y) * inside))


def _file(name: str) -> str:
    """An item's name is that of its file, with [n] after it if the file holds several."""
    return name.rpartition("[")[0] if name.endswith("]") else name


def _files(batch: Batch) -> list[Batch]:
    rows = defaultdict(list)
    for row, name in enumerate(batch.observations.names):
        rows[_file(name)].append(row)
    return [batch.of(torch.tensor(own)) for own in rows.values()] or [batch]
