"""The result of an inversion."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from torch import Tensor

from latentinv.arrays.padding import cropped, padded
from latentinv.arrays.tensors import Array, as_tensor, stream
from latentinv.diagnostics.convergence import converged
from latentinv.errors import InputError, require_positive
from latentinv.inference.fit.p_values import MISFIT_LEVEL, TESTS, adjusted_p_values
from latentinv.inference.fixed_size.dense.local_residual import Locality
from latentinv.inference.fixed_size.model import Model
from latentinv.inference.kept import KEPT, unpacked
from latentinv.inference.solver import Parts
from latentinv.inference.summary import LEVELS, central_intervals, image_moments
from latentinv.priors.families import AnyPrior
from latentinv.priors.prior import Prior
from latentinv.problem.matrices import Measurements

IMAGES = ("mean", "map", "std", "bounds", "draws")
CHAINS = ("z", "potential", "acceptance")
VALUES = ("rhat", "ess", "made", "log_evidence", "log_evidence_error", "p_value")
ACCURACY = ("mc_error", "tau")
"""The values that only a denoising prior gives, in `details`."""


@dataclass(frozen=True, repr=False)
class Posterior:
    """Posteriors for a batch of observations. Tensors are on the CPU, with the observation first.

    `mean`, `map` and `std` are images, `draws` is (observation, draw, *shape) and `bounds`
    (observation, level, 2, *shape). `z` is (observation, chain, draw, latent); `potential` and
    `acceptance` are (observation, chain, draw). The others have one value for each observation:
    the largest `rhat`, the smallest `ess`, the draws `made` by each chain, the `log_evidence` with
    its standard error, and the `p_value` of the check for a wrong prior.

    `details` has whatever else was found for each observation. Further images come from the
    `measurements` and each observation's `Locality` there or, where the residual was sampled or
    the images are large, from those `kept` there.

    A denoising prior has a score and no density. So it gives no `potential`, no `log_evidence` and
    no Metropolis test: those and `acceptance` are NaN, and `adjusted` is None. Its latent is an
    image, of which `z` follows a few pixels.

    The images of a job may differ in size. Then every image and measurement is padded with NaN, at
    the bottom and the right, to the largest size. `shapes` has the true sizes, `crop` removes the
    padding, and each observation's stored draws are in `unpadded` in place of `details`.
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
    details: Parts
    y: Tensor
    prior: AnyPrior
    measurements: Measurements | None
    adjusted: bool | None
    seed: int
    seconds: dict[str, float] = field(default_factory=dict)
    names: tuple[str, ...] = ()
    unpadded: tuple[Parts, ...] = ()

    @classmethod
    def of(cls, parts: Parts, **rest: Any) -> "Posterior":
        """From the tensors that have a row for each observation. Images take the type of `y`."""
        own: dict[str, Any] = {name: parts[name].to(rest["y"].dtype) for name in IMAGES}
        own |= {name: parts[name] for name in CHAINS + VALUES}
        return cls(**own, details={k: v for k, v in parts.items() if k not in own}, **rest)

    @property
    def labels(self) -> list[str]:
        """Each observation's name, or else its number."""
        return list(self.names) or [str(index) for index in range(len(self))]

    @property
    def parts(self) -> Parts:
        return {name: getattr(self, name) for name in IMAGES + CHAINS + VALUES} | self.details

    @property
    def shapes(self) -> Tensor:
        """Each image's (channel, height, width), as (observation, 3)."""
        each = [own["kept"].shape[2:] for own in self.unpadded]
        return torch.tensor(each or [self.mean.shape[1:]] * len(self))

    def crop(self, images: Tensor) -> list[Tensor]:
        """Each observation's part of `images` (observation, ..., *shape), without any padding."""
        shapes = self.shapes.tolist()
        return [cropped(own, shape) for own, shape in zip(images, shapes, strict=True)]

    def kept_draws(self, index: int) -> Parts:
        """The draws that are stored for one observation, as the `details` of a batch of one."""
        if self.unpadded:
            return self.unpadded[index]
        return {name: self.details[name][index, None] for name in KEPT if name in self.details}

    def __len__(self) -> int:
        return len(self.mean)

    def __repr__(self) -> str:
        size = f"{'up to ' * bool(self.unpadded)}{self.prior.shape}"
        return (
            f"Posterior({len(self)} observations of {size}, "
            f"{int(self.converged.sum())} converged, {int(self.misfit.sum())} misfitting)"
        )

    @property
    def converged(self) -> Tensor:
        """Whether each observation's chains, and all that they rest on, converged."""
        faults = self._faults().values()
        return functools.reduce(lambda fine, bad: fine & ~bad, faults, self._sampled_enough)

    @property
    def _sampled_enough(self) -> Tensor:
        return self.details.get("accurate", converged(self.rhat, self.ess))

    @property
    def mc_error(self) -> Tensor:
        """The Monte Carlo error of each mean, as an RMS in posterior standard deviations.

        Only the denoising prior measures it, and it is NaN under the others.
        """
        return self.details.get("mc_error", torch.full((len(self),), math.nan))

    def _faults(self) -> dict[str, Tensor]:
        none = torch.zeros(len(self), dtype=torch.bool)
        return {
            "fit to the value range": ~self.details.get("settled", ~none),
            "iterative algebra": ~self.details.get("solved", ~none),
            "a mode was left out": self.details.get("rivals", none),
        }

    @property
    def misfit(self) -> Tensor:
        """Which measurements the model cannot explain. Their error bars mean nothing."""
        return ~(self.p_value >= MISFIT_LEVEL)

    def concerns(self) -> list[str]:
        """For each observation, why not to trust it; empty where nothing is known against it."""
        notes, misfit, faults = [], self.misfit, self._faults()
        for index, fine in enumerate(self._sampled_enough.tolist()):
            found = []
            if misfit[index]:
                found.append(self._misfit_note(index))
            if not fine and "mc_error" in self.details:
                error = float(self.mc_error[index])
                found.append(f"NOT CONVERGED (Monte Carlo error {error:.2g} standard deviations)")
            elif not fine:
                rhat, ess = float(self.rhat[index]), float(self.ess[index])
                found.append(f"NOT CONVERGED (R-hat {rhat:.3f}, ESS {ess:.0f})")
            else:
                found += [f"NOT CONVERGED ({why})" for why, bad in faults.items() if bad[index]]
            notes.append("; ".join(found))
        return notes

    def warnings(self) -> list[str]:
        """Every reason to distrust these results, as sentences."""
        pairs = zip(self.labels, self.concerns(), strict=True)
        lines = [f"Observation {name}: {note}." for name, note in pairs if note]
        if self.misfit.any():
            lines.append(
                "A misfit is unlike what this prior, operator and noise produce, so its error "
                "bars mean nothing. Check the measurements' unit, the operator and its scale (such "
                "as a kernel's sum), the noise level and the training images. One good measurement "
                "in a hundred is marked by chance."
            )
        if self.adjusted is False:
            lines.append("The sampler is unadjusted: its draws are biased, even if they converge.")
        return lines

    def _misfit_note(self, index: int) -> str:
        failed = [
            TESTS[name].finding
            for name, values in adjusted_p_values(self.details).items()
            if values[index] < MISFIT_LEVEL
        ]
        reasons = f": {', and '.join(failed)}" if failed else ""
        return f"MISFIT (p = {float(self.p_value[index]):.1g}{reasons})"

    @torch.no_grad()
    def interval(
        self, level: float = 0.9, of: Callable[[Tensor], Array] | None = None
    ) -> tuple[Tensor, Tensor]:
        """The lower and upper bounds of the central interval, for each pixel or for `of`.

        `of` maps a tensor of images (draw, *shape) to any quantities (draw, ...).
        """
        if not 0 < level < 1:
            raise InputError(f"level must be between 0 and 1, got {level}")
        if of is None and level in LEVELS:
            bounds = self.bounds[:, LEVELS.index(level)]
            return bounds[:, 0], bounds[:, 1]
        found = {}
        for index, draws in self._images(None, "interval"):
            values = draws.to(self.mean) if of is None else as_tensor(of(draws.to(self.mean)))
            if values.shape[:1] != draws.shape[:1]:
                raise InputError(f"`of` must keep the first axis, and gave {tuple(values.shape)}")
            found[index] = central_intervals(values, [level])[0]
        bounds = padded([found[index] for index in range(len(self))])
        return bounds[:, 0], bounds[:, 1]

    @torch.no_grad()
    def sample(self, count: int, seed: int = 0) -> Tensor:
        """Images (observation, count, *shape) drawn from the posterior."""
        require_positive(count=count)
        images = self.mean.new_full((len(self), count, *self.prior.shape), math.nan)
        for index, draws in self._images(count, "sample", seed):
            cropped(images[index], draws.shape)[:] = draws
        return images

    def _images(self, count: int | None, *keys: int | str) -> Iterator[tuple[int, Tensor]]:
        """Each observation's index and `count` image draws, or as many as made its bounds."""
        if self.measurements is None:
            for index in range(len(self)):
                kept = unpacked(self.kept_draws(index), 0)
                order = torch.randperm(len(kept), generator=stream(self.seed, *keys, index))
                yield index, kept[order[torch.arange(count or len(kept)) % len(kept)]]
            return
        assert isinstance(self.prior, Prior)
        model = Model(self.prior, torch.device("cpu"))
        for index, group, row in model.each(self.measurements):
            own = (self.details[part.name][index] for part in fields(Locality))
            conditional = model.conditional(group, row, Locality(*own) if model.local else None)
            generator, z = stream(self.seed, *keys, index), self.z[index] / self.prior.latent_std
            if count is None:
                moments = image_moments(model, conditional, z, generator)
            else:
                flat = z.flatten(0, 1)
                decoded = model.field(flat[torch.randperm(len(flat), generator=generator)[:count]])
                moments = conditional.moments(decoded, math.ceil(count / len(flat)), generator)
            yield index, model.images(moments.draws[:count])
