"""The chains of one observation: cooling them from noise, and then drawing."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Protocol

import torch
from torch import Tensor

from latentinv.arrays.tensors import Shape, normal
from latentinv.diagnostics.convergence import GROUPS
from latentinv.inference.denoising.langevin import Estimate, LatentLangevin, State
from latentinv.inference.denoising.noise_level import UNSEEN
from latentinv.inference.denoising.tally import ImageDraws, Tally
from latentinv.priors.denoising.bands import BandResidual, pink
from latentinv.priors.denoising.network import LEAST_NOISE, MOST_NOISE, Decoded
from latentinv.system.progress import report

# τ falls by this factor at each step of cooling.
COOLING = 0.82
# Cooling starts where τ is this many times the largest value that the measurement leaves unseen of
# a random scene, and the final τ. From higher up it would only find again what was measured.
HIDING = 2.0
# The chains then settle for some steps: the most after cooling from the largest τ.
FEWEST_SETTLING_STEPS, MOST_SETTLING_STEPS = 3, 6
# As τ falls, z - E[x | z, y] shrinks by this power of the same factor. At 1 that is a DDIM step
# (arXiv 2010.02502), which leaves the chains too smooth; at 0 they take old noise for texture.
SHRINKING = 0.86
# A round of so many draws repays its cooling, and is too short to drift far.
ROUND_DRAWS = 32
# The verdict is also asked for half-way. Fewer draws would leave the variance too uncertain.
VERDICT_DRAWS = 16
# The mean of so many steps is enough to linearise around.
QUICK_STEPS = 4
# Even the largest τ does not hide an image's coarsest features, so chains start with some of their
# own. Otherwise they would all agree on a flat grey wherever a large region is unmeasured.
CONTRAST = 0.2
# The point estimate descends at a lower τ. At the full one, the decoder would take a latent without
# noise for a smooth image.
DESCENT_STEPS, DESCENT_SHARE = 4, 0.7


class Decoder(Protocol):
    mixing: Tensor

    def __call__(self, z: Tensor, tau: float, view: int) -> Decoded: ...


class Annealer:
    """Runs the `dynamics` for images of this `shape`, from noise around the grey `level`.

    `score` maps images x to A'(y - A x).
    """

    def __init__(
        self,
        decode: Decoder,
        dynamics: LatentLangevin,
        score: Callable[[Tensor], Tensor],
        shape: Shape,
        level: float,
        generator: torch.Generator,
    ) -> None:
        self.decode, self.dynamics, self.generator = decode, dynamics, generator
        self.score, self.shape, self.level, self._views = score, shape, level, itertools.count()

    def rounds(self, tally: Tally, draws: ImageDraws, most_draws: int) -> Iterator[None]:
        """Add the draws of one fresh chain for each group, and pause for a verdict, in turn.

        A network's score is not quite a gradient, and a long chain can follow its errors into
        stripes that the measurement does not see, and never leave them. So each round starts anew.
        """
        while tally.made < most_draws:
            for state, found in self._draws(GROUPS, min(ROUND_DRAWS, most_draws - tally.made)):
                tally.add(state.z, found)
                draws.add(found)
                report(f"draw {tally.made}")
                if not tally.made % VERDICT_DRAWS or tally.made == most_draws:
                    yield

    def quick_mean(self) -> Tensor:
        """A rough posterior mean (*shape), from one short chain."""
        return torch.cat([found.image for _, found in self._draws(1, QUICK_STEPS)]).mean(0)

    def mode(self, start: Tensor) -> Tensor:
        """The conditional mean (*shape) after a descent in z from the latent of `start`."""
        z = self._latent(start.view(1, *self.shape))
        tau = max(DESCENT_SHARE * self.dynamics.tau, LEAST_NOISE)
        state = State(z, 0 * z, 0 * z)
        for _ in range(DESCENT_STEPS):
            state = self.dynamics.step(state, found := self._estimate(state, tau), tau, None)
        return found.image[0]

    def _latent(self, x: Tensor) -> Tensor:
        return self.dynamics.latent(x, self.score(x))

    def _estimate(self, state: State, tau: float) -> Estimate:
        decoded = self.decode(state.z, tau, next(self._views))
        residual, score = BandResidual(decoded.bands, self.decode.mixing), self.score(decoded.mean)
        return self.dynamics.estimate(state.z, decoded.mean, residual, score, tau)

    def _draws(self, chains: int, count: int) -> Iterator[tuple[State, Estimate]]:
        state, tau = self._cooled(chains), self.dynamics.tau
        for _ in range(count):
            yield state, (found := self._estimate(state, tau))
            state = self.dynamics.step(state, found, tau, self.generator)

    def _start(self, chains: int) -> tuple[State, float]:
        """Random scenes that agree with the measurement, under noise of the level returned."""
        dynamics, like = self.dynamics, self.decode.mixing
        scene, z, noise = (normal(like, self.generator, chains, *self.shape) for _ in range(3))
        scene = CONTRAST * pink(scene)
        unseen = dynamics.spectrum.apply([(1 / (1 + UNSEEN**2 * dynamics.t), scene)])
        first = min(HIDING * max(float(unseen.abs().max()), dynamics.tau), MOST_NOISE)
        start = self._latent(self.level + scene) + first * z
        return State(start, torch.zeros_like(z), noise), first

    def _cooled(self, chains: int) -> State:
        (state, first), final = self._start(chains), self.dynamics.tau
        steps = math.ceil(math.log(final / first, COOLING))
        factor = (final / first) ** (1 / max(steps, 1))
        settling = max(round(MOST_SETTLING_STEPS * first / MOST_NOISE), FEWEST_SETTLING_STEPS)
        for number in range(steps + settling):
            report(f"warm-up {number + 1}/{steps + settling}")
            tau = final / factor ** max(steps - number, 0)
            found = self._estimate(state, tau)
            state = self.dynamics.step(state, found, tau, self.generator)
            if number < steps:
                state = state._replace(z=found.image.lerp(state.z, factor**SHRINKING))
        return state
