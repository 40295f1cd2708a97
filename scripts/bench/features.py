"""Whole runs, stage by stage, through the command and through Python."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from bench import scaling
from bench.dashboard import build_seconds
from bench.kernels import in_turn
from problems import header, row

import latentinv as li
from latentinv.results.nested import read_json

INFERENCE = {
    "setup": "Operator set-up",
    "sampling": "Sampling",
    "local_residual": "Local residual",
    "map": "MAP",
    "evidence": "Evidence",
    "fit_check": "Fit check",
    "summaries": "Pixel summaries",
}
STAGES = INFERENCE | {"baselines": "Baselines", "figures": "Figures"}


def _command(folder, *arguments, check=True):
    line = [Path(sys.executable).with_name("latentinv"), *arguments]
    offline = os.environ | {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    subprocess.run(line, cwd=folder, env=offline, check=check, capture_output=True)


def start_up(inputs):
    with tempfile.TemporaryDirectory() as folder:
        works = {
            "`import torch`": partial(subprocess.run, [sys.executable, "-c", "import torch"]),
            "`--help`": partial(_command, folder, "--help"),
            "An unknown operator": partial(_command, folder, "operator=blurr", check=False),
            "A negative noise level": partial(_command, folder, "noise.std=-1", check=False),
        }
        found = in_turn(list(works.values()), 3)
    print("\n### Seconds to start\n")
    header(*works)
    row(*(f"{own:.2f}" for own in found))
    measured = f"{found[0] / max(found[1:]):.1f}x"
    return [("`--help`, or a config error", "Importing torch", "Faster", measured)]


def _through_command(folder, name, overrides):
    start = time.perf_counter()
    _command(folder, *overrides, f"hydra.run.dir={name}")
    total = time.perf_counter() - start
    return read_json(Path(folder, name, "metrics.json"))["timings"] | {"total": total}


def _through_python(prior, x, operator, std, **options):
    noise, start = li.GaussianNoise(std), time.perf_counter()
    post = li.invert(li.simulate(x, operator, noise), operator, noise, prior, **options)
    return post.seconds | {"total": time.perf_counter() - start}


def runs(inputs):
    args, found, shape = inputs.args, {}, inputs.prior.shape
    digits = [f"checkpoint='{args.checkpoint}'", "dataset=mnist", f"dataset.root='{args.root}'"]
    digits += ["operator.angles=9", "noise.std=0.15"]
    with tempfile.TemporaryDirectory() as folder:
        for name, count, more in ("1", 1, []), ("1, no W&B", 1, ["logger=none"]), ("100", 100, []):
            overrides = [*digits, *more, f"observations.count={count}"]
            found[f"Command, {name}"] = _through_command(folder, f"run{len(found)}", overrides)
        for count in 1, 16:
            problem = inputs.digits[:count], li.operators.Tomography(shape, 9), 0.15
            found[f"Python, {count}"] = _through_python(inputs.prior, *problem)
        if inputs.head:
            overrides = [f"checkpoint='{args.head}'", "experiment=head_ct", "observations.count=1"]
            overrides += [f"dataset.path='{args.slices}'"]
            overrides += ["operator.angles=12", "baselines=[tikhonov,fbp,gaussian]"]
            found["Command, head"] = _through_command(folder, "head", overrides)
            problem = inputs.slices[:1], li.operators.Tomography(inputs.head.shape, 12), 63.75
            sampler = li.samplers.Langevin(chains=16, max_draws=128)
            found["Python, head"] = _through_python(inputs.head, *problem, sampler=sampler)
        pages = [build_seconds(Path(folder, "run0"), count) for count in (10, 500)]
    print("\n### Seconds for each stage\n")
    header("", *found)
    for own in found.values():
        own["rest"] = own["total"] - sum(own.get(key, 0) for key in STAGES)
    for key, name in (STAGES | {"rest": "Imports, files and W&B", "total": "Total"}).items():
        row(name, *(f"{own[key]:.1f}" if key in own else "" for own in found.values()))
    print("\nThe dashboard takes {:.1f} s for 10 runs, and {:.1f} s for 500.".format(*pages))
    many = found["Command, 100"]
    share = 1 - sum(many[key] for key in INFERENCE) / many["total"]
    return [("Time outside inference", "A run of 100", "At most 25%", f"{share:.0%}")]


def readers_and_operators(inputs):
    print("\n### Readers and operators\n")
    scaling.main()
    return []
