"""The three ways to a regularisation parameter: validation, Morozov's principle, or given."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from latentinv.arrays.tensors import stream
from latentinv.baselines.problem import Estimate, Problem
from latentinv.baselines.system import System
from latentinv.diagnostics.images import psnr
from latentinv.errors import InputError, require_positive
from latentinv.system.progress import tick

Solve = Callable[[Tensor], Tensor]
"""From parameters (batch, 1) to flat images."""

# A search ends where a step gains fewer decibels than this.
LEAST_GAIN = 0.01


@dataclass(frozen=True)
class Family:
    """One method on one system. A larger parameter regularises more.

    `bind` readies the method for data (batch, row). Tuning takes at most `examples` images, and the
    less exact `draft` if there is one. Its search starts at `guess`, or tries all of `grid` if the
    quality is not smooth in the parameter.
    """

    bind: Callable[[Tensor], Solve]
    guess: float
    grid: list[float] = field(default_factory=list)
    examples: int = 100
    draft: Callable[[Tensor], Solve] | None = None


def quality(problem: Problem, estimate: Tensor, truth: Tensor) -> float:
    """The mean PSNR, up to a constant."""
    tick("tuning trial")
    return float(psnr(problem.clip(estimate), truth, 1.0).nan_to_num(-math.inf).mean())


def validation_pairs(problem: Problem, system: System, most: int) -> tuple[Tensor, Tensor]:
    """At `most` so many of the problem's examples (image, pixel), and their simulated data."""
    if not len(problem.examples):
        raise InputError("tuning needs examples; give some, or choose the parameter another way")
    truth = problem.examples[: min(most, system.most_examples)].flatten(1).double()
    return truth, system.simulate(truth, stream(problem.seed, "tuning"))


def search(
    score: Callable[[float], float], guess: float, grid: Sequence[float] = (), most: int = 20
) -> tuple[float, float]:
    """The highest `score` of a positive parameter, and that parameter.

    Unless there is a `grid`, it climbs from `guess` by factors of four, then of two, and ends at
    the top of a parabola, with at `most` so many trials.
    """
    seen = {value: score(value) for value in (guess, *grid)}

    def best(*candidates: float) -> float:
        for value in candidates:
            if value not in seen and len(seen) < most:
                seen[value] = score(value)
        return max(seen, key=seen.__getitem__)

    if not grid:
        for factor in 4, 1 / 4:
            centre = guess
            while seen[best(centre * factor)] > seen[centre] + LEAST_GAIN:
                centre *= factor
            if centre != guess:
                break
        centre = best(best() / 2, best() * 2)
        low, middle, high = (seen.get(centre * factor) for factor in (0.5, 1, 2))
        if low and middle and high and (bend := 2 * middle - low - high) > 0:
            best(centre * 2 ** ((high - low) / (2 * bend)))
    return seen[best()], best()


def tuned(problem: Problem, system: System, family: Family) -> tuple[float, float]:
    """The best `quality` on the problem's examples, and the parameter that reaches it."""
    truth, y = validation_pairs(problem, system, family.examples)
    solve = (family.draft or family.bind)(y)

    def score(value: float) -> float:
        return quality(problem, solve(torch.full_like(truth[:, :1], value)), truth)

    return search(score, family.guess, family.grid)


def morozov(system: System, solve: Solve, guess: float) -> tuple[Tensor, Tensor]:
    """The largest parameters (observation, 1) that fit to the noise level, and where any exists."""
    place = torch.full_like(system.data[:, :1], math.log(guess))
    low, high = torch.full_like(place, -math.inf), torch.full_like(place, math.inf)
    for step in range(20):
        fits = system.misfit(solve(place.exp()))[:, None] <= 1
        low, high = place.where(fits, low), high.where(fits, place)
        found = low.isfinite() & high.isfinite()
        onward = place + (2 * fits - 1) * math.log(8) * (step < 8)
        place = ((low + high) / 2).where(found, onward)
    return low.where(found, place).exp(), found[:, 0]


def regularised(
    problem: Problem, rule: float | str, families: Callable[[System], dict[str, Family]]
) -> Estimate:
    """Solve with the parameter that `rule` gives. Validation also picks among the `families`."""
    if not isinstance(rule, str):
        require_positive(parameter=rule)
    elif rule not in ("validation", "morozov"):
        raise InputError(f"expected validation, morozov or a number, got {rule!r}")
    names = set()

    def one(system: System) -> dict[str, Tensor]:
        options = families(system)
        name, value = next(iter(options)), rule
        if rule == "validation":
            (_, value), name = max((tuned(problem, system, f), key) for key, f in options.items())
        names.add(name)
        solve = options[name].bind(system.data)
        if isinstance(value, str):
            parameter, found = morozov(system, solve, options[name].guess)
        else:
            parameter = torch.full_like(system.data[:, :1], value)
            found = torch.ones(len(parameter), dtype=torch.bool)
        x = solve(parameter)
        return {"x": x, "parameter": parameter[:, 0], "misfit": system.misfit(x), "found": found}

    parts = problem.gather(one)
    warnings = [
        f"Observation {index}: no parameter leaves a residual at the noise level; the nearest "
        f"leaves {float(parts['misfit'][index]) ** 0.5:.3g} times that."
        for index in (~parts["found"]).nonzero()[:, 0].tolist()
    ]
    chosen: dict[str, Any] = {"rule": rule if isinstance(rule, str) else "given"}
    chosen |= {"variant": ", ".join(sorted(names))} if any(names) else {}
    return Estimate(
        problem.images(parts["x"]),
        parameter=parts["parameter"],
        misfit=parts["misfit"],
        chosen=chosen,
        warnings=warnings,
    )
