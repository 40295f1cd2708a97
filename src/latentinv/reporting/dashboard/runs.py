"""Finding run folders, and reading what the comparison needs from each."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from latentinv.errors import InputError, described
from latentinv.reporting.projections import projections
from latentinv.results.nested import flattened, read_json, read_yaml

OURS = "latentinv"
MARKS = ("unconverged", "misfitting")
SHOWN_IMAGES = 8
SHOWN_WARNINGS = 3
PER_IMAGE = ("psnr", "ssim", "coverage", "interval_score", "log_evidence", "uncertain_pixels")
DAMAGE = (
    *(OSError, ValueError, KeyError, TypeError, AttributeError, IndexError, EOFError),
    *(zipfile.BadZipFile, zlib.error, yaml.YAMLError),
)


@dataclass
class Run:
    """`each` has a value for every observation, and `keys` tells which true image that is.

    `images` are the first few observations', each (channel, height, width).
    `marked` has the observations to which each of `MARKS` applies.
    """

    name: str
    status: str = "damaged"
    note: str = ""
    flags: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    each: dict[str, np.ndarray] = field(default_factory=dict)
    keys: list[int] = field(default_factory=list)
    calibration: dict[str, list[float]] | None = None
    images: dict[str, list[np.ndarray]] = field(default_factory=dict)
    marked: dict[str, set[int]] = field(default_factory=dict)
    baselines: list[str] = field(default_factory=list)

    def flags_of(self, index: int) -> list[str]:
        """Those that hold for one observation."""
        own = [name for name, marked in self.marked.items() if index in marked]
        return own + [name for name in self.flags if name not in MARKS]


def metric_of(method: str, metric: str) -> str:
    """A run's name for `metric`, as reached by our method or by a baseline."""
    return metric if method == OURS else f"baselines.{method}.{metric}"


def read_runs(roots: Sequence[Path]) -> list[Run]:
    """Every run under `roots`, named by its path from the folder that they have in common."""
    for root in roots:
        if not root.is_dir():
            raise InputError(f"{root} is not a folder")
    folders = list(dict.fromkeys(found for root in roots for found in _folders(root.resolve())))
    if not folders:
        raise InputError(f"there is no run folder under {', '.join(map(str, roots))}")
    common = os.path.commonpath([folder.parent for folder in folders])
    return [_read(folder, folder.relative_to(common).as_posix()) for folder in folders]


def _folders(root: Path) -> Iterator[Path]:
    for place, folders, files in os.walk(root):
        if ".hydra" in folders or {"run.json", "metrics.json", "estimates.npz"} & set(files):
            yield Path(place)
        kept = (name for name in folders if not name.startswith(".") and name != "wandb")
        folders[:] = sorted(kept, key=lambda name: name.rjust(20, "0") if name.isdigit() else name)


def _read(folder: Path, name: str) -> Run:
    run, file = Run(name), "run.json"
    try:
        record = read_json(folder / file)
        status, run.note = record["status"], str(record.get("error") or "")
        if status == "finished" or (folder / ".hydra/config.yaml").exists():
            file = ".hydra/config.yaml"
            run.settings = _settings(read_yaml(folder / file), record.get("choices", {}))
        if status == "finished":
            for file, size in record.get("files", {}).items():
                if "/" not in file and (folder / file).stat().st_size != size:
                    raise InputError("it is not as the job left it")
            file = "metrics.json"
            _add_metrics(run, read_json(folder / file))
            file = "estimates.npz"
            if {"psnr", "rhat_max"} <= run.metrics.keys() or (folder / file).exists():
                _add_images(run, folder)
            if run.keys and "timings.inference" in run.metrics:
                run.metrics["seconds"] = run.metrics["timings.inference"] / len(run.keys)
            if run.settings.get("checkpoint") and "prior.latent_dim" in run.metrics:
                run.settings["model.latent_dim"] = run.metrics["prior.latent_dim"]
        run.status = status if status in ("finished", "failed") else "unfinished"
    except DAMAGE as error:
        return Run(name, note=f"{file}: {described(error)}", settings=run.settings)
    return run


