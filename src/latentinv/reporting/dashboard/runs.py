"""Finding run folders, and reading their settings, scores and warnings."""

import os
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from latentinv.errors import InputError, described
from latentinv.reporting.dashboard.settings import (
    Settings,
    differing_keys,
    group_of,
    grouped,
    settings_of,
    settings_without_config,
)
from latentinv.results.nested import flattened, read_json, read_yaml

OURS = "latentinv"
CONFIG = ".hydra/config.yaml"
STATUSES = ("finished", "failed", "unfinished", "damaged")
# These two hold for single observations, and the third for a whole run.
MARKS = ("unconverged", "misfitting")
FLAGS = (*MARKS, "unadjusted")
PER_IMAGE = ("psnr", "ssim", "coverage", "interval_score", "log_evidence", "uncertain_pixels")
# Runs that agree in these groups of settings should have the same prior, or the same images.
PRIOR_GROUPS = ("model", "trainer", "dataset", "checkpoint", "prior", "study", "version", "config")
IMAGE_GROUPS = ("dataset", "observations", "study", "config")
DAMAGE = (
    *(OSError, ValueError, KeyError, TypeError, AttributeError, IndexError, EOFError),
    *(zipfile.BadZipFile, zlib.error, yaml.YAMLError),
)


@dataclass(eq=False)
class Run:
    """One run folder. `record` is its `run.json`, and `metrics` are those of the whole run.

    `each` has a value for every observation, and `image_ids` tells which image that is.
    `marked` has the observations to which each of `MARKS` applies. `problems` says what went wrong
    with the job or its folder, and `warnings` and `notes` are the job's own.
    """

    name: str
    folder: Path
    status: str = "damaged"
    record: dict[str, Any] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)
    settings: Settings = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    each: dict[str, np.ndarray] = field(default_factory=dict)
    size: int = 0
    image_ids: list[int] = field(default_factory=list)
    baselines: list[str] = field(default_factory=list)
    calibration: dict[str, list[float]] | None = None
    converged: bool | None = None
    flags: list[str] = field(default_factory=list)
    marked: dict[str, set[int]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def finished(self) -> bool:
        return self.status == "finished"

    def flags_of(self, index: int) -> list[str]:
        """Those that hold for one observation."""
        own = [name for name, marked in self.marked.items() if index in marked]
        return own + [name for name in self.flags if name not in MARKS]

    def settings_in(self, groups: Sequence[str]) -> frozenset[tuple[str, Any]]:
        return frozenset(item for item in self.settings.items() if group_of(item[0]) in groups)


def metric_of(baseline: str | None, metric: str) -> str:
    """A run's name for `metric`, as reached by a `baseline` or else by our method."""
    return metric if baseline is None else f"baselines.{baseline}.{metric}"


def differing(runs: Sequence[Run]) -> list[str]:
    """The settings that tell the runs apart."""
    finished = [run.settings for run in runs if run.finished]
    return differing_keys(finished, [run.settings for run in runs if not run.finished])


def read_runs(roots: Sequence[Path]) -> list[Run]:
    """Every run under `roots`, named by its path from the folder that they have in common."""
    for root in roots:
        if not root.is_dir():
            raise InputError(f"{root} is not a folder")
    folders = list(dict.fromkeys(found for root in roots for found in _folders(root.resolve())))
    if not folders:
        raise InputError(f"there is no run folder under {', '.join(map(str, roots))}")
    common = os.path.commonpath([folder.parent for folder in folders])
    runs = [_read(folder, folder.relative_to(common).as_posix()) for folder in folders]
    finished = [run for run in runs if run.finished]
    _number_trainings_and_repeats(finished)
    _infer_missing_image_ids(finished)
    return runs


def _folders(root: Path) -> Iterator[Path]:
    for place, folders, files in os.walk(root):
        if ".hydra" in folders or {"run.json", "metrics.json", "estimates.npz"} & set(files):
            yield Path(place)
        kept = (name for name in folders if not name.startswith(".") and name != "wandb")
        folders[:] = sorted(kept, key=_in_natural_order)


def _in_natural_order(name: str) -> str:
    """A key that puts `angles=8` before `angles=16`."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), name)


def _read(folder: Path, name: str) -> Run:
    """A run is damaged only if its record, its scores or its estimates cannot be read."""
    run, file = Run(name, folder), "run.json"
    try:
        record = read_json(folder / file)
        status, run.record = record["status"], record
        run.problems += [str(record["error"])] if record.get("error") else []
        _add_settings(run)
        if status == "finished":
            _note_changed_files(run)
            file = "metrics.json"
            _add_metrics(run, metrics := read_json(folder / file))
            file = "estimates.npz"
            run.image_ids = _image_ids(folder / file) if (folder / file).exists() else []
            run.size = len(run.image_ids) or run.size
            _add_seconds(run)
            _add_prior(run, metrics.get("prior", {}))
        run.status = status if status in ("finished", "failed") else "unfinished"
    except DAMAGE as error:
        known: dict[str, Any] = {"record": run.record, "config": run.config}
        problem = f"{file}: {described(error)}"
        return Run(name, folder, settings=run.settings, problems=[problem], **known)
    return run


def _add_settings(run: Run) -> None:
    try:
        config = read_yaml(run.folder / CONFIG)
        run.settings, run.config = settings_of(config, run.record), config
    except DAMAGE:
        run.settings = settings_without_config(run.name, run.record)
        run.problems.append(f"{CONFIG} cannot be read, so most of the settings are unknown.")


def _note_changed_files(run: Run) -> None:
    sizes: dict[str, int] = run.record.get("files", {})
    missing = [name for name in sizes if not (run.folder / name).is_file()]
    present = (name for name in sizes if name not in missing)
    changed = [name for name in present if (run.folder / name).stat().st_size != sizes[name]]
    for names, event in (missing, "Removed"), (changed, "Changed"):
        if names:
            run.problems.append(f"{event} since the job finished: {', '.join(names)}.")


def _add_metrics(run: Run, metrics: dict[str, Any]) -> None:
    for key, value in flattened(metrics).items():
        start, found, name = key.rpartition("observations.")
        if type(value) in (int, float):
            run.metrics[key] = value
        elif found and name in PER_IMAGE:
            run.each[start + name] = np.array(value, dtype=float)
    observations = metrics.get("observations", {})
    run.size = max(map(len, observations.values()), default=0)
    if curves := metrics.get("calibration"):
        run.calibration = {key: list(curves[key]) for key in ("levels", "coverage")}
    run.baselines, run.converged = list(metrics.get("baselines", ())), metrics.get("converged")
    run.marked = {name: set(metrics.get(name) or ()) for name in MARKS}
    # One good measurement in a hundred is a misfit by chance.
    chance = len(observations.get("p_value", ())) / 100
    raised = (
        run.converged is False,
        len(run.marked["misfitting"]) > chance + 3 * chance**0.5,
        metrics.get("adjusted") is False,
    )
    run.flags = [name for name, own in zip(FLAGS, raised, strict=True) if own]
    run.warnings = list(map(str, metrics.get("warnings", ())))
    skipped = metrics.get("baselines_skipped", {})
    run.notes = list(map(str, metrics.get("notes", ())))
    run.notes += [f"The baseline {name} was skipped: {why}" for name, why in skipped.items()]


def _add_seconds(run: Run) -> None:
    """Whatever is called `seconds` is for one image, and the totals stand under `timings`."""
    totals = {None: "timings.inference"} | {
        own: f"timings.baselines.{own}" for own in run.baselines
    }
    for baseline, total in totals.items():
        name = metric_of(baseline, "seconds")
        if baseline is not None and name in run.metrics:
            run.metrics[total] = run.metrics.pop(name)
        if run.size and total in run.metrics:
            run.metrics[name] = run.metrics[total] / run.size


def _add_prior(run: Run, prior: dict[str, Any]) -> None:
    # Releases before the denoising prior do not name the family.
    run.settings["prior.family"] = prior.get("family", "fixed_size")
    if run.config.get("checkpoint") and "latent_dim" in prior:
        run.settings["model.latent_dim"] = prior["latent_dim"]


def _image_ids(estimates: Path) -> list[int]:
    """A checksum of each true image or, where those are unknown, of each measurement."""
    with np.load(estimates) as file:
        has_truth = "truth" in file
        known = unpadded(file["truth"], file.get("shapes")) if has_truth else file["observation"]
        return [zlib.crc32(image.tobytes()) for image in known]


def unpadded(images: np.ndarray, shapes: np.ndarray | None) -> list[np.ndarray]:
    """Each image at its own size. A run has `shapes` if its images differ in size."""
    if shapes is None:
        return list(images)
    return [own[tuple(map(slice, shape))] for own, shape in zip(images, shapes, strict=False)]


def _number_trainings_and_repeats(finished: list[Run]) -> None:
    """Add two settings for runs that differ although their own settings do not.

    `prior.training` counts the different weights that the same settings and seed have given, and
    `repeat` counts the runs that are alike in every respect.
    """
    for alike in grouped(finished, lambda run: run.settings_in(PRIOR_GROUPS)):
        for number, runs in enumerate(grouped(alike, lambda run: run.record.get("prior_hash")), 1):
            for run in runs:
                run.settings["prior.training"] = number
    seen = Counter[frozenset[tuple[str, Any]]]()
    for run in finished:
        seen[settings := frozenset(run.settings.items())] += 1
        run.settings["repeat"] = seen[settings]


def _infer_missing_image_ids(finished: list[Run]) -> None:
    """A run that has lost `estimates.npz` is about the same images as any with its settings."""
    for alike in grouped(finished, lambda run: (run.size, run.settings_in(IMAGE_GROUPS))):
        known = next((run.image_ids for run in alike if run.image_ids), None)
        unique = [zlib.crc32(f"{own} {alike[0].name!a}".encode()) for own in range(alike[0].size)]
        for run in alike:
            run.image_ids = run.image_ids or known or unique
