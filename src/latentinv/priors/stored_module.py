"""A user's torch module as plain values and tensors, and the module again from those.

A pickle may call any function that it is allowed to name, with arguments of its choosing. This form
calls no constructor: it holds each object as the name of its class and the values of its
attributes. A name is resolved only if it is a layer of torch or latentinv, or if the user trusts
it.

Numbers, strings and tensors stand for themselves. Any other value is a tuple that begins with its
kind, such as `("list", 1, 2)` or `("object", "torch.nn.modules.linear.Linear", attributes)`.
"""

import copyreg
import pickle
import sys
from collections import OrderedDict
from collections.abc import Iterator
from inspect import isroutine
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from latentinv.errors import InputError, described
from latentinv.system.trust import Trust, imported

_PLAIN = (type(None), bool, int, float, complex, str, torch.dtype, torch.device)
_SEQUENCES: dict[str, type] = {"tuple": tuple, "list": list, "set": set, "size": torch.Size}
_MAPPINGS: dict[str, type] = {"dict": dict, "ordered dict": OrderedDict}
_KINDS = {container: kind for kind, container in (_SEQUENCES | _MAPPINGS).items()}
# The packages whose layers need no trust.
_LAYER_PACKAGES = ("torch.nn.modules", "latentinv.priors", "latentinv.decoding")
# Modules often keep one of these functions as an attribute. They need no trust either.
_ACTIVATIONS = {
    f"{home.__name__}.{name}": getattr(home, name)
    for home in (nn.functional, torch)
    for name in ("relu", "leaky_relu", "elu", "gelu", "silu", "softplus", "sigmoid", "tanh")
    if hasattr(home, name)
}


def stored_module(module: nn.Module) -> tuple[Any, ...]:
    """`module` in a form that `torch.load(weights_only=True)` accepts, with tensors on the CPU."""
    try:
        return _stored(module, "decoder")
    except RecursionError:
        raise _unstorable("decoder", "contains itself") from None


def _unstorable(place: str, reason: str) -> InputError:
    return InputError(
        f"this prior cannot be saved, because {place} {reason}. A saved decoder may hold modules, "
        "tensors, arrays, plain values, and classes and functions that are defined at the top "
        "level of a Python file"
    )


