import os

import pytest
import torch
from commands import TINY, command

import latentinv as li

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")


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
    """A working folder, whose cache holds the tiny prior once `first` has run."""
    return tmp_path_factory.mktemp("a folder é")


@pytest.fixture(scope="session")
def first(home):
    return command(home, *TINY, "hydra.run.dir=first")
