"""From what Hydra composed to a request."""

import contextlib
from pathlib import Path
from typing import Any

from hydra.conf import HydraConf
from hydra.types import RunMode
from omegaconf import DictConfig
from yaml import YAMLError

from latentinv.app.record import Request
from latentinv.app.sizing import resolution
from latentinv.app.sweep import Launch
from latentinv.errors import InputError
from latentinv.results.nested import read_json, read_yaml

LONGEST_NAME = 120


def request_of(cfg: DictConfig, hydra: HydraConf, train_only: bool) -> Request:
    folder, chosen = Path(hydra.runtime.output_dir), hydra.runtime.choices
    try:
        _refuse_shadowed(hydra)
    except InputError:
        with contextlib.suppress(OSError):
            folder.rmdir()
        raise
    values, reason = resolution(cfg, _earlier_model(folder))
    return Request(
        values,
        folder,
        train_only,
        list(hydra.overrides.task),
        {group: name for group, name in chosen.items() if name and "hydra" not in group},
        job_name(hydra),
        Path(hydra.sweep.dir).resolve().name if hydra.mode == RunMode.MULTIRUN else None,
        reason,
    )


def _earlier_model(folder: Path) -> dict[str, Any] | None:
    """What `model=auto` came to for the job whose results, or saved work, are in `folder`."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, YAMLError):
        record = read_json(folder / "run.json")
        if record["choices"]["model"] == "auto" and record["status"] != "failed":
            return dict(read_yaml(folder / ".hydra/config.yaml")["model"])
    return None


def job_name(hydra: HydraConf) -> str:
    """The job's overrides, without those that only say where things are."""
    places = ("logger", "cache", "checkpoint", "dataset.root")
    telling = [override for override in hydra.overrides.task if not override.startswith(places)]
    if launch := Launch.of(hydra):
        telling = [own for own in hydra.overrides.task if own not in launch.shared] or telling
    return " ".join(telling)[:LONGEST_NAME] or "defaults"


def _refuse_shadowed(hydra: HydraConf) -> None:
    """Hydra would silently prefer a built-in file to a user's file of the same name."""
    sources = {source.provider: Path(source.path) for source in hydra.runtime.config_sources}
    for group, name in hydra.runtime.choices.items() if "command-line" in sources else ():
        file = f"{group}/{name}.yaml"
        if (sources["command-line"] / file).exists() and (sources["main"] / file).exists():
            raise InputError(f"your {file} has the name of a built-in config; rename it")
