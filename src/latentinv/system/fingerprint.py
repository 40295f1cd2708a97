"""A hash of all that a Python object holds, which tells whether two problems are the same."""

import hashlib
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from functools import cache, cached_property, partial
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

# Their `repr` is their whole value.
_PLAIN = (type(None), Number, str, bytes, Enum, Path, range, slice, torch.dtype, torch.device)


def fingerprint(root: Any, substitute: Callable[[Any], Any] = lambda value: value) -> str:
    """The SHA-256 of the exact values that can be reached from `root`.

    These are the entries of containers and arrays, the attributes of objects, and the closures of
    functions. For the user's own functions and classes, their code and the globals that it names
    count too. State inside a compiled extension cannot be seen. Every value is first passed to
    `substitute`, which may return something else to stand for it.
    """
    digest, pending = hashlib.sha256(), [root]
    # Holding on to the objects keeps their addresses from being reused.
    visited: dict[int, tuple[int, Any]] = {}
    while pending:
        value = pending.pop()
        if isinstance(value, _PLAIN):
            digest.update(f"{value!r};".encode())
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            digest.update(f"{value.dtype} {value.shape};".encode())
            digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif id(value) in visited:
            digest.update(f"object {visited[id(value)][0]};".encode())
        else:
            if not isinstance(value, tuple | Tensor):
                visited[id(value)] = len(visited), value
            contents = list(_contents(substitute(value)))
            digest.update(f"{len(contents)} parts;".encode())
            pending += contents
    return digest.hexdigest()


def _contents(value: Any) -> Iterator[Any]:
    """The values that `value` is made of."""
    if isinstance(value, Tensor):
        yield from _tensor_contents(value)
    elif isinstance(value, np.ndarray | np.generic):
        yield value.tolist()
    elif isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, list | tuple):
        yield from value
    elif isinstance(value, set | frozenset):
        yield from sorted(value, key=repr)
    elif isinstance(value, partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, property):
        yield value.fget
    elif isinstance(value, CodeType):
        yield from (value.co_code, value.co_consts, value.co_names)
    elif isinstance(value, FunctionType):
        yield from _function_contents(value)
    elif isinstance(value, type):
        yield from _class_contents(value)
    elif isinstance(value, ModuleType):
        yield value.__name__
    else:
        yield from _object_contents(value)


def _tensor_contents(tensor: Tensor) -> Iterator[Any]:
    tensor = tensor.detach().cpu()
    yield from (tensor.dtype, tuple(tensor.shape))
    if tensor.layout == torch.strided:
        flat = tensor.resolve_conj().resolve_neg().flatten()
        # As bytes, since NumPy lacks some of torch's types.
        yield flat.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy()
    else:
        entries = tensor.to_sparse_coo().coalesce()
        yield from (entries.indices(), entries.values())


def _function_contents(function: FunctionType) -> Iterator[Any]:
    yield from (function.__qualname__, function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:
            yield "a variable that has no value yet"
    if _is_library(function.__module__):
        return
    yield function.__code__
    names = sorted(_names_in(function.__code__))
    for value in (function.__globals__[name] for name in names if name in function.__globals__):
        yield value
        if isinstance(value, ModuleType) and not _is_library(value.__name__):
            yield [vars(value).get(name) for name in names]


def _names_in(code: CodeType) -> set[str]:
    """The globals and attributes that `code` uses, also in the functions inside it."""
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*map(_names_in, inner))


def _class_contents(kind: type) -> Iterator[Any]:
    yield kind.__qualname__
    for base in kind.__mro__:
        for name, member in () if _is_library(base.__module__) else vars(base).items():
            # Python keeps its own bookkeeping under such names, and adds to it while running.
            if isinstance(member, FunctionType) or not name.startswith("__"):
                yield name, getattr(member, "__wrapped__", member)


def _object_contents(value: Any) -> Iterator[Any]:
    kind = type(value)
    # The name tells built-in functions apart, such as torch.sin and torch.cos.
    yield from (kind, getattr(value, "__name__", None) if callable(value) else None)
    for name, attribute in sorted(getattr(value, "__dict__", {}).items()):
        # A cached property follows from the rest, and is there only once it has been used.
        if not isinstance(getattr(kind, name, None), cached_property):
            yield name, attribute
    for base in kind.__mro__:
        for name, member in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(member, MemberDescriptorType):
                yield name, getattr(value, name, None)
    if isinstance(value, torch.jit.ScriptModule):
        yield nn.Module.state_dict(value)


@cache
def _is_library(module: str | None) -> bool:
    """Whether the module is part of latentinv, of Python or of an installed package."""
    package = (module or "").partition(".")[0]
    if package == "latentinv" or package in sys.stdlib_module_names:
        return True
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return file.startswith((sysconfig.get_path("purelib"), sysconfig.get_path("platlib")))
