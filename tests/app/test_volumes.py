"""Volumes through the command: from stacks in files to a run folder, and all that reads it."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from commands import metrics
from jobs import run_job

import latentinv as li
from latentinv.data.arrays import read_batch
from latentinv.data.examples import source
from latentinv.priors.denoising.decoder import TiledDecoder
from latentinv.reporting.canvas import Album
from latentinv.reporting.dashboard.pictures import read_images
from latentinv.reporting.dashboard.runs import read_runs
from latentinv.reporting.posterior_figures import reconstructions
from latentinv.reporting.projections import projections

VOLUMES = li.data.Filaments(size=14, depth=9, count=14).images("train")[:][..., :12]
BRIEF = ["logger=none", "sampler.max_draws=4", "operator=blur", "noise.std=0.05"]
NETWORK = ["model.widths=[8]", "model.blocks=1", "trainer.max_steps=20"]
STACKS = ["observations=file", "observations.path=stacks", "dataset.spatial_dims=3", *BRIEF]
TRUTH = {"a": VOLUMES[0], "b": VOLUMES[1, :, :8, :10]}
PSF = li.operators.Blur(VOLUMES.shape[1:], [1.4, 1.0, 1.0]).kernel.numpy()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A working folder, with the finished run `first` of two stacks that differ in size."""
    with contextlib.chdir(folder := tmp_path_factory.mktemp("volumes")):
        np.save("examples.npy", VOLUMES[2:, 0])
        bead = np.pad(PSF, [(0, 0), (5, 3), (4, 4)]) * 1e5 + 100
        tifffile.imwrite("psf.tif", bead.astype("u2"))
        for name in "stacks", "truth":
            Path(name).mkdir()
        for name, x in TRUTH.items():
            operator = li.operators.Blur(x.shape, kernel=PSF, boundary="periodic")
            y = li.simulate(x, operator, li.GaussianNoise(0.05))
            tifffile.imwrite(f"stacks/{name}.tif", y[0, 0].numpy())
            np.save(f"truth/{name}.npy", x[0])
        examples = ["dataset=files", "dataset.path=examples.npy", *NETWORK]
        psf = ["operator.kernel=psf.tif", "operator.boundary=periodic"]
        run_job("first", *examples, *STACKS, *psf, "observations.truth_path=truth", "export=[mat]")
    return folder


@pytest.fixture
def inside(files, monkeypatch):
    monkeypatch.chdir(files)


def test_a_run_reports_what_it_did_and_opens_again(inside):
    found, post = metrics(Path("first")), li.load_posterior("first")
    assert "background of 100" in found["notes"][0]
    assert "moved by (0, -1, 0)" in found["notes"][1]
    assert list(found["baselines"]) == ["richardson_lucy"]
    assert post.shapes.tolist() == [list(own.shape) for own in TRUTH.values()]
    assert li.score(post, list(TRUTH.values())).overall["psnr"] == pytest.approx(found["psnr"])
    lower, upper = post.interval(of=lambda draws: draws.sum((1, 2, 3, 4)))
    assert (lower < upper).all()


def test_figures_and_the_dashboard_show_projections(inside):
    post, (run,) = li.load_posterior("first"), read_runs([Path("first")])
    wanted = projections(post.crop(post.mean)[1].numpy())
    np.testing.assert_array_equal(wanted[0, :10, :12], post.mean[1, 0, :8, :10].amax(0))
    np.testing.assert_array_equal(projections(read_images(run)[1][None]["mean"]), wanted)
    operators = [li.operators.Identity(own.shape) for own in TRUTH.values()]
    Album(Path("drawn")).save(figure := reconstructions(post, operators, None, [0, 1]), "volumes")
    shown = figure.axes[1].images[1].get_array().filled(np.nan)
    np.testing.assert_array_equal(shown, wanted[0])


