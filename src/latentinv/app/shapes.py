"""The shape of the image behind each file of measurements, for a prior that serves any size."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from latentinv.app.pairing import paired
from latentinv.app.schema import Choice, Measured
from latentinv.arrays.tensors import Shape, is_volume, per_axis
from latentinv.data.arrays import files_at, grey
from latentinv.data.formats import Stored, open_array
from latentinv.data.volumes import MOST_CHANNELS, Volumes, volumes_for
from latentinv.errors import InputError

COMPOSED, MRI = "latentinv.app.factories.composed", "latentinv.app.factories.mri"
DOWNSAMPLING = "latentinv.operators.Downsampling"
# A file of theirs holds, or may hold, the whole grid of the image.
ON_THE_GRID = (
    *("latentinv.operators.Identity", "latentinv.app.factories.blur"),
    *("latentinv.app.factories.subsampling", MRI),
)
GIVE_SHAPE = "give the image's size as observations.shape=[height,width]"


class Kind(NamedTuple):
    """What a denoising prior fixes: the `channels`, and whether images are signals of one row.

    It serves a `volume` plane by plane, so that is the job's choice.
    """

    channels: int
    signal: bool
    volume: bool = False

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> "Kind":
        return cls(shape[0], shape[-2] == 1, is_volume(shape))

    def require(self, shape: tuple[int, ...], subject: str) -> None:
        if is_volume(shape) != self.volume:
            raise InputError(
                f"{subject} has the shape {tuple(shape)}, and dataset.spatial_dims is "
                f"{2 + self.volume}; a volume is (channel, depth, height, width), and needs 3"
            )
        if Kind.of(shape) != self:
            raise InputError(
                f"{subject} has the shape {tuple(shape)}, and the prior is for "
                f"{'signals' if self.signal else 'images'} with {self.channels} "
                f"channel{'s' * (self.channels > 1)}"
            )


def candidate_shapes(
    settings: Measured, operator: Choice, kind: Kind, usual: Shape | None
) -> Iterator[dict[Path, Shape]]:
    """Ways to give each file its image's shape, of which the first that fits the files is right.

    `observations.shape` is the only one if it is given. Otherwise they are the `usual` shape of
    the examples, and then that of the true images, the masks or the measurement itself.
    """
    files, section = files_at(settings.path), operator.model_dump(by_alias=True)
    if given := settings.shape:
        shape: Any = (*(kind.channels, 1)[: max(3 + kind.volume - len(given), 0)], *given)
        if kind.volume and len(given) < 3:
            raise InputError("a volume's observations.shape is [depth,height,width]")
        kind.require(shape, "observations.shape")
        yield dict.fromkeys(files, shape)
        return
    if usual and not kind.volume:
        yield dict.fromkeys(files, usual)
    if settings.truth_path:
        truths = _shapes(settings.truth_path, settings.truth_key, kind, settings.batch_axis)
        if truths:
            yield _paired(files, truths, f"true images in {settings.truth_path}")
            return
    parts = _parts(section)
    masked = parts[-1]["_target_"] in ON_THE_GRID and parts[-1].get("mask")
    if masked and (masks := _shapes(masked, parts[-1].get("key"), kind._replace(channels=1), None)):
        yield _before(parts, _paired(files, masks, "masks"), kind)
    if all(part["_target_"] in (*ON_THE_GRID, DOWNSAMPLING) for part in parts):
        complex_pairs = parts[-1]["_target_"] == MRI
        if grids := _shapes(settings.path, settings.key, kind, settings.batch_axis, complex_pairs):
            yield _before(parts, grids, kind)


def channels_in(settings: Measured, operator: Choice, volume: bool = False) -> int:
    """1 or 3: those of the images behind the measurements, where no examples tell."""
    if volume:
        return _volume_channels(settings)
    if settings.shape and len(settings.shape) == 3:
        return settings.shape[0]
    if settings.flat is not None:
        return 1
    path, key = settings.path, settings.key
    complex_pairs = _parts(operator.model_dump(by_alias=True))[-1]["_target_"] == MRI
    if settings.truth_path:
        path, key, complex_pairs = settings.truth_path, settings.truth_key, False
    each = (open_array(file, key) for file in files_at(path))
    return 3 if any(_is_colour(own, settings.batch_axis, complex_pairs) for own in each) else 1


def _volume_channels(settings: Measured) -> int:
    if settings.shape:
        return settings.shape[0] if is_volume(settings.shape) else 1
    stored = open_array(files_at(settings.path)[0], settings.key)
    if (channels := Volumes.of(stored, settings.batch_axis).shape[0]) not in (1, 3):
        raise InputError(
            f"{stored.path} has {channels} channels, and dead leaves have 1 or 3; save each "
            "channel as a stack of its own"
        )
    return channels


def _is_colour(stored: Stored, batch_axis: str | None, complex_pairs: bool) -> bool:
    if stored.kind == "picture":
        return stored.shape[1] == 3 and grey(stored.read()).shape[1] == 3
    sides = _axes(stored, complex_pairs)
    if len(sides) == 3 and sides[0] == 3 and batch_axis is None:
        raise InputError(
            f"{stored.path} has the axes {tuple(sides)}, of which the first could be frames or "
            "colours; give dataset.channels=1 or dataset.channels=3"
        )
    return len(sides) == 4 or (len(sides) == 3 and sides[-1] == 3 and batch_axis is None)


def _parts(section: dict[str, Any]) -> list[dict[str, Any]]:
    """The operators that a section applies in turn."""
    if section["_target_"] != COMPOSED:
        return [section]
    return [part for own in section.values() if isinstance(own, dict) for part in _parts(own)]


def _before(parts: list[dict[str, Any]], grids: dict[Path, Shape], kind: Kind) -> dict[Path, Shape]:
    """The shapes that `parts` turn into `grids`. Downsampling is taken to have had whole blocks."""
    factors = np.ones(2 + kind.volume, int)
    for part in parts:
        if part["_target_"] == DOWNSAMPLING:
            factors *= per_axis(part["factor"], len(factors), "factor")
    factors[0] = 1 if kind.signal else factors[0]
    return {file: (kind.channels, *(factors * own[1:]).tolist()) for file, own in grids.items()}


def _paired(files: list[Path], others: dict[Path, Shape], what: str) -> dict[Path, Shape]:
    shapes = list(others.values())
    if len(set(shapes)) == 1:
        return dict.fromkeys(files, shapes[0])
    places = paired([own.name for own in files], [own.name for own in others], what)
    return {file: shapes[place] for file, place in zip(files, places.tolist(), strict=True)}


def _shapes(
    path: str, key: str | None, kind: Kind, batch_axis: str | None, complex_pairs: bool = False
) -> dict[Path, Shape]:
    """That of the items in each file at `path`, or nothing unless all are grids of this kind."""
    found: dict[Path, Shape] = {}
    for file in files_at(path):
        stored = open_array(file, key)
        if kind.volume:
            found[file] = _volume_shape(stored, kind, batch_axis)
        elif sides := _sides(stored, kind, batch_axis, complex_pairs):
            found[file] = kind.channels, 1 if kind.signal else sides[0], sides[-1]
        else:
            return {}
    return found


def _volume_shape(stored: Stored, kind: Kind, batch_axis: str | None) -> Shape:
    shape = volumes_for(stored, kind.channels, batch_axis).shape
    if shape[1] == 1:
        raise InputError(
            f"{stored.path} holds single planes, and dataset.spatial_dims=3 needs the planes of a "
            "volume together in one file"
        )
    kind.require(shape, str(stored.path))
    return shape


def _axes(stored: Stored, complex_pairs: bool) -> list[int]:
    """A file's axes, without those of length one and one for real and imaginary parts."""
    sides = [side for side in stored.shape if side > 1]
    return sides[:-1] if complex_pairs and stored.dtype.kind != "c" else sides


