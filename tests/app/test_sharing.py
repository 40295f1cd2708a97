"""Stored files run no code, show no training image, and replace nobody's work."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from commands import metrics, record
from jobs import SMALL, run_job

import latentinv as li
from latentinv.app import merge
from latentinv.reporting.canvas import Album

RELEASED = Path(__file__).parents[1] / "released"
NETWORKS = """
from pathlib import Path
from shutil import rmtree
from latentinv.operators import Identity
from latentinv.priors.networks import MLP

Path("imported").touch()

class Net(MLP):
    pass

class Same(Identity):
    pass
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A working folder with the folder `run` of a default job, and its `cache`."""
    home = tmp_path_factory.mktemp("sharing")
    run_job(home / "run", *SMALL, f"cache={home}/cache", "baselines=[tikhonov,gaussian]")
    return home


@pytest.fixture
def here(finished, tmp_path, monkeypatch):
    """A copy of it as the working folder, with the importable module `theirs`."""
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    (tmp_path / "theirs.py").write_text(NETWORKS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    sys.modules.pop("theirs", None)


@pytest.fixture(autouse=True)
def _no_figures(finished, monkeypatch):
    """The run `finished` has drawn them, and the other runs would draw the same."""
    monkeypatch.setattr(Album, "save", lambda *_: None)


def cached(home):
    return next(home.glob("cache/*/prior.ckpt"))


def merged(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["latentinv-merge", "shards", *arguments])
    merge.main()


def test_a_checkpoint_imports_only_what_the_user_names(here):
    torch.save(torch.load("run/prior.ckpt") | {"architecture": "theirs:Net"}, "run/prior.ckpt")
    for load in (
        lambda: li.load_prior("run/prior.ckpt"),
        lambda: li.load_posterior("run"),
        lambda: run_job("new", *SMALL, "checkpoint=run/prior.ckpt"),
        lambda: li.load_prior("run/prior.ckpt", trust=["their", "", "theirs.Other", "latentinv"]),
    ):
        with pytest.raises(li.InputError, match=r"trust=\['theirs\.Net'\]"):
            load()
    assert not (here / "imported").exists()
    assert len(li.load_posterior("run", trust=["theirs"])) == 2
    for trust in "theirs.Net", [sys.modules["theirs"].Net]:
        assert li.load_prior("run/prior.ckpt", trust).latent_dim == 3
    run_job("new", *SMALL, "checkpoint=run/prior.ckpt", "trust=[theirs]", train_only=True)


def test_the_networks_of_a_users_own_config_are_trusted(here):
    own = [*SMALL, "cache=cache", "model=mlp", "model._target_=theirs.Net"]
    run_job("trained", *own, train_only=True)
    run_job(
        "again",
        *own,
        "checkpoint=trained/prior.ckpt",
        "trainer.keep_examples=true",
        train_only=True,
    )
    assert len(li.load_prior("again/prior.ckpt", "theirs").examples) == 60


@pytest.mark.parametrize(
    ("section", "trust"),
    [
        ({"_target_": "theirs.Net"}, []),
        ({"_target_": "latentinv.app.factories.stacked", "one": {"_target_": "theirs.Net"}}, []),
        ({"_target_": "latentinv.app.cache.shutil.rmtree", "path": "run"}, []),
        (
            {
                "_target_": "latentinv.system.checkpointing.save_plain",
                "content": 1,
                "path": "imported",
            },
            [],
        ),
        ({"_target_": "theirs.rmtree", "path": "run"}, ["--trust", "theirs"]),
    ],
)
def test_merging_calls_nothing_that_only_a_shard_names(here, monkeypatch, section, trust):
    shard = shutil.copytree("run", here / "shards/0")
    values = yaml.safe_load((shard / ".hydra/config.yaml").read_text())
    values["operator"] = section
    if section == {"_target_": "theirs.Net"}:
        # A shard cannot vouch for itself.
        values["trust"] = ["theirs"]
    (shard / ".hydra/config.yaml").write_text(yaml.safe_dump(values))
    claimed = {"shard": {"index": 0, "of": 1, "whole": ""}, "inputs": merge.inputs(values)}
    (shard / "run.json").write_text(json.dumps(record(shard) | claimed))
    with pytest.raises(li.InputError, match="--trust"):
        merged(monkeypatch, *trust)
    assert (here / "run").exists()
    assert (here / "imported").exists() == bool(trust)


def test_shards_with_a_users_own_operator_merge_once_it_is_trusted(here, monkeypatch):
    line = [*SMALL, "cache=cache", "operator=identity", "operator._target_=theirs.Same"]
    for shard in range(2):
        run_job(f"shards/{shard}", *line, "observations.shards=2", f"observations.shard={shard}")
    merged(monkeypatch, "--trust", "theirs")
    assert len(li.load_posterior("shards/merged")) == 2


def test_no_file_of_a_run_folder_holds_an_example(here):
    prior = li.load_prior(cached(here))
    prior.save("saved/prior.ckpt")
    assert len(prior.examples) == 60
    private = [prior.unit_examples()[0][0], prior.unit_examples()[1][0], *prior.fitted.moments]
    for path in *(here / "run").rglob("*.*"), *(here / "saved").iterdir():
        content = path.read_bytes() if path.is_file() else b""
        assert not any(values.numpy().tobytes() in content for values in private), path


def test_examples_are_saved_when_asked_and_serve_only_their_own_prior(here):
    prior = li.load_prior(cached(here))
    prior.save("saved/prior.ckpt", examples=True)
    loaded = li.load_prior("saved/prior.ckpt")
    assert torch.equal(loaded.examples, prior.examples)
    assert torch.equal(loaded.moments[1], prior.moments[1])
    other = torch.load("saved/prior.ckpt")
    torch.save(other | {"covariance": 2 * other["covariance"]}, "saved/prior.ckpt")
    assert len(li.load_prior("saved/prior.ckpt").with_cached_examples("cache").examples) == 0


def test_a_checkpoint_finds_its_examples_in_the_cache_and_uses_draws_elsewhere(here):
    line = [*SMALL, "checkpoint=run/prior.ckpt", "baselines=[tikhonov,gaussian]"]
    own, at_home, away = (
        metrics(folder)["baselines"]
        for folder in (
            here / "run",
            run_job("at_home", *line, "cache=cache"),
            run_job("away", *line, "cache=empty"),
        )
    )
    for name in "tikhonov", "gaussian":
        assert at_home[name]["psnr"] == own[name]["psnr"] != away[name]["psnr"]
    assert away["tikhonov"]["rule"] == "validation"
    assert away["tikhonov"]["psnr"] > own["tikhonov"]["psnr"] - 1


def test_a_folder_that_was_finished_with_examples_by_default_is_still_finished(tmp_path, capsys):
    old = shutil.copytree(RELEASED / "run-format-2", tmp_path / "old")
    # Its figures are not kept with the tests.
    files = {name: size for name, size in record(old)["files"].items() if (old / name).exists()}
    (old / "run.json").write_text(json.dumps(record(old) | {"files": files}))
    line = yaml.safe_load((old / ".hydra/overrides.yaml").read_text())
    run_job(old, *line)
    assert "Skipping" in capsys.readouterr().err
    with pytest.raises(li.InputError, match="keep_examples"):
        run_job(old, *line, "trainer.keep_examples=false")


@pytest.mark.parametrize("flaw", ["copies", "stuck pixel", None])
def test_an_earlier_releases_cached_prior_is_used_only_for_sound_images(here, capsys, flaw):
    images = torch.rand(30, 4, 4).repeat(2, 1, 1) if flaw == "copies" else torch.rand(60, 4, 4)
    images[:, 0, 0] += 1000 * (flaw == "stuck pixel")
    np.save("images.npy", images)
    line = [*SMALL[2:], "dataset=files", "dataset.path=images.npy", "cache=own"]
    run_job("first", *line, train_only=True)
    # An earlier release left the checkpoint alone in its folder.
    for path in here.glob("own/*/*"):
        if path.name != "prior.ckpt":
            path.unlink()
    capsys.readouterr()
    run_job("second", *line, train_only=True)
    assert ("Using the cached prior" in capsys.readouterr().out) == (flaw is None)


@pytest.mark.parametrize("name", ["model.pt", "prior.ckpt", "estimates.npz", "posterior.nc"])
def test_saving_a_posterior_replaces_no_file_from_elsewhere(here, name):
    posterior, folder = li.load_posterior("run"), here / "mine"
    folder.mkdir()
    torch.save({"format": 1, "weight": torch.ones(3)}, folder / name)
    before = (folder / name).read_bytes()
    with pytest.raises(li.InputError, match=name):
        li.save_posterior(posterior, folder)
    with pytest.raises(li.InputError, match=name):
        posterior.prior.save(folder / name)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {name: before}


def test_saving_replaces_an_earlier_posterior_but_no_jobs_results_and_no_other_prior(here):
    posterior, earlier = li.load_posterior("run"), li.load_posterior(RELEASED / "run-format-3")
    li.save_posterior(earlier, "result")
    li.save_posterior(posterior, "result")
    assert torch.equal(li.load_posterior("result").mean, posterior.mean)
    earlier.prior.save("trained/prior.ckpt")
    for folder, message in ("run", "finished job"), ("trained", "another prior"):
        with pytest.raises(li.InputError, match=message):
            li.save_posterior(posterior, folder)


def test_a_job_makes_its_own_damaged_results_again(finished):
    (finished / "run/model.pt").write_bytes(b"cut short")
    run_job(finished / "run", *SMALL, f"cache={finished}/cache", "baselines=[tikhonov,gaussian]")
    assert len(li.load_posterior(finished / "run")) == 2
