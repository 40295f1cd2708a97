"""Sweeps on one machine: sharing priors, failing, being killed, and going on."""

import itertools
import os
import random
import re
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import QUICK, SWEEP, TINY, command, forked, metrics, record, started, wait_for
from omegaconf import OmegaConf
from wandb_server import Server, offline_folders, sync

import latentinv as li


def estimates(folder):
    with np.load(folder / "estimates.npz") as file:
        return dict(file)


def assert_same_result(one, other):
    np.testing.assert_equal(estimates(one), estimates(other))


@pytest.mark.slow
def test_eighteen_jobs_side_by_side_train_three_priors(tmp_path):
    line = ["-m", "hydra/launcher=local", *SWEEP, "hydra.sweep.dir=sweep"]
    command(tmp_path, *line, timeout=900, fresh=True)
    logs = [path.read_text() for path in (tmp_path / "sweep/.submitit").rglob("*.err")]
    assert sum("Training the prior" in log for log in logs) == 3
    folders = [tmp_path / f"sweep/{number}" for number in range(18)]
    assert len({record(folder)["prior_hash"] for folder in folders}) == 3
    # These differ in sampler and in latent dimension alone.
    for other in folders[1], folders[6]:
        for name in "truth", "observation":
            np.testing.assert_array_equal(estimates(folders[0])[name], estimates(other)[name])

    (folders[4] / "posterior.nc").write_bytes(b"")
    before = estimates(folders[4])
    again = command(tmp_path, "-m", *SWEEP, "hydra.sweep.dir=sweep")
    assert again.stderr.count("Skipping") == 17
    assert len(li.load_posterior(folders[4])) == 1
    np.testing.assert_equal(estimates(folders[4]), before)


def test_a_failing_job_stops_no_other_and_each_has_its_own_wandb_run(home, first):
    swept = ["observations.count=1,5000,0,2", "hydra.sweeper.max_batch_size=1", "logger.dir=three"]
    errors = command(
        home,
        "-m",
        *TINY,
        *QUICK,
        "logger=wandb",
        *swept,
        "hydra.sweep.dir=mixed",
        status=1,
        figures=False,
    ).stderr
    summary = errors[errors.index("2 of the sweep's jobs failed") :]
    assert "#1 observations.count=5000" in summary
    assert "#2 observations.count=0" in summary
    assert "Traceback" not in errors
    records = [record(home / f"mixed/{number}") for number in range(4)]
    assert [own["status"] for own in records] == ["finished", "failed", "failed", "finished"]
    assert records[0]["versions"]["torch"] == torch.__version__
    assert records[0]["device"].startswith(("cpu", "cuda"))

    from wandb.proto.wandb_internal_pb2 import ConfigItem, Record

    for number, count in (0, 1), (1, 5000), (3, 2):
        (run,) = (home / "three/wandb").glob(f"offline-run-*-{records[number]['id']}")
        content = next(run.glob("*.wandb")).read_bytes()
        setting = ConfigItem(key="observations.count", value_json=str(count))
        assert setting.SerializeToString() in content
        failed = Record(exit={"exit_code": 1}).exit.SerializeToString()
        assert bool(re.search(rb"\x92\x01.%b" % re.escape(failed), content, re.S)) == (number == 1)
        assert Record(run={"run_group": "mixed"}).run.SerializeToString() in content
        assert (f"prior-{records[0]['prior_hash']}".encode() in content) == (number != 1)
    (uploaded,) = (home / "three/wandb/priors").glob("*.ckpt")
    assert len(li.load_prior(uploaded).examples) == 0


def test_a_broken_wandb_costs_no_result(home, first):
    (home / "blocked").write_text("a file where the folder should be")
    done = command(
        home,
        *TINY,
        *QUICK,
        "logger=wandb",
        "logger.dir=blocked",
        "hydra.run.dir=unlogged",
        figures=False,
    )
    assert "W&B logging failed" in done.stderr
    assert record(home / "unlogged")["status"] == "finished"


def test_a_changed_file_is_another_job(home, first):
    line = [*TINY, *QUICK, "operator=matrix", "operator.path=rows.npy", "hydra.run.dir=rows"]
    np.save(home / "rows.npy", np.eye(64)[::2])
    command(home, *line, figures=False)
    np.save(home / "rows.npy", np.eye(64)[1::2])
    assert "content of its operator.path" in command(home, *line, status=1).stderr


