"""The denoising prior through the command: any sizes, in one run and in all that reads it."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from commands import command, metrics
from jobs import run_job
from PIL import Image
from scipy.io import loadmat

import latentinv as li
from latentinv.diagnostics.images import psnr
from latentinv.reporting.canvas import Album
from latentinv.reporting.dashboard.pictures import read_images
from latentinv.reporting.dashboard.runs import read_runs
from latentinv.reporting.posterior_figures import reconstructions

NETWORK = ["model.widths=[8,8]", "model.blocks=1", "trainer.max_steps=30"]
BRIEF = ["logger=none", "sampler.max_draws=4", "baselines=[]"]
FILES = ["dataset=files", "dataset.path=examples", *NETWORK, *BRIEF]
MIXED = [*FILES, "dataset.test_path=truth", "observations.count=3", "operator=blur", "noise.std=4"]
MEASURED = ["checkpoint=mixed/prior.ckpt", "observations=file", "noise.std=4", *BRIEF]
LEAVES = ["dataset=leaves", "dataset.size=24", "dataset.count=30", *NETWORK, *BRIEF]
SCENES = li.data.Leaves(48, 30, value_range=(0, 255)).images("train")[:].round()
SIDES = {"a": (21, 30), "b": (32, 17), "c": (21, 30)}
TRUTH = [SCENES[n, :, :h, :w] for n, (h, w) in enumerate(SIDES.values())]
SHAPES = [list(own.shape) for own in TRUTH]


def save_pictures(folder, images, names):
    Path(folder).mkdir()
    for name, image in zip(names, images, strict=False):
        Image.fromarray(image.byte().movedim(0, -1).squeeze(-1).numpy()).save(
            f"{folder}/{name}.png"
        )


def save_measurements(folder, operator_for, std=4.0, gain=1.0):
    Path(folder).mkdir()
    for name, x in zip(SIDES, TRUTH, strict=True):
        y = li.simulate(x, operator_for(x.shape), li.GaussianNoise(std))
        np.save(f"{folder}/{name}.npy", gain * y[0].numpy())


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A working folder, with the finished run `mixed` in it."""
    with contextlib.chdir(folder := tmp_path_factory.mktemp("sizes")):
        crops = [own[:, : 24 + n % 3, : 30 - n % 2] for n, own in enumerate(SCENES[3:])]
        save_pictures("examples", crops, range(100, 200))
        save_pictures("truth", TRUTH, SIDES)
        run_job("mixed", *MIXED, "export=[tiff,mat]", "baselines=[tikhonov,fbp,gaussian]")
    return folder


@pytest.fixture(autouse=True)
def _among_the_files(files, monkeypatch):
    monkeypatch.chdir(files)
    # The run `mixed` has drawn every figure.
    monkeypatch.setattr(Album, "save", lambda *_: None)


def test_the_run_folder_is_padded_and_tells_the_shapes():
    with np.load("mixed/estimates.npz") as file:
        assert file["shapes"].tolist() == SHAPES
        assert file["mean"].shape == (3, 1, 32, 30)
        for name in "mean", "std", "lower", "truth", "observation":
            assert np.isfinite(file[name]).sum((1, 2, 3)).tolist() == [630, 544, 630]
        np.testing.assert_array_equal(file["truth"][1, :, :, :17], TRUTH[1])
    post = li.load_posterior("mixed")
    for index, (name, mean) in enumerate(zip(SIDES, post.crop(post.mean), strict=True)):
        np.testing.assert_array_equal(tifffile.imread(f"mixed/tiff/{index}_mean.tif"), mean[0])
        assert loadmat("mixed/estimates.mat")["mean"][index, 0].shape == (1, *SIDES[name])
    figures = {path.stem for path in Path("mixed/figures").iterdir()}
    assert {"reconstructions", "traces", "training", "prior_samples", "baselines"} <= figures


def test_padding_counts_in_no_score():
    post, found = li.load_posterior("mixed"), metrics(Path("mixed"))
    means, lowers, uppers = (post.crop(own) for own in (post.mean, *post.interval(0.9)))
    expected = [float(psnr(m[None], x[None], 255)) for m, x in zip(means, TRUTH, strict=True)]
    assert found["observations"]["psnr"] == pytest.approx(expected)
    mean, lower, upper, x = (
        torch.cat([own.flatten() for own in part]) for part in (means, lowers, uppers, TRUTH)
    )
    covered = ((lower <= x) & (x <= upper))[(mean > 0.05 * 255) & (mean < 0.95 * 255)]
    assert found["coverage"] == pytest.approx(float(covered.double().mean()))
    assert li.score(post, TRUTH).overall["coverage"] == found["coverage"]
    with np.load("mixed/estimates.npz") as file, np.load("mixed/baselines.npz") as others:
        assert li.score(post, file["truth"]).overall["psnr"] == found["psnr"]
        tikhonov = torch.from_numpy(others["tikhonov"][1:2, :, :, :17])
    assert found["baselines"]["tikhonov"]["observations"]["psnr"][1] == pytest.approx(
        float(psnr(tikhonov, TRUTH[1][None], 255))
    )
    with pytest.raises(li.InputError, match="must have the shapes"):
        li.score(post, TRUTH[1:])


