"""A job gets the devices and the memory that the user chose, or stops with a message."""

import warnings

import pytest
import torch
from commands import command, metrics, record
from jobs import composed

from latentinv.app.launch import launch
from latentinv.app.record import Request
from latentinv.app.sizing import resolved
from latentinv.errors import InputError

STUDY = """
import os

def run(job):
    return {"visible": os.environ.get("CUDA_VISIBLE_DEVICES")}
"""
JOB = ["study._target_=own.run", "logger=none"]
# No machine has these cards.
ABSENT = {"CUDA_VISIBLE_DEVICES": "97,95"}


@pytest.mark.slow
def test_local_gpu_keeps_the_chosen_cards_and_does_not_fall_back_to_the_cpu(tmp_path):
    (tmp_path / "own.py").write_text(STUDY)
    line = ["-m", "hydra/launcher=local_gpu", "trainer.accelerator=cpu,auto", "hydra.sweep.dir=s"]
    errors = command(tmp_path, *line, *JOB, variables=ABSENT, status=1, fresh=True).stderr
    assert metrics(tmp_path / "s/0")["visible"] == "97,95"
    assert record(tmp_path / "s/1")["status"] == "failed"
    assert "finds no CUDA device" in errors


@pytest.mark.parametrize(
    "launcher",
    [
        "slurm_gpu",
        "slurm_gpu hydra.launcher.gpus_per_node=1",
        "slurm_cpu hydra.launcher.gres=gpu:1",
    ],
)
def test_a_slurm_job_that_finds_no_gpu_stops(tmp_path, launcher):
    (tmp_path / "own.py").write_text(STUDY)
    line = f"hydra/launcher={launcher}".split()
    output = command(tmp_path, *line, *JOB, variables=ABSENT, status=1).both
    assert "finds no CUDA device" in output
    assert len(output.splitlines()) == 1


def test_a_card_without_kernels_is_refused_with_the_build_to_install(tmp_path, monkeypatch):
    def ones(*_, **options):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", ones)
    with pytest.raises(InputError, match=r"no kernel image.*CUDA 12\.6"):
        launch(Request(resolved(composed("logger=none")), tmp_path))


def test_a_driver_that_is_too_old_is_named(tmp_path, monkeypatch):
    def is_available():
        warnings.warn("CUDA initialization: The NVIDIA driver is too old. Update it", stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    with pytest.raises(InputError, match=r"driver is too old.*CUDA 12\.6"):
        launch(Request(resolved(composed("logger=none", "trainer.accelerator=gpu")), tmp_path))


@pytest.mark.parametrize(
    ("preset", "given", "expected"),
    [
        ("slurm_cpu", "hydra.launcher.partition=small", {"mem_gb": 4, "cpus_per_task": 4}),
        ("slurm_gpu", "trainer.devices=2", {"mem_gb": 16, "gres": "gpu:2"}),
        ("slurm_gpu", "hydra.launcher.mem_gb=64", {"mem_gb": 64}),
        ("slurm_cpu", "hydra.launcher.mem_per_cpu=2G", {"mem_gb": None}),
        ("slurm_gpu", "hydra.launcher.mem_per_gpu=8G", {"mem_gb": None}),
        ("slurm_gpu", "+hydra.launcher.additional_parameters.mem-per-cpu=2G", {"mem_gb": None}),
        ("slurm_gpu", "hydra.launcher.cpus_per_gpu=8", {"cpus_per_task": None}),
        ("slurm_gpu", "hydra.launcher.gpus_per_node=2", {"gres": None}),
    ],
)
def test_a_presets_resources_give_way_to_the_users(preset, given, expected):
    launcher = composed(f"hydra/launcher={preset}", given, return_hydra_config=True).hydra.launcher
    assert {name: launcher[name] for name in expected} == expected
