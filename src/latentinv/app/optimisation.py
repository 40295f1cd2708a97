"""Setting up Hydra's Optuna sweeper: which way is better, and a search that can be resumed."""

import random
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from typing import Any, cast

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, flag_override

from latentinv.errors import InputError

# Other metrics have no better direction. Coverage, for one, is best at its nominal level.
DIRECTIONS = {
    "maximize": re.compile(
        r"(.+\.)?(psnr(_map|_median)?|ssim|mcc|log_evidence|validation_(elbo|psnr)|ess_min)"
    ),
    "minimize": re.compile(
        r"(.+\.)?(interval_score|gross_misses|mc_error|rhat_max|log_evidence_error|seconds)|timings\.\w+"
    ),
}


class PrepareOptuna(Callback):
    """Completes the config of the Optuna sweeper before Hydra builds it."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        if not config.hydra.sweeper._target_.endswith(".OptunaSweeper"):
            return
        sweeper = cast(dict[str, Any], OmegaConf.to_container(config.hydra.sweeper))
        try:
            sweeper["direction"] = _direction(_objective(config), config.hydra.sweeper.direction)
        except InputError as error:
            # Hydra would turn the error into a warning, and go on with Optuna's default.
            sys.exit(f"latentinv: {error}")
        sweeper["sampler"] = _resumable(sweeper["sampler"], config)
        with flag_override(config.hydra, ["readonly", "struct"], False):
            # The sweeper's typed config has no room for another sampler, so it is replaced whole.
            del config.hydra["sweeper"]
            config.hydra.sweeper = sweeper


def _objective(config: DictConfig) -> str:
    searched = [*config.hydra.overrides.task]
    searched += [f"{key}={value}" for key, value in (config.hydra.sweeper.params or {}).items()]
    if any(re.match(r"\+*objective=.*[,(]", override) for override in searched):
        raise InputError("Optuna needs one objective for all trials, so objective cannot be swept")
    if config.get("dry_run"):
        raise InputError("a dry run gives Optuna no result; leave out -m and hydra/sweeper for it")
    if not config.objective:
        raise InputError("Optuna needs a metric to optimise; give one, as in objective=psnr")
    return config.objective


def _direction(objective: str, given: Any) -> Any:
    """The sweeper's default is a member of an enumeration, and what a user gives is text."""
    better = next((way for way, names in DIRECTIONS.items() if names.fullmatch(objective)), None)
    if not isinstance(given, Enum):
        if better and isinstance(given, str) and given != better:
            print(
                f"Optuna will look for the worst {objective}, since hydra.sweeper.direction is "
                f"{given}. Leave that setting out to look for the best.",
                file=sys.stderr,
            )
        return given
    if better is None:
        raise InputError(
            f"neither the highest nor the lowest {objective} is known to be the best; set "
            "hydra.sweeper.direction to maximize or minimize, or use objective=interval_score"
        )
    return better


def _resumable(sampler: dict[str, Any], config: DictConfig) -> dict[str, Any]:
    """The sampler's config, changed so that a rerun proposes what the first run did."""
    seed = config.seed if isinstance(config.seed, int) and 0 <= config.seed < 2**32 else 0
    if sampler["_target_"].endswith(".GridSampler"):
        # It has no seed of its own, and its order does not depend on any result.
        random.seed(seed)
        return sampler
    if sampler.get("seed", seed) is None:
        sampler = sampler | {"seed": seed}
    target = "latentinv.app.proposals.ResumingSampler"
    return {"_target_": target, "sampler": sampler, "folder": "${hydra.sweep.dir}"}


@contextmanager
def untouched_random_state() -> Iterator[None]:
    """Keep a job from moving Python's global generator, which orders Optuna's grid search."""
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)


def require_objective(name: str | None, value: float | None) -> float:
    """The job's result for an optimiser, which can do nothing with a missing one."""
    if value is None:
        raise InputError(f"objective is {name}, and the job's metrics.json has no such number")
    return value