def test_a_released_folder_is_only_rerun_by_its_own_config(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "released/run-format-1", tmp_path / "old")
    line = [*OmegaConf.load(tmp_path / "old/.hydra/overrides.yaml"), "hydra.run.dir=old"]
    assert (
        "observations.shards" in command(tmp_path, *line, "observations.shards=2", status=1).stderr
    )
    command(tmp_path, *line)
    assert record(tmp_path / "old")["format"] == 2


def test_a_job_of_the_last_release_is_still_the_same_job(tmp_path):
    old = shutil.copytree(Path(__file__).parents[1] / "released/run-format-2", tmp_path / "old")
    before = record(old)
    # Its figures are not kept here, so it runs again.
    command(tmp_path, *OmegaConf.load(old / ".hydra/overrides.yaml"), "hydra.run.dir=old")
    assert (record(old)["identity"], record(old)["attempts"]) == (before["identity"], 2)
    assert (
        metrics(old)["prior"]["hash"]
        == metrics(Path(__file__).parents[1] / "released/run-format-2")["prior"]["hash"]
    )


def test_a_killed_job_is_listed_and_a_users_own_group_can_be_swept(home, first):
    (home / "sites/site").mkdir(parents=True)
    for name, count in ("slow", 2000), ("fast", 1):
        (home / f"sites/site/{name}.yaml").write_text(
            f"# @package _global_\nobservations: {{count: {count}}}\n"
        )
    (home / "dying.py").write_text(
        """
import os

def run(job):
    if job.simulated.count > 1:
        os.kill(os.getpid(), 9)
    return {}
"""
    )
    line = [
        "-m",
        "--config-dir",
        "sites",
        "hydra/launcher=local",
        "+site=slow,fast",
        "study._target_=dying.run",
    ]
    # submitit waits 15 seconds for the result of a job that has ended without one.
    (script := home / "impatient.py").write_text(
        """
import submitit
from latentinv.app.cli import main

submitit.Job._results_timeout_s = 1
main()
"""
    )
    line += ["logger=none", "hydra.sweep.dir=killed"]
    errors = command(home, *line, name=script, status=1).stderr
    assert "#0 +site=slow" in errors
    assert [record(home / f"killed/{n}")["status"] for n in (0, 1)] == ["failed", "finished"]


def test_a_queued_job_runs_the_config_that_it_was_submitted_with(home, first):
    config = home / "live/noise/mine.yaml"
    config.parent.mkdir(parents=True)
    config.write_text("defaults: [white]\nstd: 0.25\n")
    line = ["-m", "--config-dir", "live", *TINY, *QUICK, "noise=mine", "operator=blur,identity"]
    sweep = forked(home, "latentinv", *line, "hydra.sweep.dir=frozen")
    try:
        wait_for(lambda: (home / "frozen/0/run.json").exists())
        config.write_text("defaults: [white]\nstd: 0.5\n")
        assert not (home / "frozen/1").exists()
        sweep.join(400)
    finally:
        sweep.kill()
    assert sweep.exitcode == 0
    assert OmegaConf.load(home / "frozen/1/.hydra/config.yaml").noise.std == 0.25


def test_shards_merge_into_the_result_of_one_job(home, first):
    line = [*TINY, *QUICK, "observations.count=36", "baselines=[tikhonov]"]
    command(home, *line, "hydra.run.dir=whole", figures=False)
    shards = ["-m", *line, "observations.shards=2", "hydra.sweep.dir=shards"]
    command(home, *shards, "observations.shard=0", figures=False)
    assert "shards [1]" in command(home, "shards", name="latentinv-merge", status=1).stderr
    command(home, *shards, "observations.shard=range(2)", figures=False)
    command(home, "shards", name="latentinv-merge")
    assert_same_result(home / "shards/merged", home / "whole")
    assert metrics(home / "shards/merged")["coverage"] == metrics(home / "whole")["coverage"]
    joined, whole = li.load_posterior(home / "shards"), li.load_posterior(home / "whole")
    torch.testing.assert_close(joined.sample(2), whole.sample(2))


def test_optuna_gets_the_objective(home, first):
    sweeper = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=3"]
    line = ["-m", *sweeper, *TINY, *QUICK, "noise.std=interval(0.05,2)", "hydra.sweep.dir=tuned"]
    command(home, *line, figures=False)
    best = OmegaConf.load(home / "tuned/optimization_results.yaml").best_value
    assert best == max(metrics(home / f"tuned/{number}")["psnr"] for number in range(3))


