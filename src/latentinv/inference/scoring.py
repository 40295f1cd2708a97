"""Scoring a posterior against the truth."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from latentinv.arrays.outliers import without_outliers
from latentinv.arrays.padding import by_shape, cropped, merged
from latentinv.arrays.tensors import Array, finite_tensor, is_volume, stream
from latentinv.diagnostics import calibration
from latentinv.diagnostics.images import psnr, ssim
from latentinv.errors import InputError
from latentinv.inference.fixed_size import widening
from latentinv.inference.invert import invert
from latentinv.inference.posterior import Posterior
from latentinv.inference.summary import LEVELS
from latentinv.inference.truth import true_images
from latentinv.noise import Noise
from latentinv.operators import ForwardMap
from latentinv.priors.denoising.prior import DenoisingPrior
from latentinv.priors.families import AnyPrior
from latentinv.problem.checks import prior_for
from latentinv.system.progress import stage


@dataclass(frozen=True, repr=False)
class Score:
    """`overall` holds plain numbers and lists; `each` has a tensor (observation,) for a metric."""

    overall: dict[str, Any]
    each: dict[str, Tensor]

    def __repr__(self) -> str:
        numbers = (f"{k}={v:.4g}" for k, v in self.overall.items() if isinstance(v, float))
        return f"Score({', '.join(numbers)})"


def score(posterior: Posterior, truth: Array | Sequence[Array]) -> Score:
    """Image quality and calibration, given the true images (observation, *shape).

    As for the measurements in `invert`, one image needs no batch axis and one channel no axis of
    its own. Where the images differ in size, the true ones are a list, or padded as those are.
    """
    return _score_together([posterior], true_images(truth, posterior.shapes))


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
    shapes = torch.cat([own.shapes for own in posteriors])
    found = score_images(mean, truth, value_range, bounds, shapes)
    of_mode = _each_size(
        partial(_psnr, span=_span(truth, value_range, shapes)), shapes, mode, truth
    )
    found.each["psnr_map"] = of_mode["psnr"]
    found.overall["psnr_map"] = float(found.each["psnr_map"].mean())
    counted = calibration.uncertain_pixels(mean, value_range) & ~truth.isnan()
    spread, error = calibration.error_by_spread((mean - truth)[counted], std[counted])
    found.overall["calibration"] |= {"predicted_std": spread, "rms_error": error}
    return found


def score_images(
    mean: Tensor,
    truth: Tensor,
    value_range: calibration.ValueRange,
    bounds: dict[float, tuple[Tensor, Tensor]],
    shapes: Tensor | None = None,
) -> Score:
    """The score of any estimate. `bounds` has its intervals by level: none, or those of 0.9 too.

    `shapes` (observation, 3) are those of the images, if these are padded.
    """
    shapes = torch.tensor([truth.shape[1:]] * len(truth)) if shapes is None else shapes
    span = _span(truth, value_range, shapes)

    def figures(mean: Tensor, truth: Tensor, *ends: Tensor) -> dict[str, Tensor]:
        # Every window around a stuck pixel would look similar. The error there still counts.
        excess = truth - without_outliers(truth)
        found = _psnr(mean, truth, span) | {"ssim": ssim(mean - excess, truth - excess, span)}
        if not ends:
            return found
        pairs = dict(zip(bounds, zip(ends[::2], ends[1::2], strict=True), strict=True))
        counted = calibration.uncertain_pixels(mean, value_range)
        misses = {level: calibration.miss(truth, *pair) for level, pair in pairs.items()}
        hits = {level: ((gap == 0) & counted).flatten(1).sum(1) for level, gap in misses.items()}
        return found | {
            "coverage": hits[0.9] / counted.flatten(1).sum(1),
            "interval_score": calibration.interval_score(truth, *pairs[0.9]),
            "gross_misses": (misses[0.9] > span / 10).flatten(1).double().mean(1),
            "uncertain_pixels": counted.flatten(1).sum(1),
            "hits": torch.stack(list(hits.values()), 1),
        }

    each = _each_size(figures, shapes, mean, truth, *(e for pair in bounds.values() for e in pair))
    overall: dict[str, Any] = {
        name: float(values.mean()) for name, values in each.items() if values.is_floating_point()
    }
    overall["psnr_median"] = float(each["psnr"].quantile(0.5))
    if bounds:
        curve = (each.pop("hits").sum(0) / each["uncertain_pixels"].sum()).tolist()
        overall["coverage"] = curve[list(bounds).index(0.9)]
        overall["calibration"] = {"levels": list(bounds), "coverage": curve}
    return Score(overall, each)


def _psnr(estimate: Tensor, truth: Tensor, span: float) -> dict[str, Tensor]:
    return {"psnr": psnr(estimate, truth, span)}


def _span(truth: Tensor, value_range: calibration.ValueRange, shapes: Tensor) -> float:
    sizes = _sizes(shapes, truth)
    return max(calibration.span(own, value_range) for _, (own,) in sizes)


def _sizes(shapes: Tensor, *images: Tensor) -> Iterator[tuple[Tensor, list[Tensor]]]:
    """The indices of each size among `shapes`, and those observations' `images`, unpadded."""
    for index in by_shape(shapes.tolist()):
        rows = index if len(index) < len(shapes) else slice(None)
        yield index, [cropped(own, shapes[index[0]].tolist())[rows] for own in images]


def _each_size(
    figures: Callable[..., dict[str, Tensor]], shapes: Tensor, *images: Tensor
) -> dict[str, Tensor]:
    """The `figures` (observation, ...) of padded `images`, which are taken size by size."""
    found = {index: figures(*own) for index, own in _sizes(shapes, *images)}
    names = next(iter(found.values()))
    return {name: merged([own[name] for own in found.values()], list(found)) for name in names}


@torch.no_grad()
def simulate(x: Array, operator: ForwardMap, noise: Noise, seed: int = 0) -> Tensor:
    """Noisy measurements of images (observation, *shape). More images leave the first's alone."""
    x = finite_tensor(x, "x").cpu()
    y = noise.sample(operator(x.view(-1, *x.shape[-len(operator.shape) :])), stream(seed, "noise"))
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
    with stage("Scoring held-out examples", options.get("progress", False)):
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
    if isinstance(prior, DenoisingPrior) and is_volume(prior.shape) and prior.reserve.ndim == 4:
        raise InputError("the prior was trained on 2-D images, so it has no held-out volumes")
    examples = prior.examples
    if not 0 < count <= len(examples):
        hint = (
            "" if len(examples) else "; they are in prior.examples.pt, in the cache that trained it"
        )
        raise InputError(
            f"asked for {count} held-out examples, and the prior has {len(examples)}{hint}"
        )
    return examples[-count:]
