"""Calling what a config section names in `_target_`."""

import inspect
from typing import Any

from hydra.utils import get_object

from latentinv.app.schema import Choice, Config
from latentinv.errors import InputError


def located(choice: Choice, group: str, **context: Any) -> tuple[Any, dict[str, Any]]:
    """A choice's class or function and its arguments, with the `context` that it asks for."""
    try:
        target = get_object(choice.target)
    except ImportError as error:
        raise InputError(f"{group}._target_: {error}") from None
    signature = inspect.signature(target)
    return target, {name: value for name, value in context.items() if name in signature.parameters}


def build(choice: Choice, group: str, **context: Any) -> Any:
    """Call a choice's target. It also gets those of `context` that its signature names."""
    target, arguments = located(choice, group, **context)
    arguments |= choice.arguments
    try:
        inspect.signature(target).bind(**arguments)
    except TypeError as error:
        raise InputError(f"{group}: {choice.target} {error}") from None
    try:
        return target(**arguments)
    except InputError as error:
        raise error if group == "study" else InputError(f"{group}: {error}") from None


def trusted(config: Config) -> list[str | type]:
    """The code that a checkpoint may name: that of `trust`, and the config's own networks."""
    return [*config.trust, located(config.model, "model")[0]]
