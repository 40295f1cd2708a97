"""An operator with a few parameters that are only roughly known."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, NoReturn, Self

from torch import Tensor

from latentinv.errors import InputError
from latentinv.operators.base import ForwardMap

# Each parameter costs one more inversion, and the search for them is local.
MOST_PARAMETERS = 8


class Parameter(NamedTuple):
    """What is known beforehand: a normal distribution with the mean `start` and std `spread`.

    For a `positive` parameter the logarithm is normal, with the std `spread / start`.
    """

    start: float
    spread: float
    positive: bool = False

    def value(self, standard: float) -> float:
        """The value that lies `standard` prior standard deviations from the start."""
        if self.positive:
            return self.start * math.exp(standard * self.spread / self.start)
        return self.start + standard * self.spread

    def slope(self, standard: float) -> float:
        """The derivative of `value`."""
        return self.spread * (self.value(standard) / self.start if self.positive else 1)


class Estimated(NamedTuple):
    """A parameter's estimate and its standard deviation.

    If it is not `determined`, the estimate rests largely on the start, or the search failed.
    """

    value: float
    std: float
    determined: bool


@dataclass(frozen=True)
class OperatorEstimate:
    """The `parameters` by name. `steps` are independent errors of one standard deviation.

    So they are the columns of a square root of the covariance, in the order of the `parameters`.
    """

    parameters: Mapping[str, Estimated]
    steps: Sequence[Sequence[float]]

    @property
    def values(self) -> dict[str, float]:
        return {name: own.value for name, own in self.parameters.items()}


class Uncertain:
    """The operator `make(**values)`, whose parameters `invert` estimates from the measurements.

    Each keyword names a parameter, and gives its `(start, spread)` or a `Parameter`:

        Uncertain(lambda sigma: Blur(shape, sigma), sigma=(2.0, 0.5))

    The operator has to change smoothly with them, but need not be differentiable by autograd.
    `make` may raise `InputError` for values that it cannot take. To combine operators, call
    `compose` or `stack` inside `make`.
    """

    estimate: OperatorEstimate | None = None
    """What `estimate_operator` found. If there is one, `invert` uses it as it is."""

    def __init__(self, make: Callable[..., ForwardMap], /, **parameters: Sequence[float]) -> None:
        if not callable(make) or isinstance(make, ForwardMap):
            raise InputError("Uncertain takes a function that makes the operator from parameters")
        if not 0 < len(parameters) <= MOST_PARAMETERS:
            raise InputError(
                f"give from 1 to {MOST_PARAMETERS} parameters, each as name=(start, spread)"
            )
        self.make = make
        self.parameters = {name: _checked(name, own) for name, own in parameters.items()}

    def __repr__(self) -> str:
        known = self.estimate.parameters if self.estimate else self.parameters
        each = (f"{name}={own[0]:.6g} ± {own[1]:.2g}" for name, own in known.items())
        return f"Uncertain({', '.join(each)})"

    def at(self, **values: float) -> ForwardMap:
        """The operator with these values. The others are as estimated, or else at their start."""
        starts = {name: own.start for name, own in self.parameters.items()}
        operator = self.make(**starts | (self.estimate.values if self.estimate else {}) | values)
        if not isinstance(operator, ForwardMap):
            raise InputError(
                f"Uncertain's function must return an operator, not {type(operator).__name__}; "
                "wrap it in operators.adapt"
            )
        return operator

    def given(self, estimate: OperatorEstimate) -> Self:
        """The same with this `estimate`."""
        fitted = copy.copy(self)
        fitted.estimate = estimate
        return fitted

    def of(self, index: Tensor) -> Self:
        """That of the observations at `index`, as `ForwardMap.of` gives it."""
        chosen = copy.copy(self)
        chosen.make = lambda **values: self.at(**values).of(index)
        return chosen

    def _refuse(self, *_: object) -> NoReturn:
        raise InputError(
            "only invert and estimate_operator take an Uncertain operator; elsewhere give "
            "operator.at(...), and combine operators inside its function"
        )

    __call__ = _refuse
    shape = output_shape = mask_count = property(_refuse)


def _checked(name: str, given: Sequence[float]) -> Parameter:
    try:
        start, spread, positive = Parameter(*given)  # type: ignore[arg-type]
        own = Parameter(float(start), float(spread), bool(positive))
    except (TypeError, ValueError):
        raise InputError(f"{name} must be (start, spread), got {given!r}") from None
    if not (math.isfinite(own.start) and 0 < own.spread < math.inf):
        raise InputError(f"{name} needs a finite start and a positive spread, got {given!r}")
    if own.positive and own.start <= 0:
        raise InputError(f"{name} is positive, so it cannot start at {own.start:g}")
    return own
