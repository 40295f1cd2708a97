"""The time to build the dashboard for many runs, made from one by changing its arrays."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml

from latentinv.results.nested import read_json, read_yaml, write_json


def copy_run(source, target, number):
    """No two copies share an image or a figure, which would flatter the page."""
    rng = np.random.default_rng(number)
    shutil.copytree(source / ".hydra", target / ".hydra")
    config = read_yaml(source / ".hydra/config.yaml")
    config["seed"], config["model"]["latent_dim"], config["noise"]["std"] = (
        number % 5,
        2 + number // 5 % 25,
        1 + number // 125,
    )
    (target / ".hydra/config.yaml").write_text(yaml.safe_dump(config))
    for name in "estimates.npz", "baselines.npz":
        with np.load(source / name) as file:
            changed = {
                key: own * rng.uniform(0.9, 1, own.shape).astype("f4")
                for key, own in file.items()
                if key != "truth"
            }
            np.savez(target / name, **dict(file) | changed)
    metrics = read_json(source / "metrics.json")
    metrics["observations"]["psnr"] = [
        own + rng.normal() for own in metrics["observations"]["psnr"]
    ]
    write_json(metrics, target / "metrics.json")
    write_json(read_json(source / "run.json") | {"files": {}}, target / "run.json")


def build_seconds(run, count):
    with tempfile.TemporaryDirectory() as folder:
        for number in range(count):
            copy_run(run, Path(folder, str(number)), number)
        start, command = time.perf_counter(), Path(sys.executable).with_name("latentinv-compare")
        subprocess.run([command, folder, "--out", folder], check=True, capture_output=True)
        return time.perf_counter() - start