def test_the_network_sees_planes_in_all_three_orientations(inside):
    decode = TiledDecoder(li.load_prior("first/prior.ckpt"), torch.device("cpu"))
    for view in range(3):
        whole = decode(VOLUMES[:1], 0.1, view)
        plane = decode(VOLUMES[:1].select(view - 3, 4), 0.1, view)
        for own, wanted in zip(whole, plane, strict=True):
            torch.testing.assert_close(own.select(view - 3, 4), wanted, atol=0.01, rtol=0.05)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (["dataset=phantoms", "model=conv"], "model=denoising"),
        (["dataset.spatial_dims=2", "operator.kernel=psf.tif"], "spatial_dims=3"),
        (["operator.sigma=[1,2]"], "depth, height, width"),
    ],
)
def test_mistakes_are_named_before_any_training(inside, change, message, tmp_path):
    with pytest.raises(li.InputError, match=message):
        run_job(str(tmp_path), "dataset=leaves", *STACKS, *change)


def test_files_give_their_volumes(tmp_path):
    values = np.random.default_rng(0).random((3, 2, 5, 6, 7)).astype("f4")
    options = {"imagej": True, "metadata": {"axes": "TZCYX", "mode": "composite"}}
    tifffile.imwrite(tmp_path / "series.tif", values.swapaxes(1, 2), **options)
    np.save(tmp_path / "first.npy", values)
    np.save(tmp_path / "last.npy", np.moveaxis(values, 1, -1))
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(source(path, None, None, 3)(torch.arange(3)), values)
        np.testing.assert_array_equal(read_batch(path, None, [values.shape[1:]])[0], values)
    np.save(path := tmp_path / "unsure.npy", values[0])
    with pytest.raises(li.InputError, match="volumes or channels"):
        source(path, None, None, 3)


@pytest.mark.slow
def test_shards_of_a_simulation_open_as_one_with_every_baseline(inside):
    job = ["checkpoint=first/prior.ckpt", "dataset=filaments", "dataset.size=10", "dataset.depth=8"]
    job += [*BRIEF[:2], "operator=composed", "operator.second.factor=[2,1,1]", "noise.std=0.05"]
    job += ["observations.count=2", "observations.shards=2", "operator.first.sigma=[1,0.5,0.5]"]
    job += ["baselines=[tikhonov,tv,dpir,fbp]", "export=[tiff]"]
    job += [f"baseline.{name}.weight=1" for name in ("tikhonov", "tv", "dpir")]
    shards = [run_job(f"sweep/{n}", *job, f"observations.shard={n}") for n in range(2)]
    assert list(metrics(shards[0])["baselines"]) == ["tikhonov", "tv", "dpir"]
    whole = li.load_posterior("sweep")
    assert whole.mean.shape == (2, 1, 8, 10, 10)
    np.testing.assert_array_equal(tifffile.imread("sweep/1/tiff/0_mean.tif"), whole.mean[1, 0])


@pytest.mark.slow
@pytest.mark.parametrize("kind", [li.operators.Identity, li.operators.Subsampling])
def test_a_prior_for_images_serves_a_cameras_stack(inside, kind):
    prior = li.load_prior("first/prior.ckpt").without_examples()
    operator, noise = kind(VOLUMES.shape[1:]), li.CameraNoise(0.02, 0.0, 0.1)
    y = li.simulate(VOLUMES[0], operator, noise)
    post = li.invert(y, operator, noise, prior, li.samplers.Langevin(max_draws=4))
    assert (operator(post.mean) - operator(VOLUMES[0])).norm() < (y - operator(VOLUMES[0])).norm()


@pytest.mark.slow
def test_the_manuals_command_runs(inside):
    manual = (Path(__file__).parents[2] / "docs/volumes.md").read_text("utf-8")
    line = manual.split("```bash\nlatentinv")[1].split("```")[0].replace("\\\n", "").split()
    # A camera's noise needs more blocks than one of the small stacks has.
    light = np.multiply.outer(np.hanning(8), np.outer(np.hanning(24), np.hanning(24)))
    stack = light + np.random.default_rng(0).normal(0, 0.05, light.shape)
    tifffile.imwrite("stack.tif", stack.astype("f4"), photometric="minisblack")
    small = ["dataset.size=24", "dataset.count=30", "sampler.max_draws=4", "logger=none"]
    found = metrics(run_job("manual", *line, *small, *NETWORK))
    assert found["cameras"][0]["read_std"] == pytest.approx(0.05, rel=0.25)
    assert "1% of the measurement's peak" in " ".join(found["notes"])
    assert li.load_posterior("manual").mean.shape[1:] == (1, *light.shape)
