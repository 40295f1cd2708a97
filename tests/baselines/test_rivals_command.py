"""The learned and the external baselines through the command."""

from pathlib import Path

import numpy as np
import pytest
from commands import metrics
from jobs import SMALL, run_job

import latentinv as li
from latentinv.app.arguments import with_quoted_paths

NAMES = ("cell", "cell2", "cell10")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A checkpoint without its examples, and noisy images with their truths."""
    home = tmp_path_factory.mktemp("rivals")
    run_job(home / "prior", *SMALL, f"cache={home}/private", train_only=True)
    images = li.data.Phantoms(size=8, count=300).images("train")[:][:, 0].numpy()
    np.save(home / "examples.npy", images[3:])
    for kind in "measured", "truth", "theirs":
        (home / kind).mkdir()
    for number, (name, x) in enumerate(zip(NAMES, images, strict=False), 1):
        np.save(
            home / f"measured/{name}.npy", x + np.random.default_rng(0).normal(0, 0.05, x.shape)
        )
        np.save(home / f"truth/{name}.npy", x)
        np.savez(home / f"theirs/{name}_net.npz", x=x + 0.1**number, s=np.full_like(x, 0.01))
    return home


@pytest.fixture(autouse=True)
def _inside(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr("latentinv.reporting.canvas.Album.save", lambda *_: None)


def run(name, *overrides):
    line = ["checkpoint=prior/prior.ckpt", "observations=file", "observations.path=measured"]
    line += ["observations.truth_path=truth", "operator=identity", "noise.std=0.05", "cache=cache"]
    line += ["logger=none", "baselines=[]", "sampler.chains=4", "sampler.max_draws=4"]
    return run_job(name, *line, *map(with_quoted_paths, overrides))


def test_external_results_are_paired_by_name_and_scored():
    keys = "baseline.external.my-net.key=x", "baseline.external.my-net.std_key=s"
    done = run("external", "baseline.external.my-net=theirs", *keys)
    found, names = metrics(done)["baselines"]["my-net"], li.load_posterior(done).names
    psnr = dict(zip(names, found["observations"]["psnr"], strict=True))
    assert [psnr[f"{name}.npy"] for name in NAMES] == pytest.approx([20, 40, 60], abs=0.01)
    # Errors of 0.01 and 0.001 lie within 1.645 standard deviations, and one of 0.1 does not.
    assert sorted(found["observations"]["coverage"]) == [0, 1, 1]
    assert {"my-net", "my-net_std", "my-net_lower"} <= set(np.load(done / "baselines.npz"))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["baseline.external.tv=truth"], "the name tv has a meaning"),
        (["baseline.external.net=absent"], "no such file"),
        (["baseline.external.net=truth/cell.npy"], "baseline.external.net: there are 1 results"),
        (["baseline.external.net=truth", "baseline.external.net.scale=255"], "another unit"),
        (["baselines=[unet]"], "unet needs example images.* dataset.path="),
        (["baselines=[dpir]"], "dpir needs example images.* dataset.path="),
    ],
)
def test_mistakes_are_refused_before_the_inversion(overrides, message, tmp_path):
    with pytest.raises(li.InputError, match=message):
        run(tmp_path / "run", *overrides)
    assert not (tmp_path / "run/estimates.npz").exists()


@pytest.mark.slow
def test_the_networks_are_trained_once_and_unet_again_for_another_noise():
    line = ["baselines=[unet,dpir]", "dataset=files", "dataset.path=examples.npy"]
    line += ["dataset.value_range=[0,1]", "baseline.dpir.weight=0.5"]
    first = metrics(run("first", *line))["baselines"]
    assert first["unet"].keys() >= {"psnr", "coverage", "interval_score", "training_seconds"}
    assert min(first["unet"]["psnr"], first["dpir"]["psnr"]) > 20
    written = {path: path.stat().st_mtime_ns for path in Path("cache").glob("*/*.*t")}
    assert sorted(path.name for path in written) == ["prior.ckpt", "prior.examples.pt", "unet.pt"]
    again = metrics(run("again", *line))["baselines"]
    assert again["unet"]["psnr"] == first["unet"]["psnr"]
    run("other", *line, "noise.std=0.1")
    assert len(list(Path("cache").glob("*/unet.pt"))) == 2
    assert written == {path: path.stat().st_mtime_ns for path in written}
