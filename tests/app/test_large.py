"""Defaults for large images, and the Helsinki challenge's scans."""

import numpy as np
import pytest
import torch
from commands import command, metrics
from hydra import compose, initialize_config_dir
from scans import write_scan, write_truth

import latentinv as li
from latentinv.app.cli import CONF
from latentinv.app.sizing import _resolved, resolved
from latentinv.data import htc2022
from latentinv.diagnostics.segmentation import mcc, otsu, reliability
from latentinv.inference.plan import LARGE_MAX_DRAWS
from latentinv.training.settings import SPATIAL


@pytest.mark.parametrize(
    ("overrides", "networks", "batch"),
    [
        ("", "MLP", 256),
        ("model=conv", "Conv", 256),
        ("dataset.size=64", "Pyramid", 16),
        ("dataset.size=256 model=conv trainer.batch_size=8", "Pyramid", 8),
        ("dataset.size=64 model=mlp", "MLP", 256),
        ("dataset.size=64 model.hidden=[64]", "MLP", 256),
        ("dataset=files dataset.path=large.npy", "Pyramid", 16),
        ("dataset=files dataset.path=small.npy", "MLP", 256),
        ("checkpoint=large.ckpt", "Pyramid", 16),
        ("dataset=files dataset.path=absent.npy", "MLP", 256),
    ],
)
def test_defaults_follow_the_size_of_the_images(overrides, networks, batch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("large.npy", np.zeros((30, 70, 60)))
    np.save("small.npy", np.zeros((30, 20, 60)))
    torch.save({"format": 2, "vae": {}, "shape": (1, 70, 60)}, "large.ckpt")
    with initialize_config_dir(str(CONF), version_base="1.3"):
        values = resolved(compose("config", overrides.split()))
    assert values["model"]["_target_"].rpartition(".")[2] == networks
    assert values["trainer"]["batch_size"] == batch


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder, discs = tmp_path_factory.mktemp("scans"), li.data.Discs().images("test")[:2]
    write_scan(folder / "htc2022_01a_full.mat", discs[0], np.arange(0, 361, 3.0), "CtDataFull")
    write_scan(
        folder / "htc2022_01b_limited.mat", discs[1], np.arange(320, 411, 2.0), "CtDataLimited"
    )
    for name, disc in zip(("01a_full", "01b"), discs, strict=True):
        write_truth(folder / f"htc2022_{name}_recon_fbp_seg.mat", disc)
    for number in range(9):
        (folder / f"htc2022_{number}_recon_fbp_seg.png").touch()
    return folder, discs


def test_scans_are_read_with_their_arcs_and_corrected(scans):
    folder, discs = scans
    full, limited = htc2022.read_scans(folder)
    assert (full.span, limited.span) == (360, 90)
    for scan, disc in (limited, discs[1]), (full.arc(330, 60), discs[0]):
        y, operator = scan.reduced(128, 100)
        assert (y - operator(disc)).abs().max() < 0.01
    with pytest.raises(li.InputError, match="does not cover 90° from 0°"):
        limited.arc(0, 90)
    with pytest.raises(li.InputError, match="expected a scan"):
        htc2022.read_scans(folder / "htc2022_01b_recon_fbp_seg.mat")


@pytest.mark.slow
def test_the_experiment_segments_a_folder_of_scans(scans, tmp_path):
    command(
        tmp_path,
        *("experiment=htc2022", f"observations.path={scans[0]}", "logger=none"),
        *(f"observations.truth_path={scans[0]}", "hydra.run.dir=run", "dataset.size=32"),
        *("dataset.count=1000", "model.latent_dim=16", "trainer.max_epochs=25"),
        *("trainer.residual_steps=40", "sampler.chains=4", "noise.std=1.0"),
    )
    with np.load(tmp_path / "run/estimates.npz") as file:
        probability = file["segmentation"]
    assert probability.shape == (2, 512, 512)
    assert 0 == probability.min() < probability.max() == 1
    found = metrics(tmp_path / "run")
    assert min(found["observations"]["mcc"]) > 0.75
    assert found["baselines"]["fbp"]["observations"]["mcc"][0] > 0.85
    assert li.load_posterior(tmp_path / "run").sample(2).shape == (2, 2, 1, 32, 32)


def test_scores_of_a_segmentation():
    found, truth = torch.tensor([[1, 1, 1, 0, 0, 0, 0, 0], [1, 1, 0, 1, 0, 0, 0, 0]]).bool()
    assert mcc(found, truth) == pytest.approx((2 * 4 - 1 * 1) / 15)
    assert (otsu(truth * 0.2 + 0.01 * torch.randn(8)) == truth).all()
    stated = torch.rand(200_000)
    assert reliability(stated, torch.rand(200_000) < stated)["error"] < 0.01
    assert reliability(stated, stated > 0.5)["error"] == pytest.approx(0.275, abs=0.01)


def test_python_has_the_commands_defaults_for_large_images():
    with initialize_config_dir(str(CONF), version_base="1.3"):
        values = resolved(compose("config", ["dataset=files", "dataset.path=x"]))
        large = _resolved(compose("config", ["dataset=files", "dataset.path=x"]), True)
    for found, wanted in (
        (large, SPATIAL | {"max_draws": LARGE_MAX_DRAWS}),
        (values, vars(li.samplers.Langevin())),
    ):
        flat = found["model"] | found["trainer"] | found["sampler"]
        assert {key: flat[key] for key in wanted} == wanted
