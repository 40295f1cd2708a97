"""Records whose tensors all have the observation as their first axis."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from typing import Any, Self, get_args, get_type_hints

import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """Each field is a tensor (observation, ...), a further batch, or None if it does not apply."""

    def combined(self, function: Callable[..., Tensor], *others: Self) -> Self:
        """The batch whose tensors are the `function` of this one's and of those of the `others`."""
        changes: dict[str, Any] = {}
        for name, value in self._present().items():
            theirs = (getattr(other, name) for other in others)
            nested = isinstance(value, Batch)
            changes[name] = (
                value.combined(function, *theirs) if nested else function(value, *theirs)
            )
        return replace(self, **changes)

    def subset(self, index: Tensor) -> Self:
        return self.combined(lambda values: values[index])

    @classmethod
    def concatenated(cls, batches: Sequence[Self]) -> Self:
        return batches[0].combined(lambda *each: torch.cat(each), *batches[1:])

    def tensors(self) -> dict[str, Tensor]:
        """All the tensors by the names of their fields, as files store them."""
        found: dict[str, Tensor] = {}
        for name, value in self._present().items():
            found |= value.tensors() if isinstance(value, Batch) else {name: value}
        return found

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        """The inverse of `tensors`. An optional field is None unless all that it needs is there."""
        hints, found = get_type_hints(cls), dict[str, Any]()
        for own in fields(cls):
            kind = (get_args(hints[own.name]) or [hints[own.name]])[0]
            try:
                nested = issubclass(kind, Batch)
                found[own.name] = kind.from_tensors(tensors) if nested else tensors[own.name]
            except KeyError:
                if own.default is MISSING:
                    raise
        return cls(**found)

    def _present(self) -> dict[str, Any]:
        values = {own.name: getattr(self, own.name) for own in fields(self)}
        return {name: value for name, value in values.items() if value is not None}
