"""Against a real Slurm: `scripts/with-slurm pytest -m slurm`."""

import os
import shutil
import subprocess

import numpy as np
import pytest
import torch
from commands import SWEEP, TINY, command, record, started, wait_for

# Without a config of its own, `sbatch` could be that of a shared cluster.
available = shutil.which("sbatch") and "SLURM_CONF" in os.environ
pytestmark = [
    pytest.mark.slow,
    pytest.mark.slurm,
    pytest.mark.skipif(not available, reason="needs a private Slurm"),
]
SLURM = [
    "-m",
    "hydra/launcher=slurm_cpu",
    "hydra.launcher.partition=debug",
    "hydra.launcher.cpus_per_task=1",
]


def finished(sweep):
    try:
        errors = sweep.communicate(timeout=600)[1]
    finally:
        sweep.kill()
    assert sweep.returncode == 0, errors


def test_eighteen_jobs_train_three_priors(tmp_path):
    command(tmp_path, *SLURM, *SWEEP, "hydra.sweep.dir=sweep", timeout=900, fresh=True)
    assert [record(tmp_path / f"sweep/{n}")["status"] for n in range(18)] == ["finished"] * 18
    logs = [path.read_text() for path in (tmp_path / "sweep/.submitit").rglob("*.err")]
    assert sum("Training the prior" in log for log in logs) == 3


def test_training_survives_a_timeout(tmp_path):
    # An epoch takes a fixed time, so training outlasts the first attempt on any machine.
    (tmp_path / "slow.py").write_text(
        """
import os, time
from latentinv.priors.networks import MLP

class Slow(MLP):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        if not os.environ.get("SLURM_RESTART_COUNT"):
            self.encoder.register_forward_hook(lambda *_: time.sleep(1))
"""
    )
    line = [
        *SLURM,
        *TINY,
        "model._target_=slow.Slow",
        "trainer.max_epochs=100",
        "hydra.sweep.dir=sweep",
    ]
    limits = ["hydra.launcher.timeout_min=1", "hydra.launcher.signal_delay_s=5"]
    finished(started(tmp_path, *line, *limits, name="latentinv-train"))
    logs = "".join(path.read_text() for path in (tmp_path / "sweep/.submitit").rglob("*_log.*"))
    assert "this job is timed-out" in logs
    assert logs.count("| 0/200 [") <= 2, "training started over"
    assert record(tmp_path / "sweep/0")["attempts"] == 2
    history = torch.load(tmp_path / "sweep/0/prior.ckpt")["report"]["history"]
    assert [row["step"] for row in history] == list(range(2, 201, 2))
    runs = (tmp_path / "outputs/wandb").glob("offline-run-*")
    assert {run.name.rpartition("-")[2] for run in runs} == {record(tmp_path / "sweep/0")["id"]}


def test_sampling_survives_a_preemption(home, first):
    # The first attempt on Slurm dawdles, so that it is in its first block when it is pre-empted.
    (home / "dawdling.py").write_text(
        """
import os, time
from latentinv.samplers import Langevin

class Dawdling(Langevin):
    def draw(self, *arguments):
        if "SLURM_JOB_ID" in os.environ and not os.environ.get("SLURM_RESTART_COUNT"):
            time.sleep(1)
        return super().draw(*arguments)
"""
    )
    line = [*TINY, "observations.count=20", "sampler._target_=dawdling.Dawdling"]
    line += ["logger=none", "baselines=[]"]
    with started(home, *SLURM, *line, "hydra.sweep.dir=preempted") as sweep:
        wait_for(lambda: any(home.glob("preempted/0/unfinished/inversion-state/0/[0-9].pt")))
        urgent = [
            "sbatch",
            "--partition=urgent",
            "--exclusive",
            "--output=/dev/null",
            "--wrap=true",
        ]
        subprocess.run(urgent, check=True)
        command(home, *line, "hydra.run.dir=not-preempted")
        finished(sweep)
    assert record(home / "preempted/0")["attempts"] == 2
    with (
        np.load(home / "preempted/0/estimates.npz") as one,
        np.load(home / "not-preempted/estimates.npz") as other,
    ):
        np.testing.assert_equal(dict(one), dict(other))
