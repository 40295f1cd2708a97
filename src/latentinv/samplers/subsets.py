"""Subsets of a target that a sampler asks for at every draw."""

import weakref
from collections.abc import Sequence

import torch
from torch import Tensor

from latentinv.samplers.target import Target, replays

# One for each number of steps that a trajectory can have, and one for the jumps.
MOST_SUBSETS = 12

# By the target's identity: on the target itself, its copies would share them.
_known: dict[int, dict[tuple[int, ...], tuple[Target, Tensor]]] = {}


def cached_subset(target: Target, numbers: Sequence[int]) -> tuple[Target, Tensor]:
    """The posteriors of the observations with these rising `numbers`, and their index."""
    if len(numbers) == target.observations:
        return target, torch.arange(len(numbers), device=target.device)
    if id(target) not in _known:
        weakref.finalize(target, _known.pop, id(target), None)
    parts, key = _known.setdefault(id(target), {}), tuple(numbers)
    if key not in parts:
        if len(parts) == MOST_SUBSETS:
            parts.clear()
        index = torch.tensor(key, device=target.device)
        parts[key] = target.subset(index), index
    return parts[key]


def forget_subsets(target: Target) -> None:
    """Between runs, its data may change."""
    _known.get(id(target), {}).clear()
    replays.pop(target, None)
