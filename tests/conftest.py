import os
import pickle
import signal

import pytest
import torch
from commands import TINY, command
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
def shared(tmp_path_factory):
    """The temporary folder of all workers."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


def once(file, make):
    """What `make` returns to the first worker that asks."""
    with FileLock(file.with_suffix(".lock")):
        if not file.exists():
            file.write_bytes(pickle.dumps(make()))
    return pickle.loads(file.read_bytes())


def small_prior(phantoms, residual_steps):
    return li.train(
        phantoms.images("train"),
        latent_dim=6,
        value_range=(0, 1),
        options={"hidden": [96, 96]},
        max_epochs=60,
        batch_size=128,
        shift=0,
        residual_steps=residual_steps,
        progress=False,
    )


@pytest.fixture(scope="session")
def trained(phantoms, shared):
    """A small but real prior, in [0, 1]."""
    return once(shared / "trained.pickle", lambda: small_prior(phantoms, 400))


@pytest.fixture(scope="session")
def briefly_trained(phantoms, shared):
    """The same with a less sharp residual, from which expectation propagation gains less."""
    return once(shared / "briefly_trained.pickle", lambda: small_prior(phantoms, 100))


@pytest.fixture(scope="session")
def home(shared):
    """The working folder of all workers, whose cache holds the tiny prior once `first` has run."""
    (folder := shared / "a folder é").mkdir(exist_ok=True)
    return folder


@pytest.fixture(scope="session")
def first(home, shared):
    """What the main job printed, with W&B and the baselines, in an interpreter of its own."""
    line = [*TINY, "hydra.run.dir=first"]
    return once(shared / "first.pickle", lambda: command(home, *line, fresh=True))