def _settings(config: dict[str, Any], choices: dict[str, str]) -> dict[str, Any]:
    settings = {group: name for group, name in choices.items() if group in ("prior", "experiment")}
    unused = ["logger", "cache", "objective", "baselines", "export"]
    if config.get("checkpoint"):
        unused += ["model", "trainer"] + ["dataset"] * ("path" in config.get("observations", ()))
    for key, value in flattened({k: v for k, v in config.items() if k not in unused}).items():
        group, _, last = key.rpartition(".")
        if last == "_target_":
            settings[group] = choices.get(group) or str(value).removesuffix(".run").split(".")[-1]
            settings[key] = value
        else:
            settings[key] = str(value).replace("'", "") if isinstance(value, list) else value
    return settings


def _add_metrics(run: Run, metrics: dict[str, Any]) -> None:
    for key, value in flattened(metrics).items():
        if isinstance(value, int | float) and not isinstance(value, bool):
            run.metrics[key] = value
        elif "observations." in key and key.rpartition(".")[2] in PER_IMAGE:
            run.each[key.replace("observations.", "")] = np.array(value, dtype=np.float32)
    if curves := metrics.get("calibration"):
        run.calibration = {key: list(curves[key]) for key in ("levels", "coverage")}
    run.marked = {name: set(metrics.get(name) or ()) for name in MARKS}
    run.baselines = list(metrics.get("baselines", ()))
    # One good measurement in a hundred is a misfit by chance.
    chance = len(metrics.get("observations", {}).get("p_value", ())) / 100
    marks = {
        "unconverged": metrics.get("converged") is False,
        "misfitting": len(run.marked["misfitting"]) > chance + 3 * chance**0.5,
        "unadjusted": metrics.get("adjusted") is False,
    }
    run.flags = [name for name, marked in marks.items() if marked]
    notes = list(map(str, metrics.get("warnings", [])))
    more = len(notes) - SHOWN_WARNINGS
    run.note = " ".join(notes[:SHOWN_WARNINGS] + [f"And {more} more."] * (more > 0))


def _add_images(run: Run, folder: Path) -> None:
    with np.load(folder / "estimates.npz") as file:
        shapes = file.get("shapes")
        known = _unpadded(file["truth"], shapes) if "truth" in file else file["observation"]
        run.keys = [zlib.crc32(image.tobytes()) for image in known]
        names = [name for name in ("truth", "mean", "std") if name in file]
        run.images = {name: _shown(file[name], shapes) for name in names}
        if "truth" in file and file["truth"].ndim == 5:
            # The difference of two projections would hide errors behind brighter voxels.
            run.images["error"] = _shown(np.abs(file["mean"] - file["truth"]), shapes)
        y = file["pictures" if "pictures" in file else "observation"]
        y = y if y.ndim in (4, 5) else y.reshape(len(y), 1, -1, y.shape[-1])
        run.images["measurement"] = _shown(y, file.get("picture_shapes"))
    if (folder / "baselines.npz").exists():
        with np.load(folder / "baselines.npz") as file:
            for name in file:
                if f"baselines.{name.removesuffix('_std')}.seconds" in run.metrics:
                    run.images[name] = _shown(file[name], shapes)


def _unpadded(images: np.ndarray, shapes: np.ndarray | None) -> list[np.ndarray]:
    """Each image at its own size. A run has `shapes` if its images differ in size."""
    if shapes is None:
        return list(images)
    return [own[tuple(map(slice, shape))] for own, shape in zip(images, shapes, strict=False)]


def _shown(images: np.ndarray, shapes: np.ndarray | None) -> list[np.ndarray]:
    shown = _unpadded(images[:SHOWN_IMAGES], shapes)
    return [projections(own) if own.ndim == 4 else own.copy() for own in shown]
