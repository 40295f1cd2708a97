"""The result of an inversion."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from latentinv.diagnostics.convergence import converged
from latentinv.errors import InputError, require_positive
from latentinv.inference.conditional import Conditional
from latentinv.inference.fit_check import MISFIT_LEVEL
from latentinv.inference.localise import Locality
from latentinv.inference.measurement import Measurements
from latentinv.inference.model import Model
from latentinv.inference.summary import LEVELS, central_intervals, image_moments
from latentinv.priors.prior import Prior
from latentinv.tensors import Array, as_tensor, stream


@dataclass(frozen=True, repr=False)
class Posterior:
    """Posteriors for a batch of observations. Tensors are on the CPU, with the observation first.

    `mean`, `map` and `std` are images, `draws` is (observation, draw, *shape) and `bounds`
    (observation, level, 2, *shape). `z` is (observation, chain, draw, latent); `potential` and
    `acceptance` are (observation, chain, draw). The others have one value for each observation:
    the largest `rhat`, the smallest `ess`, the draws `made` by each chain, the `log_evidence` with
    its standard error, and the `p_value` of the check for a wrong prior.
    """

    mean: Tensor
    map: Tensor
    std: Tensor
    bounds: Tensor
    draws: Tensor
    z: Tensor
    potential: Tensor
    acceptance: Tensor
    rhat: Tensor
    ess: Tensor
    made: Tensor
    log_evidence: Tensor
    log_evidence_error: Tensor
    p_value: Tensor
    prior: Prior
    measurements: Measurements
    localities: list[Locality]
    adjusted: bool
    seed: int
    seconds: dict[str, float] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.mean)

    def __repr__(self) -> str:
        return (
            f"Posterior({len(self)} observations of {self.prior.shape}, "
            f"{int(self.converged.sum())} converged, {int(self.misfit.sum())} misfitting)"
        )

    @property
    def converged(self) -> Tensor:
        """Whether each observation's chains, and its fit to the value range, converged."""
        settled = [bool(locality.settled) for locality in self.localities] or [True]
        return converged(self.rhat, self.ess) & torch.tensor(settled)

    @property
    def misfit(self) -> Tensor:
        """Which measurements the model cannot explain. Their error bars mean nothing."""
        return ~(self.p_value >= MISFIT_LEVEL)

    def concerns(self) -> list[str]:
        """For each observation, why not to trust it; empty where nothing is known against it."""
        notes = []
        for index, fine in enumerate(converged(self.rhat, self.ess).tolist()):
            found = []
            if self.misfit[index]:
                found.append(f"MISFIT (p = {float(self.p_value[index]):.1g})")
            if not fine:
                rhat, ess = float(self.rhat[index]), float(self.ess[index])
                found.append(f"NOT CONVERGED (R-hat {rhat:.3f}, ESS {ess:.0f})")
            elif self.localities and not self.localities[index].settled:
                found.append("NOT CONVERGED (fit to the value range)")
            notes.append("; ".join(found))
        return notes

    def warnings(self) -> list[str]:
        """Every reason to distrust these results, as sentences."""
        lines = [f"Observation {i}: {note}." for i, note in enumerate(self.concerns()) if note]
        if self.misfit.any():
            lines.append(
                "A misfit is unlike what this prior, operator and noise produce, so its error "
                "bars mean nothing. One good measurement in a hundred is marked by chance."
            )
        if not self.adjusted:
            lines.append("The sampler is unadjusted: its draws are biased, even if they converge.")
        return lines

    @torch.no_grad()
    def interval(
        self, level: float = 0.9, of: Callable[[Tensor], Array] | None = None
    ) -> tuple[Tensor, Tensor]:
        """The lower and upper bounds of the central interval, for each pixel or for `of`.

        `of` maps images (draw, *shape) to any quantities (draw, ...).
        """
        if not 0 < level < 1:
            raise InputError(f"level must be between 0 and 1, got {level}")
        if of is None and level in LEVELS:
            bounds = self.bounds[:, LEVELS.index(level)]
            return bounds[:, 0], bounds[:, 1]
        found = {}
        for index, model, conditional, z in self._conditionals():
            generator = stream(self.seed, "interval", index)
            draws = model.images(image_moments(model, conditional, z, generator).draws)
            values = draws.to(self.mean) if of is None else as_tensor(of(draws.to(self.mean)))
            if values.shape[:1] != draws.shape[:1]:
                raise InputError(f"`of` must keep the first axis, and gave {tuple(values.shape)}")
            found[index] = central_intervals(values, [level])[0]
        bounds = torch.stack([found[index] for index in range(len(self))])
        return bounds[:, 0], bounds[:, 1]

    @torch.no_grad()
    def sample(self, count: int, seed: int = 0) -> Tensor:
        """Images (observation, count, *shape) drawn from the posterior."""
        require_positive(count=count)
        images = self.mean.new_empty(len(self), count, *self.prior.shape)
        for index, model, conditional, z in self._conditionals():
            generator, flat = stream(self.seed, "sample", seed, index), z.flatten(0, 1)
            chosen = flat[torch.randperm(len(flat), generator=generator)[:count]]
            moments = conditional.moments(
                model.field(chosen), math.ceil(count / len(flat)), generator
            )
            images[index] = model.images(moments.draws[:count])
        return images

    def _conditionals(self) -> Iterator[tuple[int, Model, Conditional, Tensor]]:
        """Rebuild each observation's p(x | z, y) in turn, with its standard latents."""
        model = Model(self.prior, self.measurements, torch.device("cpu"))
        for group in model.groups():
            for row, index in enumerate(group.index.tolist()):
                locality = self.localities[index] if self.localities else None
                z = self.z[index] / self.prior.latent_std
                yield index, model, model.conditional(group, row, locality), z
