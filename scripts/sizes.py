"""Time and peak memory of one inversion of a phantom, at several sizes, through the command.

Each size's prior is trained first, or found in the cache, and is not timed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from problems import header, row

PROBLEMS = {
    "blur": ["operator=blur", "noise.std=0.025"],
    "subsampling": ["operator=subsampling", "noise.std=0.025"],
    "tomography": ["operator=tomography", "operator.angles=30", "noise.std=0.1"],
}


def run(name, overrides, folder):
    """The job's metrics, and its peak memory in GiB."""
    line = [Path(sys.executable).with_name(name), *overrides, "logger=none"]
    job = subprocess.Popen([*line, f"hydra.run.dir={folder}"], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(job.pid, 0)
    if status:
        sys.exit(f"{line} failed")
    peak = usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    return json.loads((folder / "metrics.json").read_text()), peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=[32, 64, 128, 256])
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--training", nargs="+", default=[], help="overrides for the training")
    args = parser.parse_args()
    header("size", "problem", "seconds", "GiB", "converged", "PSNR", "coverage")
    for size in args.sizes:
        with tempfile.TemporaryDirectory() as home:
            common = [f"dataset.size={size}", *args.training]
            run("latentinv-train", common, Path(home, "prior"))
            common += [
                f"checkpoint={home}/prior/prior.ckpt",
                "observations.count=1",
                "baselines=[]",
            ]
            for name in args.problems:
                found, peak = run("latentinv", [*common, *PROBLEMS[name]], Path(home, name))
                cost = f"{found['timings']['total']:.0f}", f"{peak:.1f}"
                quality = f"{found['psnr']:.1f}", f"{found['coverage']:.3f}"
                row(size, name, *cost, "yes" if found["converged"] else "no", *quality)


if __name__ == "__main__":
    main()
