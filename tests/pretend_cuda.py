"""A stand-in for a GPU. It computes on the CPU, and notes each call that CUDA would refuse."""

import traceback
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA, CPU = torch.device("cuda"), torch.device("cpu")
# These take their other tensors from any device.
LENIENT = {"copy_", "__set__", "view_as", "expand_as", "_has_compatible_shallow_copy_type"}


def _storage(tensor):
    if tensor.is_mkldnn:
        return SimpleNamespace()
    if tensor.layout != torch.strided:
        tensor = tensor._values() if tensor.is_sparse else tensor.values()
    return tensor.untyped_storage()


def _there(tensor):
    return hasattr(_storage(tensor), "pretended")


def _is_device(value):
    return isinstance(value, torch.device) or (isinstance(value, str) and value in ("cpu", "cuda"))


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class _Generator(torch.Generator):
    def __new__(cls, device=CPU):
        return super().__new__(cls)

    def __init__(self, device=CPU):
        self.place = torch.device(device)

    device = property(lambda self: self.place)


class _Placement(TorchFunctionMode):
    def __init__(self):
        self.faults = set()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.__name__
        if name == "__get__" and (asked := func.__self__.__name__) in ("device", "is_cpu"):
            device = CUDA if _there(args[0]) else CPU
            return device if asked == "device" else device == CPU
        if name in ("device", "_parse_to"):
            return func(*args, **kwargs)
        given = _tensors((args, kwargs))
        places = [_there(tensor) for tensor in given]
        named = [torch.device(own) for own in (*args, *kwargs.values()) if _is_device(own)]
        there = named[0].type == "cuda" if named else any(places) and name != "cpu"
        args = [CPU if _is_device(own) else own for own in args]
        kwargs = {key: CPU if _is_device(own) else own for key, own in kwargs.items()}
        if name in ("to", "cpu", "as_tensor") and given:
            there = places[1] if len(given) > 1 else there
            args[0] = args[0] if places[0] == there else args[0].clone()
        elif name in ("numpy", "__array__") and there:
            raise TypeError("a CUDA tensor cannot be converted to NumPy")
        elif name in ("__getitem__", "__setitem__"):
            self._require(places[0] or not any(map(_there, _tensors(args[1]))), name)
            there = places[0]
        elif name in LENIENT:
            there = places[0]
        elif there:
            pairs = zip(given, places, strict=True)
            self._require(named or all(own or not tensor.ndim for tensor, own in pairs), name)
            self._require(not name.endswith("_") or name.endswith("__") or places[0], name)
        if (generator := kwargs.get("generator")) is not None:
            self._require((generator.device.type == "cuda") == there, name)
        result = func(*args, **kwargs)
        for tensor in _tensors(result) if there else ():
            _storage(tensor).pretended = True
        return result

    def _require(self, fine, name):
        if not fine:
            own = [frame for frame in traceback.extract_stack() if "latentinv/" in frame.filename]
            self.faults.add(f"{name} at {[f'{f.filename}:{f.lineno}' for f in own[-2:]]}")


@contextmanager
def pretend_cuda(memory=2**33):
    """Inside, torch finds a GPU with `memory` bytes. Yields the set that collects the faults."""
    found = {
        "is_available": lambda: True,
        "is_bf16_supported": lambda **_: False,
        "get_device_name": lambda: "pretended",
        "get_device_properties": lambda _: SimpleNamespace(total_memory=memory),
    }
    with (
        mock.patch.multiple(torch.cuda, **found),
        mock.patch.object(torch, "Generator", _Generator),
        _Placement() as mode,
    ):
        yield mode.faults
