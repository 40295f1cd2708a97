"""Images with the places in space that their files give them."""

from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from latentinv.arrays.geometry import Place
from latentinv.data.arrays import files_at, read_batch
from latentinv.data.examples import MOST_CHANNELS
from latentinv.data.formats import Stored, open_array
from latentinv.errors import InputError


class Images(NamedTuple):
    """`values` (image, channel, height, width), or (image, channel, depth, height, width).

    Each image has a name, and a place that `export` can give to a result on the same grid.
    """

    values: Tensor
    names: list[str]
    places: list[Place]


def read_images(path: str | Path, key: str | None = None, spatial_dims: int = 2) -> Images:
    """The slices or frames of a picture, a scan, or a folder of these, as the command reads them.

    With `spatial_dims=3` they come as volumes. `key` is as for the command: a series, an extension
    or a block of slices.
    """
    if spatial_dims not in (2, 3):
        raise InputError(f"spatial_dims must be 2 or 3, got {spatial_dims}")
    each = [open_array(file, key) for file in files_at(path)]
    if other := next((own for own in each if not own.is_picture), None):
        raise InputError(f"{other.path} holds a plain array, whose axes have no stated meaning")
    pages, channels, *sides = each[0].shape
    # As for examples, a TIFF file's many planes are frames though its writer called them channels.
    if each[0].kind == "planes" and pages == 1 and channels > MOST_CHANNELS:
        pages, channels = channels, 1
    shape = (channels, *sides)
    values = read_batch(path, key, [shape])[0]
    if spatial_dims == 3:
        depth = each[0].depth or pages
        for own in each:
            own.require_even_planes()
        if any((own.depth or own.shape[0]) != (each[0].depth or each[0].shape[0]) for own in each):
            raise InputError(f"the volumes in {path} differ in depth; read them one at a time")
        values, shape = values.unflatten(0, (-1, depth)).transpose(1, 2), (channels, depth, *sides)
    places = [places_in(own, shape) for own in each]
    names = [name for own in places for name in own]
    return Images(values, names, [place for own in places for place in own.values()])


def places_in(stored: Stored, shape: tuple[int, ...]) -> dict[str, Place]:
    """The place of each of a file's images, under its name, if they are pictures of `shape`.

    That is (channel, height, width) or (channel, depth, height, width).
    """
    if not stored.is_picture or stored.shape[2:] != tuple(shape[-2:]):
        return {}
    pages, size = stored.shape[0], shape[1] if len(shape) == 4 else 1
    if stored.kind == "planes" and shape[0] == 1:
        pages *= stored.shape[1]
    # Pages that the file does not call a volume are frames, unless they were read as one.
    depth = stored.depth or size
    if size not in (1, depth) or pages % depth or (stored.depth and pages != stored.shape[0]):
        return {}
    places = [
        Place(
            (str(stored.path), page // depth),
            range(page % depth, page % depth + size),
            stored.geometry,
        )
        for page in range(0, pages, size)
    ]
    return dict(zip(stored.item_names(len(places)), places, strict=True))
