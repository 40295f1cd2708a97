import json
import os
import signal

import pytest
import torch
from commands import TINY, Printed, command
from filelock import FileLock

import latentinv as li


def pytest_configure():
    # Workers start after this and inherit it. Each has one core.
    os.environ.update(OMP_NUM_THREADS="1", WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
    torch.set_num_threads(1)
    # A script's background job ignores Ctrl-C, and so would the commands that a test interrupts.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def phantoms():
    return li.data.Phantoms(size=12, count=4000)


@pytest.fixture(scope="session")
def trained(phantoms):
    """A small but real prior, in [0, 1]."""
    return li.train(
        phantoms.images("train"),
        latent_dim=6,
        value_range=(0, 1),
        options={"hidden": [96, 96]},
        max_epochs=60,
        batch_size=128,
        shift=0,
        residual_steps=400,
        progress=False,
    )


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """The working folder of all workers, whose cache holds the tiny prior once `first` has run."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "a folder é"
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture(scope="session")
def first(home):
    """What the main job printed, with W&B and all baselines, in an interpreter of its own."""
    with FileLock(home / "first.lock"):
        if not (file := home / "first.json").exists():
            printed = command(home, *TINY, "hydra.run.dir=first", fresh=True)
            file.write_text(json.dumps(vars(printed)))
    return Printed(**json.loads(file.read_text()))