@pytest.mark.slow
def test_two_processes_train_each_job_of_a_sweep_once(tmp_path, home, first):
    line = [
        "-m",
        *TINY,
        "trainer.devices=2",
        "model.latent_dim=3,2",
        "hydra.sweep.dir=ddp",
        "logger=none",
    ]
    (tmp_path / "ranked.py").write_text(
        """
from pathlib import Path
import torch
from latentinv.priors.networks import MLP

def note(module, inputs):
    if torch.distributed.is_initialized():
        Path(f"rank {torch.distributed.get_rank()} of {inputs[0].shape[1]}").touch()

class Ranked(MLP):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.decoder.register_forward_pre_hook(note)
"""
    )
    command(tmp_path, *line, "model._target_=ranked.Ranked", name="latentinv-train", fresh=True)
    assert len(list(tmp_path.glob("rank [01] of [23]"))) == 4
    assert sorted(path.name for path in (tmp_path / "ddp").glob("[!.]*/")) == ["0", "1"]
    assert not (tmp_path / "outputs/sweeps").exists()
    two, one = (
        torch.load(path / "prior.ckpt")["report"] for path in (tmp_path / "ddp/0", home / "first")
    )
    assert [row["step"] for row in two["history"]] == [row["step"] for row in one["history"]]
    assert two["validation_elbo"] == pytest.approx(one["validation_elbo"], abs=3)


LONG = [*TINY, "trainer.max_epochs=150", "trainer.residual_steps=100", "observations.count=20"]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    command(folder, *LONG, "logger=none", "hydra.run.dir=run")
    return folder / "run"


@pytest.mark.slow
def test_kills_at_random_moments_change_nothing(tmp_path, undisturbed):
    """Work is saved often, and every other kill waits for a file that is being written."""
    (script := tmp_path / "saving.py").write_text(
        """
import torch
from latentinv.system import checkpointing
from latentinv.app.cli import main
from latentinv.training import callbacks

torch.set_num_threads(1)
checkpointing.SECONDS = callbacks.SECONDS = 0.2
main()
"""
    )
    line, lots, kills = [*LONG, "logger=none", "hydra.run.dir=run"], random.Random(0), 0
    whole = metrics(undisturbed)["timings"]["total"]
    places = (tmp_path / str(number) for number in itertools.count())
    (place := next(places)).mkdir()
    while kills < 20:
        job = forked(place, script, *line)
        job.join(lots.uniform(0.05, 0.3) * whole)
        deadline = time.monotonic() + kills % 2
        while job.is_alive() and time.monotonic() < deadline:
            if any(".partial" in name for _, _, names in os.walk(place) for name in names):
                break
            time.sleep(0.002)
        job.kill()
        job.join()
        assert job.exitcode in (0, -signal.SIGKILL)
        if job.exitcode == 0:
            assert_same_result(place / "run", undisturbed)
            (place := next(places)).mkdir()
        else:
            kills += 1
    command(place, *line)
    assert_same_result(place / "run", undisturbed)
    assert not list((place / "run").rglob("*.partial*"))


@pytest.mark.slow
def test_ctrl_c_and_sigterm_resume_in_the_same_wandb_run(tmp_path, undisturbed):
    line, ids = [*LONG, "hydra.run.dir=run"], set()
    stages = {
        "outputs/priors/*/state/last.ckpt": signal.SIGTERM,
        "run/unfinished/inversion-state/0.pt": signal.SIGINT,
    }
    for mark, sent in stages.items():
        with started(tmp_path, *line) as job:
            wait_for(lambda mark=mark: any(tmp_path.glob(mark)))
            job.send_signal(sent)
            job.communicate()
        assert job.returncode == 128 + sent
        assert record(tmp_path / "run")["status"] == "interrupted"
        ids.add(record(tmp_path / "run")["id"])
    command(tmp_path, *line, figures=False)
    assert_same_result(tmp_path / "run", undisturbed)
    runs = offline_folders(tmp_path)
    assert len(runs) == 3
    assert {run.name.rpartition("-")[2] for run in runs} == ids

    sync(tmp_path, server := Server())
    server.stop()
    (run,), history = (
        server.runs.values(),
        torch.load(undisturbed / "prior.ckpt")["report"]["history"],
    )
    assert run.steps == [row["step"] for row in history]
    assert run.exit_code == 0
