"""One job, from Hydra's config to a finished folder."""

import contextlib
import time
import warnings
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, MissingMandatoryValue, OmegaConf

from latentinv.app.folder import RunFolder
from latentinv.app.schema import Config, validate
from latentinv.errors import InputError
from latentinv.reporting.tracking import Tracker
from latentinv.results.nested import flattened, write_json


def launch(cfg: DictConfig, built_in: Path, train_only: bool) -> float | None:
    """Run the job, and return its `objective`."""
    started, hydra = time.perf_counter(), HydraConfig.get()
    path = Path(hydra.runtime.output_dir)
    try:
        _refuse_shadowed(built_in)
        values = _resolved(cfg)
        config = validate(values)
    except InputError:
        with contextlib.suppress(OSError):
            path.rmdir()
        raise
    determining = {key: value for key, value in values.items() if key not in ("logger", "cache")}
    folder = RunFolder(path, determining | {"train_only": train_only})
    folder.claim(values, list(hydra.overrides.task))
    tracker, logger = Tracker(), config.logger
    choices = {group: name for group, name in hydra.runtime.choices.items() if "hydra" not in group}
    try:
        tracker.start(
            logger.mode,
            Path(logger.dir),
            flattened(values) | {f"{group}.name": name for group, name in choices.items()},
            project=logger.project,
            entity=logger.entity,
            name=" ".join(hydra.overrides.task) or "defaults",
        )
        metrics = _work(config, path, tracker, train_only)
        metrics["timings"] = metrics.get("timings", {}) | {"total": time.perf_counter() - started}
        write_json(metrics, path / "metrics.json")
        folder.mark("finished")
    except BaseException as error:
        tracker.finish(exit_code=1)
        folder.mark("failed", error=str(error))
        raise
    tracker.log_results(metrics, sorted((path / "figures").glob("*.png")))
    tracker.finish(exit_code=0)

    from latentinv.reporting.terminal import print_summary

    print_summary(metrics, path)
    return flattened(metrics).get(config.objective or "")


def _work(config: Config, path: Path, tracker: Tracker, train_only: bool) -> dict[str, Any]:
    from latentinv.app.job import Job, build
    from latentinv.app.studies import training
    from latentinv.inference.invert import TrustWarning

    job = Job(config, path, tracker)
    with warnings.catch_warnings():
        # Studies put the same concerns in their metrics, and the summary prints them.
        warnings.simplefilter("ignore", TrustWarning)
        return training.run(job) if train_only else build(config.study, "study", job=job)


def _resolved(cfg: DictConfig) -> dict[str, Any]:
    try:
        return cast(
            dict[str, Any], OmegaConf.to_container(cfg, resolve=True, throw_on_missing=True)
        )
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} must be given") from None


def _refuse_shadowed(built_in: Path) -> None:
    """Hydra would silently prefer a built-in file to a user's file of the same name."""
    runtime = HydraConfig.get().runtime
    for source in runtime.config_sources:
        for group, name in runtime.choices.items():
            own = Path(source.path, group, f"{name}.yaml")
            shadowed = own.exists() and (built_in / group / own.name).exists()
            if source.provider == "command-line" and shadowed:
                raise InputError(f"{own} has the name of a built-in config; rename it")
