"""What the solvers share whose prior has a standard normal latent of a fixed size."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal, stream
from latentinv.inference.fit.amplitude import check_amplitudes
from latentinv.inference.fixed_size.model import Model
from latentinv.inference.solver import Parts, Setting, Solver
from latentinv.noise import Noise
from latentinv.operators import ForwardMap
from latentinv.priors.density import DensityPrior
from latentinv.samplers import Draws, Sampler, Target
from latentinv.samplers.base import FEWEST_DRAWS
from latentinv.system.checkpointing import Checkpointer

PROBED_LATENTS = 4


class LatentSolver(Solver[Setting]):
    def __init__(self, model: Model, sampler: Sampler[Any], seed: int) -> None:
        super().__init__(model.device, sampler, seed)
        self.model = model

    def identity(self) -> tuple[Any, Tensor]:
        """Decoded images show state of the decoder that Python cannot see."""
        model, prior = self.model, self.model.prior
        z = normal(torch.empty(0), stream(0, "probe"), PROBED_LATENTS, prior.latent_dim)
        x = model.images(model.decode(z.to(model.device))).cpu()
        return (prior, prior.unit_examples(), x), x[:1]

    def screen(self, y: Tensor, operator: ForwardMap, noise: Noise) -> tuple[Parts, Tensor]:
        # A density is made by hand, and is often far wider than the values that it is meant for.
        if isinstance(self.model.prior, DensityPrior):
            return super().screen(y, operator, noise)
        with self.timed("fit_check"):
            found = check_amplitudes(y, operator, noise, self.model, self.seed)
        return {"p_faint": found.p_faint, "p_bright": found.p_bright}, found.gross

    def sample(
        self,
        target: Target,
        generator: torch.Generator,
        start: Tensor | None = None,
        sampler: Sampler[Any] | None = None,
    ) -> Draws:
        self._runs, sampler = self._runs + 1, sampler or self.sampler
        chosen = replace(sampler, max_draws=FEWEST_DRAWS, anneal=False) if self._brief else sampler
        with self.timed("sampling"):
            checkpointer = Checkpointer(self._home and self._home / f"{self._runs}.pt")
            draws = chosen.run(target, generator, start, checkpointer)
        self.seconds["sampling"] += checkpointer.earlier
        return draws.repeated(sampler.kept) if self._brief else draws

    def chains(self, draws: Draws, pilot: Draws) -> Parts:
        """The latent draws. A local residual rests on the `pilot`, so both have to converge."""
        prior = self.model.prior
        return vars(draws) | {
            "z": draws.z[..., : prior.latent_dim] * prior.latent_std,
            "potential": draws.potential.float(),
            "acceptance": draws.acceptance.float(),
            "rhat": draws.rhat.maximum(pilot.rhat),
            "ess": draws.ess.minimum(pilot.ess),
        }
