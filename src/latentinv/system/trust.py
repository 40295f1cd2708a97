"""Which code a stored file may have us import: only what the user names."""

import importlib
from collections.abc import Sequence
from typing import Any, TypeAlias

from latentinv.errors import InputError

Trust: TypeAlias = str | type | Sequence[str | type]
"""Dotted names of packages, modules, classes or functions, or the classes themselves."""


def imported(name: str, trust: Trust, source: str, remedy: str = "trust=['{}']") -> Any:
    """The class or function with the dotted `name` that the file `source` gives, if it is trusted.

    Nothing is imported otherwise, since importing a module runs it. A trusted package covers what
    is defined in it, and not what it imports from elsewhere. In `remedy`, which tells the user how
    to trust the code, `{}` stands for the name.
    """
    entries = [trust] if isinstance(trust, str | type) else list(trust)
    for entry in entries:
        if isinstance(entry, type) and name == f"{entry.__module__}.{entry.__name__}":
            return entry
    names = [entry.replace(":", ".") for entry in entries if isinstance(entry, str) and entry]

    def covered(own: str) -> bool:
        return any(f"{own}.".startswith(f"{entry}.") for entry in names)

    refusal = InputError(
        f"{source} names the code {name}, which is not latentinv's and would run on this machine; "
        f"if you trust it, give {remedy.format(name)}"
    )
    if not covered(name):
        raise refusal
    module, _, attribute = name.rpartition(".")
    try:
        found = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError):
        raise InputError(f"{source} needs {name}, which does not import") from None
    home = f"{getattr(found, '__module__', '')}.{getattr(found, '__name__', '')}"
    if name not in names and not covered(home):
        raise refusal
    return found
