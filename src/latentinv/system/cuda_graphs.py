"""CUDA graphs. Launching a gradient's many small kernels takes longer than running them."""

import warnings
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

Function = Callable[[Tensor], Tensor]

# A recording costs as much as a few calls.
PLAIN_CALLS = 2


class Replay:
    """Calls of one function on CUDA tensors of one shape, from a recording where that is possible.

    The tensors that the function reads besides its argument must stay as they are.
    """

    def __init__(self) -> None:
        self._calls = 0
        self._recording: _Recording | None = None

    def __call__(self, function: Function, x: Tensor) -> Tensor:
        self._calls += 1
        if self._recording:
            return self._recording(x)
        result = function(x)
        if self._calls == PLAIN_CALLS and _never_waits(function, x):
            recording = _Recording(function, x)
            # Kernels that other libraries launch can escape a recording.
            if (recording(x) - result).norm() <= 0.01 * result.norm():
                self._recording = recording
        return result


class _Recording:
    latest: torch.cuda.CUDAGraph | None = None
    """All recordings work in one pool of memory, which lasts as long as any of them."""

    def __init__(self, function: Function, x: Tensor) -> None:
        self.graph, self.x, latest = torch.cuda.CUDAGraph(), torch.zeros_like(x), _Recording.latest
        with torch.cuda.stream(_aside(x.device)):
            self.graph.capture_begin(latest.pool() if latest else None, "thread_local")
            try:
                self.result = function(self.x)
            finally:
                self.graph.capture_end()
        _Recording.latest = self.graph

    def __call__(self, x: Tensor) -> Tensor:
        self.x.copy_(x)
        self.graph.replay()
        return self.result.clone()


@cache
def _aside(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot record."""
    return torch.cuda.Stream(device)


def _never_waits(function: Function, x: Tensor) -> bool:
    """Whether a call runs without the host. It also readies the libraries on the other stream."""
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.synchronize()
    try:
        with warnings.catch_warnings(action="ignore"), torch.cuda.stream(_aside(x.device)):
            torch.cuda.set_sync_debug_mode("error")
            function(x)
    except RuntimeError:
        return False
    finally:
        torch.cuda.set_sync_debug_mode(before)
        torch.cuda.synchronize()
    return True
