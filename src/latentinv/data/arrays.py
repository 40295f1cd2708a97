"""Users' arrays, brought into the shape that the problem expects."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from latentinv.arrays.missing import with_missing
from latentinv.arrays.tensors import finite_tensor, is_volume
from latentinv.data.folders import listed
from latentinv.data.formats import Stored, open_array
from latentinv.data.formats.stored import check_count, check_size
from latentinv.data.volumes import volumes_for
from latentinv.errors import InputError
from latentinv.operators.matrix import flat_order


def read_array(path: str | Path, key: str | None = None) -> Tensor:
    """The real, finite array in a file. A picture loses the axes that it has no use for."""
    return tensor_of(open_array(path, key))


def tensor_of(stored: Stored) -> Tensor:
    values = stored.read()
    return real(grey(values).squeeze() if stored.is_picture else values, stored.path)


def real(values: Any, name: str | Path) -> Tensor:
    if np.iscomplexobj(values):
        raise InputError(f"{name} holds complex values; expected real ones")
    return finite_tensor(values, str(name))


def grey(pictures: Any) -> Any:
    """(image, channel, height, width), in one channel if its three are all equal."""
    same = pictures.shape[1] == 3 and (pictures == pictures[:, :1]).all()
    return pictures[:, :1] if same else pictures


def flattening(stored: Stored, order: str | None, shape: Sequence[int], setting: str) -> str:
    """The order in which a file's vectors run through arrays of `shape`."""
    if order is None and stored.native and len(_squeezed(shape)) > 1:
        raise InputError(
            f"{stored.path} is from MATLAB, which flattens by columns: give {setting}=F if it was "
            f"made for x(:), or {setting}=C if it runs through rows"
        )
    return order or "C"


def in_c_order(covariance: Tensor, shape: Sequence[int], order: str) -> Tensor:
    """A covariance over arrays of `shape` flattened in `order`, as one over C order."""
    places = flat_order(shape, order).argsort()
    return covariance[places[:, None], places]


def _squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(side for side in shape if side != 1)


def files_at(path: str | Path) -> list[Path]:
    """The file itself, or the data files of a folder."""
    path = Path(path).expanduser()
    return listed(path, nested=False) if path.is_dir() else [path]


def read_batch(
    path: str | Path,
    key: str | None,
    shapes: Sequence[Sequence[int]],
    batch_axis: str | None = None,
    order: str | None = None,
    prepare: Callable[[Stored], Stored] = lambda stored: stored,
    files: Sequence[Path] = (),
    mixed: bool = False,
) -> tuple[Tensor, list[str]]:
    """A batch (item, *shape) in one of `shapes`, from a file or a folder, and a name for each.

    A file holds one item or several, whose axis is first or last. Complex values get a last axis
    of two. `order` says how vectors run through arrays, where the file has one for the other.
    `prepare` is applied to each file first. NaN may remain.

    Of a folder with several sizes, only the given `files` are read, or if `mixed`, those that fit.
    """
    path, parts, names = Path(path).expanduser(), list[Tensor](), list[str]()
    types: dict[str, str] = {}

    def fits(stored: Stored) -> bool:
        return _batch(stored, shapes, batch_axis, order) is not None

    files = files or files_at(path)
    for file in files:
        stored = prepare(open_array(file, key, fits))
        # If none fits, the last one gives the refusal.
        if mixed and (parts or file != files[-1]) and not fits(stored):
            continue
        if stored.is_picture:
            types[stored.dtype.name] = file.name
        if len(types) > 1:
            raise InputError(f"{path} has pictures of two types, whose units differ: {types}")
        parts.append(part := batch_of(stored, shapes, batch_axis, order))
        shapes = [part.shape[1:]]
        check_size(path, (len(names) + len(part), *shapes[0]))
        names += stored.item_names(len(part))
    return torch.cat(parts), names


