"""Which family `model=auto` picks, and that earlier commands keep their results."""

import inspect

import numpy as np
import pytest
import torch
from commands import command
from jobs import composed

import latentinv as li
from latentinv.app.folder import RunFolder
from latentinv.app.record import Request, determining
from latentinv.app.sizing import resolution, resolved
from latentinv.priors.denoising.network import Denoiser
from latentinv.training.family import alignment, family_for
from latentinv.training.settings import DENOISING

SCENES = li.data.Leaves(60, 30).images("train")[:]
FILES = "dataset=files", "dataset.path=scenes.npy"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("scenes.npy", SCENES)


@pytest.mark.parametrize("share", [0.0, 0.2, 0.6])
def test_alignment_is_the_share_of_variance_that_images_have_in_common(share):
    common = torch.randn(1, 1, 8, 8)
    images = share**0.5 * (common - common.mean()) / common.std()
    images = images + (1 - share) ** 0.5 * torch.randn(128, 1, 8, 8)
    exposed = images * torch.rand(128, 1, 1, 1).add(0.1) + torch.randn(128, 1, 1, 1)
    # The mean of 128 x 64 products, each with a variance below one, and four standard errors.
    assert alignment(exposed) == pytest.approx(share, abs=4 / (128 * 64) ** 0.5)


def test_the_images_decide():
    for kind in li.data.Phantoms, li.data.Discs:
        assert not family_for(kind(96, 30).images("train")).denoising
    assert family_for(SCENES).denoising
    assert family_for([SCENES[0, :, :9], SCENES[1, :, :8]]).denoising
    assert not family_for(SCENES[..., :30]).denoising
    assert not family_for(SCENES.view(30, 1, 1, -1)).denoising


@pytest.mark.parametrize(
    ("overrides", "networks", "reason"),
    [
        ("", "Denoiser", "not aligned"),
        ("model.latent_dim=256", "Pyramid", "model.latent_dim"),
        ("model.hidden=[64]", "MLP", "model.hidden"),
        ("trainer.residual_steps=100", "Pyramid", "residual_steps"),
        ("noise=poisson", "Denoiser", "not aligned"),
        ("operator=transmission", "Denoiser", "not aligned"),
        ("sampler=mala", "Pyramid", "MALA"),
        ("algebra=factored", "Pyramid", "algebra"),
        ("prior=manifold", "Pyramid", "manifold"),
        ("experiment=stability", "Pyramid", "stability"),
    ],
)
def test_a_setting_of_the_fixed_size_vae_keeps_it(overrides, networks, reason):
    found = resolution(composed(*FILES, *overrides.split()))
    assert found.values["model"]["_target_"].rpartition(".")[2] == networks
    assert reason in found.reason


def test_the_command_has_pythons_defaults():
    auto, named = (resolved(composed(*FILES, *own)) for own in ([], ["model=denoising"]))
    assert auto == named
    defaults = inspect.signature(Denoiser).parameters
    assert auto["model"]["widths"] == list(defaults["widths"].default)
    assert auto["model"]["blocks"] == defaults["blocks"].default
    assert {key: auto["trainer"][key] for key in DENOISING} == DENOISING
    assert auto["sampler"]["chains"] == 4
    assert auto["sampler"]["tolerance"] == li.samplers.Langevin().tolerance
    assert resolved(composed("model=denoising"))["model"] == auto["model"]


def test_new_settings_leave_a_fixed_size_job_as_it_was():
    values = resolved(composed("observations=file"))
    assert values["model"].keys() == {"_target_", "latent_dim", "latent_std", "hidden"}
    new = {"sampler.tolerance", "baseline.dpir.weight", "observations.shape"}
    assert not new & determining(values).keys()


def test_a_folder_that_auto_began_with_the_fixed_size_vae_keeps_it(tmp_path):
    line = [*FILES, "logger=none", "hydra.run.dir=run"]
    earlier = resolved(composed(*FILES, "logger=none", "model=conv"))
    folder = RunFolder(Request(earlier, tmp_path / "run", choices={"model": "auto"}))
    folder.begin()
    (folder.path / "metrics.json").write_text("{}")
    folder.finish()
    assert "Skipping" in command(tmp_path, *line).both


@pytest.mark.slow
def test_python_says_what_it_chose(capsys):
    prior = li.train(SCENES, max_steps=1)
    assert "chose the denoising VAE, because the examples are not" in capsys.readouterr().err
    assert prior.at((1, 5, 7)).shape == (1, 5, 7)
    with pytest.raises(li.InputError, match="takes no latent_dim"):
        li.train(SCENES, 8, model="denoising")
