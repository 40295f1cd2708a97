"""Scoring a posterior against the truth."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from latentinv.diagnostics import calibration
from latentinv.diagnostics.images import psnr, ssim
from latentinv.errors import InputError
from latentinv.inference import widening
from latentinv.inference.checks import prior_for
from latentinv.inference.invert import invert
from latentinv.inference.posterior import Posterior
from latentinv.inference.summary import LEVELS
from latentinv.noise import Noise
from latentinv.operators import ForwardMap
from latentinv.outliers import without_outliers
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.priors.families import AnyPrior
from latentinv.tensors import Array, finite_tensor, stream


@dataclass(frozen=True, repr=False)
class Score:
    """`overall` holds plain numbers and lists; `each` has a tensor (observation,) for a metric."""

    overall: dict[str, Any]
    each: dict[str, Tensor]

    def __repr__(self) -> str:
        numbers = (f"{k}={v:.4g}" for k, v in self.overall.items() if isinstance(v, float))
        return f"Score({', '.join(numbers)})"


def score(posterior: Posterior, truth: Array) -> Score:
    """Image quality and calibration, given the true images (observation, *shape)."""
    truth, mean = finite_tensor(truth, "truth").cpu(), posterior.mean
    truth = truth[None] if truth.shape == posterior.prior.shape else truth
    if truth.shape != mean.shape:
        raise InputError(f"truth must be {tuple(mean.shape)}, got {tuple(truth.shape)}")
    return _score_together([posterior], truth)


def _score_together(posteriors: list[Posterior], truth: Tensor) -> Score:
    """One score for the posteriors of consecutive observations."""
    value_range = posteriors[0].prior.scored_range
    mean, mode, std = (
        torch.cat([getattr(own, name) for own in posteriors]) for name in ("mean", "map", "std")
    )
    bounds = {}
    for level in LEVELS:
        lower, upper = zip(*(own.interval(level) for own in posteriors), strict=True)
        bounds[level] = torch.cat(lower), torch.cat(upper)
    found = score_images(mean, truth, value_range, bounds)
    found.each["psnr_map"] = psnr(mode, truth, calibration.span(truth, value_range))
    found.overall["psnr_map"] = float(found.each["psnr_map"].mean())
    counted = calibration.uncertain_pixels(mean, value_range)
    spread, error = calibration.error_by_spread((mean - truth)[counted], std[counted])
    found.overall["calibration"] |= {"predicted_std": spread, "rms_error": error}
    return found


def score_images(
    mean: Tensor,
    truth: Tensor,
    value_range: calibration.ValueRange,
    bounds: dict[float, tuple[Tensor, Tensor]],
) -> Score:
    """The score of any estimate. `bounds` has its intervals by level: none, or those of 0.9 too."""
    span, counted = (
        calibration.span(truth, value_range),
        calibration.uncertain_pixels(mean, value_range),
    )
    misses = {level: calibration.miss(truth, *pair) for level, pair in bounds.items()}
    covered = {level: (gap == 0) & counted for level, gap in misses.items()}
    # Every window around a stuck pixel would look similar. The error at that pixel still counts.
    excess = truth - without_outliers(truth)
    each = {"psnr": psnr(mean, truth, span), "ssim": ssim(mean - excess, truth - excess, span)}
    if bounds:
        each["coverage"] = covered[0.9].flatten(1).sum(1) / counted.flatten(1).sum(1)
        each["interval_score"] = calibration.interval_score(truth, *bounds[0.9])
        each["gross_misses"] = (misses[0.9] > span / 10).flatten(1).double().mean(1)
    overall: dict[str, Any] = {name: float(values.mean()) for name, values in each.items()}
    overall["psnr_median"] = float(each["psnr"].quantile(0.5))
    if bounds:
        curve = {level: float(hits.sum() / counted.sum()) for level, hits in covered.items()}
        overall["coverage"] = curve[0.9]
        overall["calibration"] = {"levels": list(curve), "coverage": list(curve.values())}
        each["uncertain_pixels"] = counted.flatten(1).sum(1)
    return Score(overall, each)


@torch.no_grad()
def simulate(x: Array, operator: ForwardMap, noise: Noise, seed: int = 0) -> Tensor:
    """Noisy measurements of images (observation, *shape). More images leave the first's alone."""
    x = finite_tensor(x, "x").cpu()
    y = noise.sample(operator(x.view(-1, *x.shape[-3:])), stream(seed, "noise"))
    return y.masked_fill(operator.padded_entries(len(y)), torch.nan)


def calibrate(
    operator: ForwardMap,
    noise: Noise,
    prior: AnyPrior,
    count: int = 50,
    seed: int = 0,
    **options: Any,
) -> Score:
    """The score of the prior's own held-out examples, measured with this operator and noise.

    It tells what the error bars are worth where no truth is known. `options` go to `invert`.
    No example is scored with a residual whose width it helped to set.
    """
    prior = prior_for(operator, prior)
    truth = held_out(prior, count)
    if operator.mask_count:
        operator = operator.of(torch.arange(count) % operator.mask_count)
    y, posteriors = simulate(truth, operator, noise, seed), []
    resume = Path(folder) if (folder := options.pop("resume", None)) else None
    for index, own in _folds(prior, count, options, resume):
        first = int(index[0])
        given = y[index], operator.of(index), noise.of(y, index), own
        kept = resume and resume / f"from-{first}"
        posteriors.append(invert(*given, seed=seed, first=first, resume=kept, **options))
    return _score_together(posteriors, truth)


def _folds(
    prior: AnyPrior, count: int, options: dict[str, Any], resume: Path | None
) -> list[tuple[Tensor, AnyPrior]]:
    """Indices among the last `count` examples, each with a prior that those have not tuned.

    The first examples set the width of the local residual. Where there are so few that the two
    sets overlap, this is two-fold cross-validation: each half gets the width that the others give.
    """
    index, start = torch.arange(count), len(prior.examples) - count
    if isinstance(prior, DenoisingPrior):
        return [(index, prior)]
    tuning = prior.widening_examples
    tuning = widening.affordable_images(prior) if tuning is None else tuning
    if prior.local is None or tuning <= start or prior.local.widening == 1:
        return [(index, prior)]
    counts = widening.coverage_counts(
        prior,
        tuning,
        options.get("accelerator", "auto"),
        options.get("progress", False),
        resume and resume / "widening",
    )
    folds: list[tuple[Tensor, AnyPrior]] = []
    for half in index.tensor_split(min(count, 2)):
        others = ~torch.isin(torch.arange(tuning), start + half)
        folds.append((half, widening.widened(prior, widening.widening_for(counts[others]))))
    return folds


def held_out(prior: AnyPrior, count: int) -> Tensor:
    """The last `count` of the prior's examples."""
    examples = prior.examples
    if not 0 < count <= len(examples):
        hint = (
            "" if len(examples) else "; they are in prior.examples.pt, in the cache that trained it"
        )
        raise InputError(
            f"asked for {count} held-out examples, and the prior has {len(examples)}{hint}"
        )
    return examples[-count:]
