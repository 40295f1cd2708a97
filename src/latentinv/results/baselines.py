"""Baselines in a run folder: `baselines.npz`, and their part of the metrics."""

from pathlib import Path
from typing import Any

from torch import Tensor

from latentinv.baselines import Estimate
from latentinv.diagnostics.calibration import ValueRange
from latentinv.results.arrays import write_arrays


def save_baselines(estimates: dict[str, Estimate], folder: Path) -> None:
    arrays = {
        name if part == "mean" else f"{name}_{part}": values
        for name, estimate in estimates.items()
        for part, values in vars(estimate).items()
        if isinstance(values, Tensor)
    }
    write_arrays(arrays, folder / "baselines.npz")


def baseline_metrics(
    estimate: Estimate, truth: Tensor | None, value_range: ValueRange, shapes: Tensor
) -> dict[str, Any]:
    """Figures for the whole run and, under `observations`, for each image of `shapes`."""
    metrics = dict(estimate.chosen)
    if estimate.parameter is not None:
        metrics["parameter"] = float(estimate.parameter.median())
    if truth is not None:
        score = estimate.score(truth, value_range, shapes)
        metrics |= score.overall
        metrics["observations"] = {name: values.tolist() for name, values in score.each.items()}
    return metrics | {"warnings": estimate.warnings}
