"""Running the commands as a user does.

`command` runs one to its end. `started` and `forked` are for tests that interfere with one.
"""

import json
import multiprocessing.forkserver
import os
import runpy
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from unittest.mock import patch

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


@dataclass
class Printed:
    stdout: str
    stderr: str

    @property
    def both(self):
        return self.stdout + self.stderr


def command(
    folder, *arguments, name="latentinv", status=0, timeout=400, fresh=False, **options
) -> Printed:
    """Run a console script, or the path of a Python one, and require its exit `status`.

    It runs in a fork, which saves the seconds that imports take; `forked` has the `options`. Ask
    for a `fresh` interpreter where imports, launchers or further Python processes are the point.
    """
    with tempfile.TemporaryDirectory() as place:
        paths = Path(place, "stdout"), Path(place, "stderr")
        with paths[0].open("w") as stdout, paths[1].open("w") as stderr:
            if fresh:
                own = started(
                    folder, *arguments, name=name, stdout=stdout, stderr=stderr, **options
                )
            else:
                own = forked(folder, name, *arguments, outputs=paths, **options)
        try:
            own.wait(timeout) if fresh else own.join(timeout)
            found = own.returncode if fresh else own.exitcode
        finally:
            own.kill()
        printed = Printed(*(path.read_text("utf-8") for path in paths))
    assert found == status, f"{name} {arguments} ended with {found}:\n{printed.both}"
    return printed


def started(folder, *arguments, name="latentinv", variables=None, **options):
    """A console script in a new interpreter, as a `subprocess.Popen`."""
    environment = _isolated(folder) | (variables or {})
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    line = [Path(sys.executable).with_name(name), *map(str, arguments)]
    return subprocess.Popen(
        line, cwd=folder, env=environment, stdin=subprocess.DEVNULL, text=True, **options
    )


def forked(folder, program, *arguments, variables=None, figures=True, outputs=()):
    """A console script, or the path of a Python one, as a `multiprocessing.Process`.

    Rendering its `figures` takes half the time of a tiny job. `outputs` are the files for its
    standard output and error.
    """
    given = folder, program, arguments, _isolated(folder) | (variables or {}), figures, outputs
    process = _server().Process(target=_run_here, args=given)
    process.start()
    return process


@cache
def _server():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["preloaded"])
    # The server does not take over `sys.path`.
    path = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
    with patch.dict(os.environ, _isolated(Path.home()) | {"PYTHONPATH": os.pathsep.join(path)}):
        multiprocessing.forkserver.ensure_running()
    return context


def _run_here(folder, program, arguments, environment, figures, outputs):
    import numpy as np
    import torch

    from latentinv.reporting.canvas import Album

    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    # With the server's random state, two forks would agree even on what a job forgot to seed.
    torch.default_generator.seed()
    np.random.seed()
    if not figures:
        Album.save = lambda *_: None
    sys.argv = [str(program), *map(str, arguments)]
    if isinstance(program, Path):
        sys.path.insert(0, str(program.parent))
        runpy.run_path(str(program), run_name="__main__")
    else:
        sys.exit(entry_points(group="console_scripts")[program].load()())


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def record(folder):
    return json.loads((folder / "run.json").read_text())


def wait_for(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