def _batch(
    stored: Stored, shapes: Sequence[Sequence[int]], batch_axis: str | None, order: str | None
) -> Tensor | None:
    paired = stored.dtype.kind == "c"
    for shape in shapes:
        if paired and shape[-1] != 2:
            continue
        item = tuple(shape[:-1] if paired else shape)
        if (values := _arranged(stored, item, batch_axis, order)) is not None:
            return with_missing(values)
    return None


def batch_of(
    stored: Stored,
    shapes: Sequence[Sequence[int]],
    batch_axis: str | None = None,
    order: str | None = None,
) -> Tensor:
    """One file's values as a batch, as `read_batch` describes."""
    if (batch := _batch(stored, shapes, batch_axis, order)) is not None:
        return batch
    paired = stored.dtype.kind == "c"
    expected = _squeezed(shapes[0]) or (1,)
    found = _squeezed(stored.shape) or (1,)
    hint = ""
    if len(found) > len(expected) and found[-len(expected) :] == expected:
        hint = "; it has channels or further axes, so save the items as one stack of grey frames"
    elif len(expected) > 1 and _squeezed(expected[-2:][::-1]) in (found[-2:], found[:2]):
        hint = "; it looks transposed"
    elif paired and all(shape[-1] != 2 for shape in shapes):
        hint = ", and real"
    raise InputError(
        f"{stored.path} holds {'complex ' if paired else ''}values of shape {found}, and each "
        f"item must be {' or '.join(str(_squeezed(shape) or (1,)) for shape in shapes)}{hint}"
    )


def _arranged(
    stored: Stored, item: tuple[int, ...], batch_axis: str | None, order: str | None
) -> np.ndarray | None:
    """The file's values as (item, *item), if its shape allows that."""
    found, wanted = _squeezed(stored.shape), _squeezed(item)
    if is_volume(item) and 3 <= len(found) <= 5 and stored.dtype.kind != "c":
        # A complex image's grid has four axes too, and is read further down.
        with suppress(InputError):
            if (volumes := volumes_for(stored, item[0], batch_axis)).shape == item:
                return volumes.read()
    if stored.kind == "picture":
        if _squeezed(stored.shape[1:]) == wanted:
            return stored.read().reshape(-1, *item)
        if _squeezed(stored.shape[2:]) == wanted and (values := grey(stored.read())).shape[1] == 1:
            return values.reshape(-1, *item)
    # An image's channels may be first or last, and with a list of axes each reading is a transpose.
    layouts = {wanted: list(range(len(wanted)))}
    if len(item) == 3 and item[0] > 1 and len(wanted) > 1 and stored.kind != "picture":
        layouts.setdefault((*wanted[1:], wanted[0]), [len(wanted) - 1, *range(len(wanted) - 1)])
    for layout, axes in layouts.items():
        if found == layout:
            return stored.read().reshape(found).transpose(axes).reshape(1, *item)
        fitting = {"first": found[1:] == layout, "last": found[:-1] == layout}
        ends = [end for end, fits in fitting.items() if fits and batch_axis in (None, end)]
        if not ends or (stored.kind == "picture" and len(wanted) > 1):
            continue
        if len(ends) == 2 and stored.kind in ("matlab", "table") and wanted:
            raise InputError(f"{stored.path} has shape {found}; give batch_axis=first or last")
        check_count(stored.path, math.prod(found) // math.prod(layout))
        values = np.moveaxis(stored.read().reshape(found), 0 if ends[0] == "first" else -1, 0)
        return values.transpose(0, *(axis + 1 for axis in axes)).reshape(-1, *item)
    if order and len(wanted) == 1 and math.prod(found) == wanted[0]:
        return stored.read().reshape(1, *item, order=order)
    if len(wanted) < 2 or (stored.kind == "matlab" and not order):
        return None
    flat = _arranged(stored, (math.prod(item),), batch_axis, None)
    return (
        flat
        if flat is None
        else flat[:, flat_order(item, order or "C").argsort()].reshape(-1, *item)
    )
