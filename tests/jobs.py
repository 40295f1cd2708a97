"""Running a tiny job in the test's own process, which saves the seconds that imports take."""

from pathlib import Path

from commands import QUICK, TINY
from hydra import compose, initialize_config_dir

from latentinv.app.cli import CONF
from latentinv.app.launch import launch
from latentinv.app.record import Request
from latentinv.app.sizing import register, resolution

SMALL = [*TINY, *QUICK, "trainer.max_epochs=2", "trainer.residual_steps=2"]


def composed(*overrides, **options):
    register()
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return compose("config", list(overrides), **options)


def run_job(folder, *overrides, train_only=False):
    values, reason = resolution(composed(*overrides))
    launch(Request(values, Path(folder).resolve(), train_only, list(overrides), reason=reason))
    return Path(folder)
