"""Training whose saved state is damaged starts again."""

import pytest
import torch

from latentinv.priors.architectures import architecture_for
from latentinv.training.settings import Means, Settings
from latentinv.training.train import fit


@pytest.mark.parametrize("name", ["last.ckpt", "local-residual.pt"])
def test_damaged_training_state_is_redone(phantoms, tmp_path, name):
    images, means = phantoms.images("train")[:100], Means("cpu", 1, False, tmp_path)
    brief = {"latent_dim": 2, "options": {"hidden": [8]}, "max_epochs": 2, "residual_steps": 2}
    settings = Settings(architecture_for("mlp", images.shape[1:]), **brief)
    expected = fit(images, settings, means)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:1000])
    found = fit(images, settings, means)
    assert found.digest == expected.digest
    assert torch.equal(found.sample(2), expected.sample(2))
