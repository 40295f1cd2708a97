"""The result of an inversion."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from latentinv.arrays.padding import cropped, padded
from latentinv.arrays.tensors import Array, as_tensor, stream
from latentinv.diagnostics.accuracy import Failure
from latentinv.errors import InputError, require_positive
from latentinv.inference.concerns import MISFIT, misfit_note, shortfalls
from latentinv.inference.fit.p_values import MISFIT_LEVEL
from latentinv.inference.fixed_size.dense.new_draws import conditionals
from latentinv.inference.fixed_size.model import Model
from latentinv.inference.parameters.widening import shifted, undetermined
from latentinv.inference.plan import Plan
from latentinv.inference.results import KeptDraws, Results
from latentinv.inference.summary import LEVELS, central_intervals
from latentinv.operators import ForwardMap
from latentinv.operators.uncertain import Estimated
from latentinv.priors.families import AnyPrior
from latentinv.priors.prior import Prior
from latentinv.problem.matrices import Measurements

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# So many new images give an interval that is not stored, if no plan says otherwise.
INTERVAL_DRAWS = 1024


@dataclass(frozen=True, repr=False)
class Posterior:
    """Posteriors for a batch of observations. Tensors are on the CPU, with the observation first.

    `results` holds all that was found, and the properties here lead to the usual parts of it.
    Further images come from the `measurements` or, where those are None, from the kept draws. The
    `plan` is None for a run of a release before 0.5, and for images of different sizes.

    A denoising prior has a score and no density. So it gives no `potential`, no `log_evidence` and
    no Metropolis test: those and `acceptance` are NaN, and `adjusted` is None. Its latent is an
    image, of which `z` follows a few pixels.

    The images of a job may differ in size. Then every image and measurement is padded with NaN, at
    the bottom and the right, to the largest size. `shapes` has the true sizes, `crop` removes the
    padding, and each observation's kept draws are in `unpadded`.
    """

    results: Results
    y: Tensor
    prior: AnyPrior
    plan: Plan | None
    measurements: Measurements | None
    adjusted: bool | None
    seed: int
    seconds: dict[str, float] = field(default_factory=dict)
    names: tuple[str, ...] = ()
    unpadded: tuple[KeptDraws, ...] = ()
    parameters: dict[str, Estimated] = field(default_factory=dict)
    """The estimates of an `Uncertain` operator's parameters."""
    operator: ForwardMap | None = None
    """The one that `invert` was given, by which `plot` lays out `y`. It is never stored."""

    def __getstate__(self) -> dict[str, Any]:
        """A user's operator need not be one that can be pickled."""
        return vars(self) | {"operator": None}

    @property
    def mean(self) -> Tensor:
        """The posterior mean, (observation, *shape)."""
        return self.results.images.mean

    @property
    def map(self) -> Tensor:
        """The conditional mean at the latent's best mode, (observation, *shape)."""
        return self.results.images.map

    @property
    def std(self) -> Tensor:
        """Each pixel's standard deviation, (observation, *shape)."""
        return self.results.images.std

    @property
    def bounds(self) -> Tensor:
        """The stored central intervals, (observation, level, 2, *shape)."""
        return self.results.images.bounds

    @property
    def draws(self) -> Tensor:
        """A few images from the posterior, (observation, draw, *shape)."""
        return self.results.images.draws

    @property
    def z(self) -> Tensor:
        """The latent's kept draws, (observation, chain, draw, latent)."""
        return self.results.chains.z

    @property
    def potential(self) -> Tensor:
        """Minus the log posterior of those, (observation, chain, draw)."""
        return self.results.chains.potential

    @property
    def acceptance(self) -> Tensor:
        """Their chances in the Metropolis test, (observation, chain, draw)."""
        return self.results.chains.acceptance

    @property
    def rhat(self) -> Tensor:
        """The latents' largest R-hat, (observation,)."""
        return self.results.chains.rhat

    @property
    def ess(self) -> Tensor:
        """The latents' smallest effective sample size, (observation,)."""
        return self.results.chains.ess

    @property
    def made(self) -> Tensor:
        """How many draws each chain made, (observation,)."""
        return self.results.chains.made

    @property
    def mc_error(self) -> Tensor:
        """The mean's RMS Monte Carlo error in posterior standard deviations, (observation,)."""
        return self.results.verdict.mc_error

    @property
    def log_evidence(self) -> Tensor:
        """log p(y), (observation,)."""
        return self.results.evidence.log_evidence

    @property
    def log_evidence_error(self) -> Tensor:
        """Its standard error, (observation,)."""
        return self.results.evidence.log_evidence_error

    @property
    def p_value(self) -> Tensor:
        """That of the check for a wrong prior, (observation,)."""
        return self.results.fit.p_value

    @property
    def details(self) -> dict[str, Tensor]:
        """The tensors of `results` that have no property here, by name."""
        return {k: v for k, v in self.results.tensors().items() if not hasattr(Posterior, k)}

    @property
    def labels(self) -> list[str]:
        """Each observation's name, or else its number."""
        return list(self.names) or [str(index) for index in range(len(self))]

    @property
    def shapes(self) -> Tensor:
        """Each image's (channel, height, width), or each volume's shape, as (observation, axis)."""
        each = [own.kept.shape[2:] for own in self.unpadded]
        return torch.tensor(each or [self.mean.shape[1:]] * len(self))

    def crop(self, images: Tensor) -> list[Tensor]:
        """Each observation's part of `images` (observation, ..., *shape), without any padding."""
        shapes = self.shapes.tolist()
        return [cropped(own, shape) for own, shape in zip(images, shapes, strict=True)]

    def kept_draws(self, index: int) -> KeptDraws:
        """The draws that are stored for one observation, as a batch of one."""
        if self.results.kept_draws is None:
            return self.unpadded[index]
        return self.results.kept_draws.subset(torch.tensor([index]))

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
        """Whether each observation's images are accurate enough, as is all that they rest on."""
        verdict = self.results.verdict
        faults = verdict.faults().values()
        return functools.reduce(
            lambda fine, bad: fine & ~bad, faults, verdict.failure == Failure.NONE
        )

    @property
    def misfit(self) -> Tensor:
        """Which measurements the model cannot explain. Their error bars mean nothing."""
        return ~(self.p_value >= MISFIT_LEVEL)

    def concerns(self) -> list[str]:
        """For each observation, why not to trust it; empty where nothing is known against it."""
        notes, misfit = [], self.misfit
        for index, reasons in enumerate(shortfalls(self.results)):
            found = [misfit_note(self.results.fit, index)] if misfit[index] else []
            notes.append("; ".join(found + [f"NOT CONVERGED ({reason})" for reason in reasons]))
        return notes

    def warnings(self) -> list[str]:
        """Every reason to distrust these results, and then what to do, as sentences."""
        pairs = zip(self.labels, self.concerns(), strict=True)
        lines = [f"Observation {name}: {note}." for name, note in pairs if note]
        # More draws would not mend a misfit, whose chains may have been cut short on purpose.
        each = zip(shortfalls(self.results), self.misfit.tolist(), strict=True)
        remedies = (text for own, misfit in each for text in ([MISFIT] if misfit else own.values()))
        lines += dict.fromkeys(remedies)
        if self.adjusted is False:
            lines.append("The sampler is unadjusted: its draws are biased, even if they converge.")
        return lines + undetermined(self.parameters)

    def plot(
        self,
        truth: Array | Sequence[Array] | None = None,
        index: int | Sequence[int] | None = None,
    ) -> "Figure":
        """The measurement, the estimates and their standard deviation, as a Matplotlib figure.

        There is a row for each observation in `index`, by default the first eight. `truth` has the
        true images of all observations, as for `score`, and adds them and the error. A notebook
        shows the figure. In a script, call its `savefig`.
        """
        # Figures belong to a higher layer, and Matplotlib is slow to import.
        from latentinv.reporting.posterior_figures import posterior_figure

        return posterior_figure(self, truth, index)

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
        for index, draws in self._given_operator(count, *keys):
            if (shifts := self.results.operator_shifts) is not None:
                along, errors = cropped(shifts[index], draws.shape[1:]), stream(self.seed, *keys)
                draws = shifted(draws, along, self.prior, errors)
            yield index, draws

    def _given_operator(self, count: int | None, *keys: int | str) -> Iterator[tuple[int, Tensor]]:
        """The same, without the uncertainty of an estimated operator."""
        if self.measurements is None:
            for index in range(len(self)):
                kept = self.kept_draws(index).unpacked()[0]
                order = torch.randperm(len(kept), generator=stream(self.seed, *keys, index))
                yield index, kept[order[torch.arange(count or len(kept)) % len(kept)]]
            return
        assert isinstance(self.prior, Prior)
        model = Model(self.prior, torch.device("cpu"))
        count = count or (self.plan.image_draws if self.plan else INTERVAL_DRAWS)
        for index, conditional in conditionals(model, self.measurements, self.results.locality):
            generator, z = stream(self.seed, *keys, index), self.z[index].flatten(0, 1)
            z = z[torch.randperm(len(z), generator=generator)[:count]] / self.prior.latent_std
            draws = conditional.draws(z, math.ceil(count / len(z)), generator)
            yield index, model.images(draws[torch.arange(count) % len(draws)])
