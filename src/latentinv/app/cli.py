"""The console scripts. They turn every mistake of a user into one line and a non-zero status."""

import os
import re
import sys
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import NoReturn

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

import latentinv
from latentinv.app import resources, sizing
from latentinv.app.arguments import with_quoted_paths
from latentinv.errors import InputError, described

MISTAKES = (HydraException, InputError, OmegaConfBaseException, OSError)

_PACKAGED = Path(__file__).resolve().parents[1] / "conf"
CONF = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).resolve().parents[3] / "conf"

sizing.register()
resources.register()


@hydra.main(str(CONF), "config", version_base="1.3")
def _invert(cfg: DictConfig) -> float | None:
    return _job(cfg, train_only=False)


@hydra.main(str(CONF), "config", version_base="1.3")
def _train(cfg: DictConfig) -> float | None:
    return _job(cfg, train_only=True)


def _job(cfg: DictConfig, train_only: bool) -> float | None:
    from latentinv.app.launch import launch
    from latentinv.app.optimisation import require_objective, untouched_random_state
    from latentinv.app.requests import job_name, request_of
    from latentinv.app.sweep import Launch
    from latentinv.system.progress import display, stage

    runtime = HydraConfig.get()
    sweep = Launch.of(runtime)
    optimising = sweep is not None and not runtime.sweeper._target_.endswith(".BasicSweeper")
    try:
        with sweep.job(runtime, job_name(runtime)) if sweep else nullcontext():
            with untouched_random_state(), display():
                # To choose the prior's family, this may read the examples.
                with stage("Reading the settings"):
                    request = request_of(cfg, runtime, train_only)
                value = launch(request, given_gpu=resources.asks_for_gpus(runtime))
            return require_objective(cfg.objective, value) if optimising else value
    except Exception as error:
        if sweep is None:
            if isinstance(error, MISTAKES):
                _fail(error)
            raise
        if not isinstance(error, MISTAKES):
            traceback.print_exc()
        print(f"latentinv: job #{runtime.job.num} failed: {described(error)}", file=sys.stderr)
        # Hydra's own sweeper would drop its later batches. Others have to know of the failure.
        if not optimising:
            return None
        raise


def main() -> None:
    """Train the prior, or reuse the cached one, then invert."""
    _with_overrides(_invert)


def train() -> None:
    """Train only."""
    _with_overrides(_train)


def merge() -> None:
    """Join the shards of one inversion."""
    from latentinv.app.merge import main

    _guarded(main)


def compare() -> None:
    """Write the dashboard."""
    from latentinv.app.compare import main

    _guarded(main)


def workspace() -> None:
    """Set up a W&B workspace."""
    from latentinv.app.workspace import main

    _guarded(main)


def _with_overrides(command: Callable[[], object]) -> None:
    if "--version" in sys.argv:
        # Hydra would give its own.
        print(f"latentinv {latentinv.__version__}")
    else:
        sys.argv[1:] = map(with_quoted_paths, sys.argv[1:])
        _guarded(command)


def _guarded(command: Callable[[], object]) -> None:
    # This makes Hydra raise errors instead of printing them in its own way.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    # A user's own classes are found in the working folder, after everything installed.
    sys.path.append(str(Path.cwd()))
    stopped: Exception | None = None
    try:
        command()
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        stopped = error
    from latentinv.app.sweep import Launch

    if failures := Launch.current.failures(stopped) if Launch.current else []:
        if stopped:
            failures.append(
                "That stopped the launcher. Jobs already submitted go on, and the same command "
                "with the same hydra.sweep.dir runs the rest."
            )
        count = len(failures) - bool(stopped)
        sys.exit("\n".join([f"latentinv: {count} of the sweep's jobs failed:", *failures]))
    if isinstance(stopped, MISTAKES):
        _fail(stopped)
    if stopped:
        raise stopped


def _fail(error: Exception) -> NoReturn:
    message = str(error).strip()
    if isinstance(error, MissingConfigException):
        choices = f"; choose from {', '.join(error.options)}" if error.options else ""
        choices += ", or add your own with --config-dir" if choices else ""
        message = f"there is no config {error.missing_cfg_file}{choices}"
    elif isinstance(error, HydraException | OmegaConfBaseException):
        first = message.splitlines()[0]
        message = re.sub(
            r"Could not override '(.*)'\.$",
            r"\1 is not a setting; --cfg job --resolve lists those of the chosen groups",
            first,
        )
        if message.startswith("Ambiguous value"):
            message += ": a comma makes a sweep, which needs -m; decimals take a point"
    sys.exit(f"latentinv: {' '.join(message.split())}")
