"""How much memory there is, and keeping it from being handed back between steps."""

import ctypes
import platform
from collections.abc import Callable
from functools import cache
from pathlib import Path

import psutil
import torch
from torch import Tensor

from latentinv.errors import InputError

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def capacity(device: torch.device) -> int:
    """The bytes that this process may use in all. What is free now would not repeat."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limits, groups = [psutil.virtual_memory().total], Path("/proc/self/cgroup")
    if groups.exists():
        # Containers and cluster jobs are limited by their control group, or by one above it.
        for line in groups.read_text().splitlines():
            own = Path(line.split(":", 2)[2].lstrip("/"))
            for place in own, *own.parents:
                for name in f"{place}/memory.max", f"memory/{place}/memory.limit_in_bytes":
                    if (file := Path("/sys/fs/cgroup", name)).exists():
                        limits += [int(word) for word in file.read_text().split() if word != "max"]
        limits += [
            psutil.Process().rlimit(own)[0] for own in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)
        ]
    return min(limit for limit in limits if limit > 0)


def resident_bytes() -> int:
    """What this process holds now."""
    return psutil.Process().memory_info().rss


def require_memory(size: int, device: torch.device, subject: str) -> None:
    if size > (there := capacity(device)):
        kind = "GPU memory" if device.type == "cuda" else "memory"
        raise InputError(
            f"{subject} would need about {size / 2**30:.1f} GiB of {kind}, "
            f"and there are {there / 2**30:.1f} GiB"
        )


def chunk_size(values: int, device: torch.device) -> int:
    """How many items of so many values to work on at once.

    On a CPU they should fit its cache, and a GPU needs more to be kept busy. The size of the memory
    plays no part, since chunks decide the order in which random numbers are drawn.
    """
    return max((2**24 if device.type == "cuda" else 2**19) // values, 1)


def in_chunks(function: Callable[[Tensor], Tensor], items: Tensor, values: int) -> Tensor:
    """A `function` of all `items` along their first axis, if it needs `values` for each."""
    return torch.cat([function(part) for part in items.split(chunk_size(values, items.device))])


@cache
def retain_freed_memory() -> None:
    """Have glibc keep up to 512 MiB that was freed.

    By default it returns each step's activations to the system, and the next step faults them in
    again, page by page. That can take as long as the arithmetic.

    The setting lasts for the whole process, so only the commands make it, and never the library.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_TRIM_THRESHOLD, 2**29)
        mallopt(_MMAP_THRESHOLD, 2**25)