def test_draws_have_each_images_own_size(tmp_path):
    li.save_posterior(li.load_posterior("mixed"), tmp_path)
    post = li.load_posterior(tmp_path)
    draws = post.sample(5)
    assert draws.isfinite().flatten(2).sum(2).tolist() == [[630] * 5, [544] * 5, [630] * 5]
    sizes = post.interval(of=lambda x: torch.ones_like(x).sum((1, 2, 3)))[0]
    assert sizes.tolist() == [630, 544, 630]
    lower, upper = post.interval(0.7)
    assert torch.equal(lower <= upper, post.mean.isfinite())


def test_the_metrics_say_once_what_is_absent(capsys):
    found = metrics(
        run_job("mixed", *MIXED, "export=[tiff,mat]", "baselines=[tikhonov,fbp,gaussian]")
    )
    assert not {*found["absent"]["metrics"]} & {*found, *found["observations"]}
    assert capsys.readouterr().out.count(found["absent"]["reason"]) == 1
    assert found["mc_error"] == max(found["observations"]["mc_error"]) > 0
    assert found["prior"]["family"] == "denoising"
    history = li.load_prior("mixed/prior.ckpt").report["history"]
    assert found["prior"]["validation_psnr"] == history[-1]["validation_psnr"]
    assert found["baselines_skipped"].keys() == {"fbp", "gaussian"}


def test_figures_and_the_dashboard_keep_proportions():
    operators = [li.operators.Blur(shape, sigma=2.0) for shape in SHAPES]
    for axes in reconstructions(li.load_posterior("mixed"), operators, None, [0, 1]).axes:
        assert axes.get_aspect() == 1
        for image, (_, height, width) in zip(axes.images, SHAPES[:2], strict=True):
            left, right, bottom, top = image.get_extent()
            assert image.get_array().shape == (height, width)
            assert (right - left) / (bottom - top) == pytest.approx(width / height)
    images = read_images(*read_runs([Path("mixed")]))
    for method, kind in (None, "truth"), (None, "measurement"), (None, "std"), ("tikhonov", "mean"):
        assert [list(own[method][kind].shape) for own in images] == SHAPES


@pytest.mark.slow
def test_shards_merge_into_the_whole_run(files):
    sweep = "observations.shards=2", "observations.shard=0,1", "hydra.sweep.dir=shards"
    assert "Using the cached prior" in command(files, "-m", *MIXED, *sweep, figures=False).both
    command(files, "shards", name="latentinv-merge")
    merged, whole = li.load_posterior("shards/merged"), li.load_posterior("mixed")
    torch.testing.assert_close(merged.sample(2), whole.sample(2), equal_nan=True)
    assert metrics(Path("shards/merged"))["psnr"] == pytest.approx(metrics(Path("mixed"))["psnr"])


def test_measured_files_give_their_own_sizes_and_keep_their_levels():
    save_measurements("noisy", li.operators.Identity)
    line = [*MEASURED, "operator=identity", "observations.path=noisy"]
    post = li.load_posterior(run_job("plain", *line, "noise.std=auto"))
    assert (post.shapes.tolist(), post.names) == (SHAPES, ("a.npy", "b.npy", "c.npy"))
    assert metrics(Path("plain"))["noise"]["std"] > 4 * 0.9
    found = metrics(run_job("levels", *line, "noise=diagonal", "noise.std=[5,10,20]"))
    # In denoising, τ is the noise level as a share of the value range.
    assert found["observations"]["tau"] == pytest.approx([5 / 255, 10 / 255, 20 / 255], rel=1e-3)
    assert found["rhat_max"] is None


def test_the_operator_or_the_truth_gives_the_size():
    save_measurements("coarse", li.operators.Downsampling)
    line = [*MEASURED, "operator=downsampling", "observations.path=coarse", "observations.count=2"]
    assert li.load_posterior(run_job("even", *line)).shapes.tolist() == [[1, 22, 30], [1, 32, 18]]
    odd = run_job("odd", *line, "observations.truth_path=truth")
    assert li.load_posterior(odd).shapes.tolist() == SHAPES[:2]


def test_masks_of_several_sizes_pair_by_name():
    masks = [torch.rand(own.shape) < 0.7 for own in TRUTH]
    save_pictures("masks", masks, SIDES)
    line = "operator=subsampling", "operator.mask=masks", "observations.path=truth"
    post = li.load_posterior(run_job("masked", *MEASURED, *line))
    for y, x, mask in zip(post.y, TRUTH, masks, strict=True):
        assert torch.equal(y[y.isfinite()], x[mask])


