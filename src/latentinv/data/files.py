"""A user's own examples."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch

from latentinv.arrays.tensors import stream
from latentinv.data.base import DataSet
from latentinv.data.copies import Copies
from latentinv.data.examples import Source, source
from latentinv.data.mixed import Examples, Mixed, central_crop
from latentinv.data.splitting import split, varied_first
from latentinv.data.streamed import Streamed
from latentinv.errors import InputError

IN_MEMORY = 2**26
TYPE_RANGES = {"bool": (0.0, 1.0), "uint8": (0.0, 255.0), "uint16": (0.0, 65535.0)}


class Files(DataSet):
    """The examples in a file or a folder, in their own unit.

    A twentieth, at most 500, are the validation split. Without a `test_path`, as many again, and
    at least 8 where that leaves enough, are the test split. `value_range` is a pair, None, or
    `auto` for that of the file's type if it is unsigned with 8 or 16 bits, and otherwise none.

    Copies and near copies stay in one split, and examples that repeat an image of `test_path` are
    left out. The first few validation or test images come from all over `path`. `test_key`
    names the test images apart from `key`, such as another block of the same slices.

    The files of a folder may differ in size, and those of `test_path` from the examples.
    """

    def __init__(
        self,
        path: str | Path,
        test_path: str | Path | None = None,
        key: str | None = None,
        batch_axis: str | None = None,
        value_range: Sequence[float] | str | None = "auto",
        test_key: str | None = None,
    ) -> None:
        examples = source(path, key, batch_axis)
        if isinstance(value_range, str):
            value_range = TYPE_RANGES.get(examples.dtype.name)
        self.value_range = None if value_range is None else (value_range[0], value_range[1])
        self.shape, self.splits = examples.shape, dict[str, Streamed]()
        self._sources = dict.fromkeys(("train", "validation", "test"), examples)
        read = _loaded(examples)
        usable = Streamed(read, torch.arange(examples.count))
        if test_path := test_path or (path if test_key else None):
            test = self._sources["test"] = source(test_path, test_key or key, batch_axis)
            units = [TYPE_RANGES.get(own.dtype.name) for own in (examples, test)]
            kinds = [(own.shape[0], own.shape[1] == 1) for own in (examples, test)]
            if kinds[0] != kinds[1] or units[0] != units[1]:
                raise InputError(f"{test_path} holds {test}, and {path} holds {examples}")
            self.splits["test"] = Streamed(_loaded(test), torch.arange(test.count))
            usable = _apart_from(usable, self.splits["test"], path, test_path)
        count, copies = len(usable), Copies.among(usable)
        aside = min(count // 20, 500)
        tested = 0 if test_path else max(aside, min(8, count // 5))
        order = torch.randperm(count, generator=stream(0, "files"))
        training, *others = split(copies, order, [aside, tested])
        parts = [training.sort().values, *(varied_first(part, copies) for part in others)]
        for name, part in zip(("train", "validation", "test"), parts, strict=True):
            self.splits.setdefault(name, Streamed(read, usable.index[part]))

    def images(self, split: str) -> Examples:
        return _examples(self._sources[split], self.splits[split])


def all_images(path: str | Path, key: str | None) -> Examples:
    """Every image in a file or a folder, in order."""
    stored = source(path, key, None)
    return _examples(stored, Streamed(stored, torch.arange(stored.count)))


def _examples(stored: Source, images: Streamed) -> Examples:
    """Some `images` of a source: at their own sizes, and in memory if they are few."""
    if stored.shapes:
        numbers = images.index.tolist()
        shapes, names = [stored.shapes[n] for n in numbers], [stored.names[n] for n in numbers]
        return Mixed(stored.whole, numbers, shapes, names)
    small = len(images) * torch.Size(stored.shape).numel() <= IN_MEMORY
    return (images[:] if len(images) else torch.empty(0, *stored.shape)) if small else images


def _apart_from(
    examples: Streamed, test: Streamed, path: str | Path, test_path: str | Path
) -> Streamed:
    """The examples that are no copy or near copy of a test image."""
    count = len(examples)
    # Images of different sizes are compared by the centres that all have.
    height, width = map(min, examples.shape[2:], test.shape[2:])
    centres = (_centres(own, height, width) for own in (examples, test))
    repeated = Copies.among(*centres).near(count + torch.arange(len(test)))[:count]
    finding = (
        f"{int(repeated.sum())} of the {count} images in {path} are copies or near copies of "
        f"images in {test_path}"
    )
    if repeated.sum() > count / 2:
        raise InputError(f"{finding}; give other test images, or no test_path")
    if repeated.any():
        warnings.warn(f"{finding}, and are left out.", stacklevel=3)
    return Streamed(examples.take, examples.index[~repeated])


def _centres(images: Streamed, height: int, width: int) -> Streamed:
    return Streamed(lambda index: central_crop(images.take(index), height, width), images.index)


def _loaded(examples: Source) -> Callable[[torch.Tensor], torch.Tensor]:
    small = examples.count * torch.Size(examples.shape).numel() <= IN_MEMORY
    return (
        partial(torch.index_select, examples(torch.arange(examples.count)), 0)
        if small
        else examples
    )
