"""Time and size of the dashboard for many runs, made from one by changing its arrays."""

import argparse
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml

from latentinv.results.nested import read_json, read_yaml, write_json


def copy_run(source, target, number):
    """No two copies share an image or a figure, which would flatter the page's size."""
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


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("run", type=Path)
    arguments.add_argument("--count", type=int, default=500)
    arguments.add_argument("--out", type=Path, help="keep the page here")
    args = arguments.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for number in range(args.count):
            copy_run(args.run, Path(folder, str(number)), number)
        start, out = time.perf_counter(), args.out or Path(folder)
        subprocess.run(["latentinv-compare", folder, "--out", out], check=True, capture_output=True)
        size = (out / "index.html").stat().st_size / 1e6
        print(f"{args.count} runs: {time.perf_counter() - start:.1f} s, {size:.1f} MB")


if __name__ == "__main__":
    main()
