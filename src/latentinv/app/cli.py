"""The console scripts. They turn every mistake of a user into one line and a non-zero status."""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from latentinv.errors import InputError

_PACKAGED = Path(__file__).resolve().parents[1] / "conf"
CONF = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).resolve().parents[3] / "conf"


@hydra.main(str(CONF), "config", version_base="1.3")
def _invert(cfg: DictConfig) -> float | None:
    return _job(cfg, train_only=False)


@hydra.main(str(CONF), "config", version_base="1.3")
def _train(cfg: DictConfig) -> float | None:
    return _job(cfg, train_only=True)


def _job(cfg: DictConfig, train_only: bool) -> float | None:
    from latentinv.app.launch import launch

    try:
        return launch(cfg, CONF, train_only)
    except (InputError, OmegaConfBaseException, OSError) as error:
        # A sweep goes on past an exception, and then names the job's overrides before the message.
        if HydraConfig.get().mode == RunMode.MULTIRUN:
            raise
        _fail(error)


def main() -> None:
    """Train the prior, or reuse the cached one, then invert."""
    _guarded(_invert)


def train() -> None:
    """Train only."""
    _guarded(_train)


def _guarded(command: Callable[[], object]) -> None:
    # This makes Hydra raise errors instead of printing them in its own way.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    # A user's own classes are found in the working folder, after everything installed.
    sys.path.append(str(Path.cwd()))
    try:
        command()
    except (HydraException, InputError, OmegaConfBaseException, OSError) as error:
        _fail(error)
    except KeyboardInterrupt:
        sys.exit(130)


def _fail(error: Exception) -> NoReturn:
    message = str(error).strip()
    if isinstance(error, MissingConfigException):
        choices = f"; choose from {', '.join(error.options)}" if error.options else ""
        message = f"there is no config {error.missing_cfg_file}{choices}"
    elif isinstance(error, HydraException | OmegaConfBaseException):
        first = message.splitlines()[0]
        message = re.sub(r"Could not override '(.*)'\.$", r"\1 is not a setting; see --help", first)
    sys.exit(f"latentinv: {' '.join(message.split())}")
