"""Running the commands as a user does."""

import json
import multiprocessing
import os
import runpy
import subprocess
import sys
import time
from importlib.metadata import entry_points
from pathlib import Path

import matplotlib

TINY = [
    *("dataset.size=8", "dataset.count=600", "model.latent_dim=3", "observations.count=2"),
    *("trainer.max_epochs=10", "trainer.residual_steps=20", "model.hidden=[64]"),
]
QUICK = ["logger=none", "baselines=[]", "sampler.chains=8", "sampler.max_draws=8"]
SWEEP = [
    *(*TINY, *QUICK, "observations.count=1", "model.latent_dim=2,3,4"),
    *("operator=blur,tomography,subsampling", "sampler=langevin,pcn"),
]


def started(folder, *arguments, name="latentinv", **options):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("WANDB_")}
    environment |= {"HOME": str(folder), "WANDB_ERROR_REPORTING": "false"}
    # Should a run ever try to go online, it finds only a closed port on this machine.
    environment |= {"WANDB_BASE_URL": "http://127.0.0.1:9", "GLOO_SOCKET_IFNAME": "lo"}
    environment |= {"MPLCONFIGDIR": matplotlib.get_cachedir(), "OMP_NUM_THREADS": "1"}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    line = [Path(sys.executable).with_name(name), *map(str, arguments)]
    return subprocess.Popen(
        line, cwd=folder, env=environment, stdin=subprocess.DEVNULL, text=True, **options
    )


def command(folder, *arguments, name="latentinv", status=0, timeout=400, **options):
    with started(folder, *arguments, name=name, **options) as process:
        try:
            output, errors = process.communicate(timeout=timeout)
        finally:
            process.kill()
    assert process.returncode == status, errors
    return subprocess.CompletedProcess(arguments, status, output, errors)


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def record(folder):
    return json.loads((folder / "run.json").read_text())


def wait_for(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def _run_here(folder, program, arguments):
    os.chdir(folder)
    sys.argv = [str(program), *arguments]
    if isinstance(program, Path):
        sys.path.insert(0, str(program.parent))
        runpy.run_path(str(program), run_name="__main__")
    else:
        entry_points(group="console_scripts")[program].load()()


def forked(folder, program, *arguments):
    """A console script, or the path of a Python one, in a fork that has done the slow imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["latentinv.training.train", "latentinv.app.studies.inversion"])
    process = context.Process(target=_run_here, args=(folder, program, arguments))
    process.start()
    return process


def in_process(folder, program, *arguments):
    process = forked(folder, program, *arguments)
    try:
        process.join(400)
    finally:
        process.kill()
    assert process.exitcode == 0, [program, *arguments]