def _sides(stored: Stored, kind: Kind, batch_axis: str | None, complex_pairs: bool) -> list[int]:
    """The height and width of a file's items, or a signal's length. Empty if they have none."""
    if stored.is_picture:
        return list(stored.shape[2:]) if kind.signal or stored.shape[2] > 1 else []
    sides, axes = _axes(stored, complex_pairs), (1 if kind.signal else 2) + (kind.channels > 1)
    if len(sides) == axes + 1:
        # MATLAB and spreadsheets often have their items last, and so may a stack of squares.
        doubt = stored.kind in ("matlab", "table")
        if not kind.signal and kind.channels == 1:
            doubt |= sides[0] == sides[1] != sides[2] or sides[2] <= MOST_CHANNELS
        if doubt and batch_axis is None:
            raise InputError(
                f"{stored.path} has the axes {tuple(sides)}, and the prior's images have "
                f"{kind.channels} channel{'s' * (kind.channels > 1)}; if it holds several, give "
                f"observations.batch_axis=first or last, and otherwise {GIVE_SHAPE}"
            )
        del sides[-1 if batch_axis == "last" else 0]
    if len(sides) != axes:
        return []
    if kind.channels == 1:
        return sides
    return sides[1:] if sides[0] == kind.channels else sides[:-1] * (sides[-1] == kind.channels)
