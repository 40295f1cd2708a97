"""Training the denoising prior: interrupted, and on several devices."""

import pytest
import torch

import latentinv as li
from latentinv.priors.denoising.network import Denoiser
from latentinv.training.denoising import train
from latentinv.training.settings import DENOISING, Means, Settings

IMAGES = li.data.Leaves(24, 30).images("train")[:]
SETTINGS = Settings(
    Denoiser, {"widths": [8, 8], "blocks": 1}, value_range=(0, 1), max_steps=30, **DENOISING
)


@pytest.fixture(autouse=True)
def _short_epochs(monkeypatch):
    monkeypatch.setattr(train, "EPOCH_STEPS", 10)


def test_a_resumed_training_equals_an_uninterrupted_one(tmp_path):
    def interrupt(row):
        if row["step"] == 20:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        train.fit_denoising(IMAGES, SETTINGS, Means("cpu", 1, False, tmp_path, interrupt))
    assert torch.load(tmp_path / "last.ckpt")["global_step"] == 10
    resumed = train.fit_denoising(IMAGES, SETTINGS, Means("cpu", 1, False, tmp_path))
    whole = train.fit_denoising(IMAGES, SETTINGS, Means("cpu", 1, False))
    assert (resumed.digest, resumed.report) == (whole.digest, whole.report)


@pytest.mark.slow
def test_two_processes_train_as_well_as_one(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    one, two = (train.fit_denoising(IMAGES, SETTINGS, Means("cpu", n, False)) for n in (1, 2))
    assert [row["step"] for row in two.report["history"]] == [10, 20, 30]
    assert len({row["validation_loss"] for row in two.report["history"]}) == 3
    # Each process draws its own patches, so the weights differ, though not their quality.
    assert two.digest != one.digest
    assert two.report["validation_psnr"] == pytest.approx(one.report["validation_psnr"], abs=0.3)
