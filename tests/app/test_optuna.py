"""Optuna looks for the best trial, and its search can be resumed."""

import pytest
from commands import command, metrics, record
from omegaconf import OmegaConf

STUDY = """
import random
from pathlib import Path

def run(job):
    random.seed(1)
    if Path(f"fail {job.folder.name}").exists():
        raise OSError("the disk is full")
    std = job.config.noise.arguments["std"]
    return {"psnr": 30 - std, "interval_score": std, "coverage": std}
"""
SWEEP = ["-m", "hydra/sweeper=optuna", "study._target_=own.run", "logger=none"]
SWEEP += ["hydra.sweep.dir=sweep", "hydra.sweeper.n_trials=3"]
SEARCHED = "noise.std=interval(0.1,1)"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "own.py").write_text(STUDY)
    return tmp_path


def best(folder):
    return OmegaConf.load(folder / "sweep/optimization_results.yaml").best_value


def values(folder, name, trials=3):
    return [metrics(folder / f"sweep/{number}")[name] for number in range(trials)]


@pytest.mark.parametrize(
    ("objective", "given", "choose"),
    [
        ("psnr", [], max),
        ("interval_score", [], min),
        ("coverage", ["hydra.sweeper.direction=maximize"], max),
        ("psnr", ["hydra.sweeper.direction=minimize"], min),
    ],
)
def test_the_direction_follows_the_metric_unless_it_is_given(folder, objective, given, choose):
    command(folder, *SWEEP, SEARCHED, f"objective={objective}", *given)
    assert best(folder) == choose(values(folder, objective))


@pytest.mark.parametrize(
    ("objective", "words"),
    [("coverage", "hydra.sweeper.direction"), ("psnr,ssim", "swept"), ("null", "needs a metric")],
)
def test_a_direction_is_never_guessed(folder, objective, words):
    output = command(folder, *SWEEP, SEARCHED, f"objective={objective}", status=1).both
    assert words in output
    assert len(output.splitlines()) == 1
    assert not (folder / "sweep").exists()


def test_a_missing_objective_is_named(folder):
    output = command(folder, *SWEEP, SEARCHED, "objective=ssim", status=1).both
    assert "objective is ssim" in output
    assert "Traceback" not in output


@pytest.mark.parametrize("sampler", ["tpe", "grid"])
def test_a_rerun_resumes_and_can_add_trials(folder, sampler):
    searched = "noise.std=0.1,0.2,0.3,0.4,0.5,0.6,0.7" if sampler == "grid" else SEARCHED
    line = [*SWEEP, f"hydra/sweeper/sampler={sampler}", searched]
    command(folder, *line)
    assert command(folder, *line, "hydra.sweeper.n_trials=5").both.count("Skipping") == 3
    assert len(set(values(folder, "psnr", 5))) == 5
    assert best(folder) == max(values(folder, "psnr", 5))


def test_a_rerun_in_which_a_failed_trial_succeeds_keeps_the_later_ones(folder):
    """Those were proposed without the failed trial's result."""
    line = [*SWEEP, SEARCHED, "model.latent_dim=range(2,40)", "operator=blur,identity"]
    line += ["hydra.sweeper.n_trials=6", "hydra.sweeper.sampler.n_startup_trials=2"]
    line += ["hydra.sweeper.max_failure_rate=1"]
    (folder / "fail 1").touch()
    command(folder, *line, status=1)
    (folder / "fail 1").unlink()
    assert command(folder, *line).both.count("Skipping") == 5
    assert record(folder / "sweep/1")["attempts"] == 2
