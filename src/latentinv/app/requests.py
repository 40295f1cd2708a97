"""From what Hydra composed to a request."""

import contextlib
from pathlib import Path

from hydra.conf import HydraConf
from hydra.types import RunMode
from omegaconf import DictConfig

from latentinv.app.record import Request
from latentinv.app.sizing import resolved
from latentinv.app.sweep import Launch
from latentinv.errors import InputError

LONGEST_NAME = 120


def request_of(cfg: DictConfig, hydra: HydraConf, train_only: bool) -> Request:
    folder, chosen = Path(hydra.runtime.output_dir), hydra.runtime.choices
    try:
        _refuse_shadowed(hydra)
    except InputError:
        with contextlib.suppress(OSError):
            folder.rmdir()
        raise
    return Request(
        resolved(cfg),
        folder,
        train_only,
        list(hydra.overrides.task),
        {group: name for group, name in chosen.items() if name and "hydra" not in group},
        job_name(hydra),
        Path(hydra.sweep.dir).resolve().name if hydra.mode == RunMode.MULTIRUN else None,
    )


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
