"""Running the commands as a user does."""

import json
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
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


def _isolated(folder):
    """The environment of a user whose home is `folder`."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("WANDB_")}
    environment |= {"HOME": str(folder), "WANDB_ERROR_REPORTING": "false"}
    # Should a run ever try to go online, it finds only a closed port on this machine.
    environment |= {"WANDB_BASE_URL": "http://127.0.0.1:9", "GLOO_SOCKET_IFNAME": "lo"}
    environment.pop("NETRC", None)
    return environment | {"MPLCONFIGDIR": matplotlib.get_cachedir(), "OMP_NUM_THREADS": "1"}


def started(folder, *arguments, name="latentinv", variables=None, **options):
    environment = _isolated(folder) | (variables or {})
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


def _run_captured(folder, program, arguments, environment, output):
    os.environ.clear()
    os.environ.update(environment)
    for descriptor in 1, 2:
        os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), descriptor)
    _run_here(folder, program, arguments)


def _fork(target, *arguments):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["latentinv.training.train", "latentinv.app.studies.inversion"])
    process = context.Process(target=target, args=arguments)
    process.start()
    return process


def forked(folder, program, *arguments):
    """A console script, or the path of a Python one, in a fork that has done the slow imports."""
    return _fork(_run_here, folder, program, arguments)


def output_of(folder, *arguments, name="latentinv", status=0, variables=None, timeout=120):
    """All that a command prints. It runs in a fork, which is quicker than `command`."""
    environment = _isolated(folder) | (variables or {})
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as output:
        process = _fork(_run_captured, folder, name, arguments, environment, output.name)
        try:
            process.join(timeout)
        finally:
            process.kill()
        text = output.read()
    assert process.exitcode == status, text
    return text


def in_process(folder, program, *arguments):
    process = forked(folder, program, *arguments)
    try:
        process.join(400)
    finally:
        process.kill()
    assert process.exitcode == 0, [program, *arguments]
