"""An operator's settings that are `auto`, and the config with numbers in their place."""

import copy
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from latentinv.app.schema import Choice, Config, Measured
from latentinv.app.validation import checked_choice
from latentinv.errors import InputError
from latentinv.results.nested import flattened

# The values of the built-in parameters in `conf/operator`.
DEFAULTS = {"sigma": 2.0, "centre": 0.0}


class Unknown(NamedTuple):
    """What the section `uncertain` says of a parameter. A built-in one's `kind` is its key."""

    kind: str | None
    start: float | None
    spread: float | None
    simulated: float | None

    @property
    def first(self) -> float:
        """The value to build the operator with until the measurements have been read."""
        return DEFAULTS[self.kind or ""] if self.start is None else self.start

    @property
    def truth(self) -> float:
        """The value that simulated observations are made with."""
        usual = DEFAULTS[self.kind] if self.kind else self.first
        return usual if self.simulated is None else self.simulated


def unknowns_of(config: Config) -> dict[str, Unknown]:
    """The parameters to estimate by their keys under `operator`, such as `first.sigma`."""
    kinds, given = dict(_automatic(config.operator.model_dump(by_alias=True))), config.uncertain
    # An operator of the user's may have another use for "auto", so only a start claims its setting.
    claimed = flattened(given.start) if isinstance(given.start, dict) else kinds
    if not isinstance(given.start, dict) and (given.start is None or any(kinds.values())):
        claimed = {}
    names = [name for name, kind in kinds.items() if kind or name in claimed]
    each = [_by_name(key, getattr(given, key), names) for key in Unknown._fields[1:]]
    unknowns = {name: Unknown(kinds[name], *(own.get(name) for own in each)) for name in names}
    for name, own in unknowns.items():
        if own.kind is None and own.spread is None:
            raise InputError(f"operator.{name}=auto needs uncertain.spread, as well as a start")
        if own.spread is not None and own.spread <= 0:
            raise InputError(f"uncertain.spread must be positive, got {own.spread:g}")
        if own.kind == "sigma" and min(own.first, own.truth) <= 0:
            raise InputError(f"uncertain.start and .simulated must be positive for operator.{name}")
    _refuse_conflicts(config, unknowns)
    return unknowns


def at_start(config: Config, unknowns: Mapping[str, Unknown]) -> Config:
    """The config with the operator at its first values, and the simulation at the true ones."""
    if not unknowns:
        return config
    changes = {"operator": with_values(config.operator, {k: u.first for k, u in unknowns.items()})}
    if config.simulation is None and not isinstance(config.observations, Measured):
        truths = {name: own.truth for name, own in unknowns.items()}
        changes["simulation"] = with_values(config.operator, truths)
    return config.model_copy(update=changes)


def with_values(operator: Choice, values: Mapping[str, float]) -> Choice:
    """The `operator` section with these `values`, whose keys may lead into its parts."""
    section = copy.deepcopy(operator.model_dump(by_alias=True))
    for name, value in values.items():
        *parts, key = name.split(".")
        inner = section
        for part in parts:
            inner = inner[part]
        inner[key] = value
    return checked_choice(section, "operator")


def _automatic(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str | None]]:
    """The name and kind of each setting that is `auto` and could be a parameter."""
    built_in = str(section.get("_target_")).startswith("latentinv.")
    for key, value in section.items():
        if isinstance(value, dict):
            yield from _automatic(value, f"{prefix}{key}.")
        elif value == "auto" and not built_in:
            yield prefix + key, None
        elif value == "auto" and (key == "sigma" or (key == "centre" and "angles" in section)):
            if section.get("kernel"):
                raise InputError(
                    f"operator.{prefix}sigma=auto estimates a Gaussian blur's width, and "
                    f"operator.{prefix}kernel gives the blur already; leave one out"
                )
            yield prefix + key, key


def _by_name(key: str, given: float | dict[str, Any] | None, names: list[str]) -> dict[str, float]:
    """The setting `uncertain.<key>`, which is a number if there is only one parameter."""
    if given is None:
        return {}
    if not names:
        raise InputError(
            f"uncertain.{key} is for an operator's setting that is auto, such as "
            "operator.sigma=auto; a setting of your own operator needs uncertain.start too"
        )
    if not isinstance(given, dict):
        if len(names) > 1:
            example = f"uncertain.{key}={{{names[0]}:{given:g}}}"
            raise InputError(
                f"there are several parameters ({', '.join(names)}), so name the one that you "
                f"mean, as in {example}"
            )
        return {names[0]: given}
    values = flattened(given)
    for name, value in values.items():
        if name not in names:
            raise InputError(f"uncertain.{key} names {name}, and operator.{name} is not auto")
        if type(value) not in (int, float) or not math.isfinite(value):
            raise InputError(f"uncertain.{key}.{name} must be a number, got {value!r}")
    return {name: float(value) for name, value in values.items()}


def _refuse_conflicts(config: Config, unknowns: Mapping[str, Unknown]) -> None:
    study, simulation = config.study.target, config.simulation
    if unknowns and study in Choice.known and "inversion" not in study:
        raise InputError(f"an experiment needs a number for operator.{next(iter(unknowns))}")
    for name, kind in _automatic(simulation.model_dump(by_alias=True)) if simulation else ():
        if kind or name in unknowns:
            raise InputError(f"simulation.{name} is the truth, so it must be a number")
    if config.uncertain.simulated is None:
        return
    if isinstance(config.observations, Measured):
        raise InputError("uncertain.simulated is for observations=simulated")
    if simulation:
        raise InputError("give the truth in either uncertain.simulated or simulation")
