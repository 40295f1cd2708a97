"""A user's own examples."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch

from latentinv.data.base import DataSet
from latentinv.data.examples import Source, source
from latentinv.data.streamed import Images, Streamed
from latentinv.errors import InputError
from latentinv.tensors import stream

IN_MEMORY = 2**26
TYPE_RANGES = {"bool": (0.0, 1.0), "uint8": (0.0, 255.0), "uint16": (0.0, 65535.0)}


class Files(DataSet):
    """The examples in a file or a folder, in their own unit.

    A twentieth, at most 500, are the validation split. Without a `test_path`, as many again, and
    at least 8 where that leaves enough, are the test split. `value_range` is a pair, None, or
    `auto` for that of the file's type if it is unsigned with 8 or 16 bits, and otherwise none.
    """

    def __init__(
        self,
        path: str | Path,
        test_path: str | Path | None = None,
        key: str | None = None,
        batch_axis: str | None = None,
        value_range: Sequence[float] | str | None = "auto",
    ) -> None:
        examples = source(path, key, batch_axis)
        if isinstance(value_range, str):
            value_range = TYPE_RANGES.get(examples.dtype.name)
        self.value_range = None if value_range is None else (value_range[0], value_range[1])
        count = examples.count
        aside = min(count // 20, 500)
        tested = 0 if test_path else max(aside, min(8, count // 5))
        order = torch.randperm(count, generator=stream(0, "files"))
        parts = order.split([count - aside - tested, aside, tested])
        read = _loaded(examples)
        self.splits = {
            name: Streamed(read, index.sort().values)
            for name, index in zip(("train", "validation", "test"), parts, strict=True)
        }
        self.shape = examples.shape
        if test_path:
            test = source(test_path, key, batch_axis)
            units = [TYPE_RANGES.get(own.dtype.name) for own in (examples, test)]
            if test.shape != examples.shape or units[0] != units[1]:
                raise InputError(
                    f"{test_path} holds {test.dtype} images {test.shape}, "
                    f"and {path} holds {examples.dtype} images {examples.shape}"
                )
            self.splits["test"] = Streamed(_loaded(test), torch.arange(test.count))

    def images(self, split: str) -> Images:
        images = self.splits[split]
        small = len(images) * torch.Size(self.shape).numel() <= IN_MEMORY
        return (images[:] if len(images) else torch.empty(0, *self.shape)) if small else images


def _loaded(examples: Source) -> Callable[[torch.Tensor], torch.Tensor]:
    small = examples.count * torch.Size(examples.shape).numel() <= IN_MEMORY
    return (
        partial(torch.index_select, examples(torch.arange(examples.count)), 0)
        if small
        else examples
    )