def test_a_sinogram_needs_the_size():
    np.save("sinogram.npy", li.operators.Tomography((1, 21, 30))(TRUTH[0]).numpy())
    line = [*MEASURED, "observations.path=sinogram.npy"]
    with pytest.raises(li.InputError, match=r"observations\.shape=\[height,width\]"):
        run_job("unsized", *line)
    sized = run_job("sized", *line, "observations.shape=[21,30]")
    assert li.load_posterior(sized).mean.shape == (1, 1, 21, 30)


def test_one_prior_on_leaves_serves_every_unit():
    save_measurements("volts", li.operators.Identity, gain=1e-3)
    line = [*LEAVES, "operator=identity", "observations=file"]
    volts = li.load_posterior(
        run_job("in-volts", *line, "observations.path=volts", "noise.std=4e-3")
    )
    save_measurements("counts", li.operators.Identity, gain=50)
    counts = li.load_posterior(
        run_job("in-counts", *line, "observations.path=counts", "noise.std=200")
    )
    torch.testing.assert_close(
        counts.mean / 50, volts.mean / 1e-3, equal_nan=True, atol=0.01, rtol=0
    )
    # An estimated range does not clip, and that of the file's type does.
    assert counts.prior.value_range is None
    typed = li.load_posterior(run_job("in-bytes", *line, "observations.path=truth", "noise.std=4"))
    assert typed.prior.value_range == (0, 255)
    assert typed.prior.report["hash"] == counts.prior.report["hash"] == volts.prior.report["hash"]


@pytest.mark.slow
def test_leaves_take_the_colours_of_the_users_images():
    save_pictures("colour", li.data.Leaves(19, 1, 3, (0, 255)).images("test")[:1], "a")
    line = "dataset.test_path=colour", "observations.count=1", "operator=identity", "noise.std=9"
    post = li.load_posterior(run_job("coloured", *LEAVES, *line))
    assert (post.mean.shape, post.prior.value_range) == ((1, 3, 19, 19), (0, 255))


def test_signals_of_any_length():
    np.save("signals.npy", SCENES[:, 0, 5].numpy())
    np.savetxt("long.csv", SCENES[:2, 0, 9].flatten().numpy())
    line = "dataset.path=signals.npy", "observations=file", "observations.path=long.csv"
    run = run_job(
        "signal",
        *FILES,
        *line,
        "operator=blur",
        "noise.std=4",
        "baselines=[dpir]",
        "baseline.dpir.weight=0.2",
    )
    assert li.load_posterior(run).mean.isfinite().sum() == 96
    assert metrics(run)["baselines"]["dpir"]["parameter"] == 0.2


def test_training_alone_gives_a_checkpoint_with_the_commands_defaults():
    prior = li.load_prior(run_job("trained", *MIXED, train_only=True) / "prior.ckpt")
    images = li.data.Files("examples", "truth").images("train")
    options = {"widths": [8, 8], "blocks": 1}
    same = li.train(images, value_range=(0, 255), options=options, max_steps=30, progress=False)
    assert (prior.report["hash"], prior.digest) == (same.report["hash"], same.digest)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("prior=manifold", "prior=manifold needs a VAE for one image size"),
        ("sampler=hmc", "HMC needs"),
        ("sampler.chains=8", "sampler.chains=8 needs"),
        ("algebra=dense", "algebra=dense needs"),
        ("baselines=[autoencoder]", "autoencoder needs"),
        ("objective=log_evidence", "log_evidence needs"),
        ("experiment=sbc", "experiment=sbc needs"),
        ("dataset.test_path=rgb.npy", r"rgb.npy holds uint8 images \(3, 9, 9\)"),
    ],
)
def test_what_the_family_cannot_serve_is_refused_before_training(override, message, tmp_path):
    np.save("rgb.npy", np.ones((2, 3, 9, 9), "u1"))
    with pytest.raises(li.InputError, match=message):
        run_job(tmp_path / "run", *MIXED, f"cache={tmp_path}/cache", override)
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    "overrides",
    [
        "dataset.path=examples observations.count=1",
        "dataset.path=same.npy dataset.test_path=truth observations.count=1",
        "dataset.path=same.npy observations=file observations.path=truth operator=blur",
    ],
)
def test_a_fixed_size_prior_names_the_way_out(overrides, tmp_path):
    np.save("same.npy", SCENES[3:, :, :20, :20].byte().numpy())
    with pytest.raises(li.InputError, match="model=denoising serves images of any size"):
        run_job(tmp_path, "dataset=files", "model=mlp", "noise.std=1", *BRIEF, *overrides.split())
