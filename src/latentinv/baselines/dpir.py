"""DPIR: half-quadratic splitting around a denoiser (Zhang et al., arXiv 2008.13751)."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from latentinv.baselines.choice import quality, search, validation_pairs
from latentinv.baselines.problem import Estimate, Problem
from latentinv.baselines.system import System
from latentinv.errors import InputError, require_positive
from latentinv.priors.denoising.decoder import VIEWS, TiledDecoder
from latentinv.priors.denoising.network import LEAST_NOISE
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.system.devices import inference_device

# On validation photographs, another first level or a smooth first image gained nothing. The best
# weights were near a third of the paper's 0.23.
FIRST_LEVEL, USUAL_WEIGHT = 0.3, 0.07
# Tuning takes so many examples, of about so many values in all.
TUNING_IMAGES, TUNING_VALUES = 32, 2**16


class Effort(NamedTuple):
    """The level halves every so many `steps`, or `draft_steps` while `trials` weights are tried."""

    steps: int
    draft_steps: int
    trials: int


# Twelve steps in place of four gained 0.2 dB in inpainting, and hardly moved the best settings.
THOROUGH = Effort(steps=12, draft_steps=4, trials=8)
# Each trial on a larger image takes half a minute or more.
BRIEF, LARGE_VALUES = Effort(steps=4, draft_steps=2, trials=3), 2**17


class Tuning(NamedTuple):
    """The `weight` of the denoised image in the fit, and the noise level at which to end."""

    weight: float
    last_level: float


def dpir(
    problem: Problem,
    prior: DenoisingPrior,
    weight: float | str = "validation",
    accelerator: str = "auto",
) -> Estimate:
    """Alternate between a fit to the data and the `prior`'s denoiser, at falling noise levels s.

    The fit minimises |A x - y|² + `weight` |x - denoised|² / s², with the misfit in units of the
    noise. With a number as the `weight`, s ends at the measurement's noise level, as in the paper.
    `validation` chooses both on the problem's examples.
    """
    if not isinstance(prior, DenoisingPrior):
        raise InputError(
            'dpir needs a denoiser: train one with li.train(images, model="denoising")'
        )
    if not isinstance(weight, str):
        require_positive(weight=weight)
    elif weight != "validation":
        raise InputError("dpir's weight must be validation or a number")
    problem = problem.stabilised.for_many_steps
    splitting = _Splitting(problem, prior.at(problem.shape), inference_device(accelerator))
    tunings: dict[float, Tuning] = {}

    def one(system: System) -> dict[str, Tensor]:
        if isinstance(weight, str):
            # Observations whose noise levels lie within a fifth of each other share one tuning.
            level = round(2 * math.log2(max(system.precision, 1e-300)))
            tunings[level] = tuning = tunings.get(level) or splitting.tuned(system)
        else:
            tuning = Tuning(weight, (system.stiffness * prior.units.scale**2 + 1e-30) ** -0.5)
        x = splitting.solved(system, tuning)
        chosen = torch.tensor(tuning, dtype=torch.float64).expand(len(x), 2)
        return {"x": x, "chosen": chosen, "misfit": system.misfit(x)}

    x, chosen, misfit = problem.gather(one).values()
    last = float(chosen[:, 1].median().clamp(LEAST_NOISE, FIRST_LEVEL)) * prior.units.scale
    rule = {
        "rule": weight if isinstance(weight, str) else "given",
        "variant": f"ends at {last:.3g}",
    }
    return Estimate(problem.images(x), parameter=chosen[:, 0], misfit=misfit, chosen=rule)


class _Splitting:
    """The iteration, on flat images in the user's unit. Noise levels are in the denoiser's."""

    def __init__(self, problem: Problem, prior: DenoisingPrior, device: torch.device) -> None:
        self.problem, self.prior, self.device = problem, prior, device
        self.decode, self.values = TiledDecoder(prior, device), math.prod(problem.shape)
        self.effort = BRIEF if self.values > LARGE_VALUES else THOROUGH

    def _denoised(self, z: Tensor, level: float, view: int) -> Tensor:
        units = self.prior.units
        images = units.inverse(z).view(-1, *self.problem.shape).to(self.device, torch.float32)
        return units(self.decode(images, level, view).mean.to(z)).flatten(1)

    def _iterates(
        self, system: System, y: Tensor, weight: float, levels: list[float]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """At each of the `levels`, the fit to the data and that denoised."""
        units = self.prior.units
        x = units(y.new_full((len(y), self.values), self.prior.grey_level))
        for view, level in enumerate(levels):
            z = system.nearest(x, y, weight / (level * units.scale) ** 2)
            x = self._denoised(z, level, view)
            yield z, x

    def solved(self, system: System, tuning: Tuning) -> Tensor:
        """The last denoising is averaged over the image's mirrored and turned views."""
        levels = _levels(tuning.last_level, self.effort.steps)
        for step in self._iterates(system, system.data, tuning.weight, levels):
            z, _ = step
        first, *others = (self._denoised(z, levels[-1], view) for view in range(VIEWS))
        return sum(others, first) / VIEWS

    def tuned(self, system: System) -> Tuning:
        """One descent tries every last level, so only the weight needs a search."""
        count = min(max(TUNING_VALUES // self.values, 1), TUNING_IMAGES)
        truth, y = validation_pairs(self.problem, system, count)
        ends: dict[float, float] = {}

        def score(weight: float, steps: int = self.effort.draft_steps) -> float:
            levels, best = _levels(LEAST_NOISE, steps), -math.inf
            for level, (_, x) in zip(
                levels, self._iterates(system, y, weight, levels), strict=True
            ):
                if (found := quality(self.problem, x, truth)) >= best:
                    best, ends[weight] = found, level
                elif level < ends[weight] / 2:
                    break
            return best

        best, weight = search(score, USUAL_WEIGHT, most=self.effort.trials)
        # Just below the best weight the noise takes over, and more steps can move that edge.
        if self.effort is THOROUGH and score(weight, THOROUGH.steps) < best - 0.1:
            weight = max(weight, 2 * weight, key=lambda own: score(own, THOROUGH.steps))
        return Tuning(weight, ends[weight])


def _levels(last: float, steps: int) -> list[float]:
    """Noise levels down to the `last`, which halve every so many `steps`."""
    octaves = math.log2(FIRST_LEVEL / min(max(last, LEAST_NOISE), FIRST_LEVEL))
    return (FIRST_LEVEL * 2 ** -torch.linspace(0, octaves, round(steps * octaves) + 1)).tolist()