def _stored(value: Any, place: str) -> Any:
    """`place` is the path from the decoder to `value`, for error messages."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind in (Tensor, nn.Parameter):
        if value.layout != torch.strided or value.is_quantized:
            raise _unstorable(place, "is a sparse or quantised tensor")
        # A view would take along all of the tensor that it is a part of, which may be private.
        tensor = value.detach().to("cpu", copy=True)
        return tensor if kind is Tensor else ("parameter", tensor)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
        tensor = torch.from_numpy(np.array(value, value.dtype.newbyteorder("=")))
        return "array" if isinstance(value, np.ndarray) else "scalar", tensor
    if kind in _MAPPINGS.values():
        pairs = ((_stored(k, place), _stored(v, f"{place}.{k}")) for k, v in value.items())
        return _KINDS[kind], *pairs
    if kind in _SEQUENCES.values():
        # The order of a set differs between processes, and the prior's digest must not.
        items = sorted(value, key=repr) if kind is set else value
        return _KINDS[kind], *(_stored(item, f"{place}[{i}]") for i, item in enumerate(items))
    if isinstance(value, type) or isroutine(value):
        return "name", _name(value, place)
    attributes = _attributes(value, place)
    if method := _replaced_method(kind, attributes):
        raise _unstorable(place, f"has an attribute in place of the method {method}")
    return "object", _name(kind, place), _stored(attributes, place)


def _name(code: Any, place: str) -> str:
    """The dotted name under which a class or a function can be imported."""
    if known := [name for name, activation in _ACTIVATIONS.items() if code is activation]:
        return known[0]
    module = getattr(code, "__module__", None) or ""
    name = code.__name__
    if getattr(sys.modules.get(module), name, None) is not code:
        raise _unstorable(place, f"needs {code.__qualname__}, which cannot be imported by name")
    return f"{module}.{name}"


def _attributes(value: Any, place: str) -> dict[str, Any]:
    """The state of an object that pickle would rebuild from its class and that state alone."""
    try:
        recipe = value.__reduce_ex__(2)
    except (TypeError, RuntimeError, pickle.PickleError) as error:
        raise _unstorable(place, f"refuses to be copied ({described(error)})") from None
    match recipe:
        case (copyreg.__newobj__, (_,), dict() | None as state, None, None):  # type: ignore[attr-defined]
            return dict(state or {})
    raise _unstorable(place, f"is of the type {type(value).__name__}")


def _in_layer_package(name: str) -> bool:
    return any(f"{name}.".startswith(f"{package}.") for package in _LAYER_PACKAGES)


def _replaced_method(kind: type, attributes: dict[str, Any]) -> str | None:
    """A method that one of the `attributes` would hide, in a layer that needs no trust.

    A file could otherwise change what such a layer does, and its name would promise nothing.
    """
    names = attributes if _in_layer_package(kind.__module__) else {}
    methods = (name for name in names if isroutine(getattr(kind, name, None)))
    return next((f"{kind.__name__}.{name}" for name in methods), None)


def restored_module(stored: Any, trust: Trust, source: str) -> nn.Module:
    """The module that `stored_module` was given. `source` names the file that it comes from."""
    try:
        if isinstance(module := _restored(stored, trust, source), nn.Module):
            return module
    except InputError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError, RuntimeError) as error:
        raise InputError(f"the decoder in {source} does not load: {described(error)}") from None
    raise InputError(f"the decoder in {source} is not a torch module")


def _restored(stored: Any, trust: Trust, source: str) -> Any:
    if not isinstance(stored, tuple):
        return stored

    def inner(part: Any) -> Any:
        return _restored(part, trust, source)

    match stored:
        case ("parameter", Tensor() as tensor):
            return nn.Parameter(tensor, requires_grad=False)
        case ("array", Tensor() as tensor):
            return tensor.numpy()
        case ("scalar", Tensor() as tensor):
            return tensor.numpy()[()]
        case (kind, *items) if kind in _SEQUENCES:
            return _SEQUENCES[kind]([inner(item) for item in items])
        case (kind, *pairs) if kind in _MAPPINGS:
            return _MAPPINGS[kind]((inner(key), inner(value)) for key, value in pairs)
        case ("name", str(name)):
            return _resolved(name, trust, source)
        case ("object", str(name), attributes):
            return _instance(_resolved(name, trust, source), inner(attributes))
    raise ValueError("it holds a value of an unknown kind")


def _resolved(name: str, trust: Trust, source: str) -> Any:
    if name in _ACTIVATIONS:
        return _ACTIVATIONS[name]
    if _in_layer_package(name):
        found = imported(name, _LAYER_PACKAGES, source)
        # A ParameterDict looks up any attribute that its keys name, methods included.
        if isinstance(found, type) and issubclass(found, nn.Module) and found != nn.ParameterDict:
            return found
    return imported(name, trust, source)


def _instance(kind: type, attributes: dict[str, Any]) -> Any:
    """An object with these `attributes`, made as pickle makes one: without its constructor."""
    if method := _replaced_method(kind, attributes):
        raise ValueError(f"it replaces the method {method}")
    instance: Any = object.__new__(kind)
    if hasattr(instance, "__setstate__"):
        instance.__setstate__(attributes)
    else:
        vars(instance).update(attributes)
    return instance


def stored_bytes(stored: Any) -> Iterator[bytes]:
    """All that a stored module holds, its structure as well as its weights, to be hashed."""
    if isinstance(stored, tuple):
        yield f"({len(stored)};".encode()
        for part in stored:
            yield from stored_bytes(part)
    elif isinstance(stored, Tensor):
        yield f"{stored.dtype} {tuple(stored.shape)};".encode()
        # As bytes, since NumPy lacks some of torch's types.
        flat = stored.flatten().clone(memory_format=torch.contiguous_format)
        yield flat.view(torch.uint8).numpy().tobytes()
    else:
        yield f"{stored!r};".encode()
