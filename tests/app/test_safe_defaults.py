"""Ordinary slips that must not end in a wrong result or a lost file."""

import os

import numpy as np
import pytest
import tifffile
import torch
from commands import QUICK, TINY, command
from PIL import Image

import latentinv as li
from latentinv.app.factories import blur, subsampling
from latentinv.app.observations import read_observations
from latentinv.app.schema import Measured
from latentinv.reporting.tracking import Tracker
from latentinv.system.devices import full_float32

SHAPE = (1, 8, 8)


def measured(path, truth=None):
    unset = dict.fromkeys(["key", "truth_key", "batch_axis", "count", "default_level"])
    return Measured(path=str(path), truth_path=truth and str(truth), **unset)


def numbered(folder, pattern):
    folder.mkdir()
    for number in range(1, 12):
        np.save(folder / pattern.format(number), np.full((8, 8), float(number)))
    return folder


def test_holes_are_not_taken_for_measurements(tmp_path):
    y, operator = np.random.default_rng(0).normal(size=(8, 8)), li.operators.Subsampling(SHAPE)
    np.save(path := tmp_path / "y.npy", y)
    assert read_observations(measured(path), operator, drawn=True).y.all()
    np.save(path, y * (y > 0))
    with pytest.raises(li.InputError, match=r"give operator\.mask"):
        read_observations(measured(path), operator, drawn=True)


def test_numbered_files_pair_rightly_or_not_at_all(tmp_path):
    y, identity = numbered(tmp_path / "y", "y{}"), li.operators.Identity(SHAPE)
    for pattern in "x{}", "x{:02}":
        found = read_observations(
            measured(y, numbered(tmp_path / pattern, pattern)), identity, False
        )
        assert torch.equal(found.y, found.truth)
    np.save(stack := tmp_path / "stack.npy", np.ones((11, 8, 8)))
    with pytest.raises(li.InputError, match="pad their numbers"):
        read_observations(measured(y, stack), identity, False)
    with pytest.raises(li.InputError, match="pad their numbers"):
        read_observations(measured(stack), subsampling(SHAPE, 0.2, str(y), 0), False)


def test_a_kernel_in_camera_counts_is_not_guessed_at(tmp_path):
    tifffile.imwrite(path := tmp_path / "psf.tif", np.full((3, 3), 3000, "f4"))
    with pytest.raises(li.InputError, match=r"operator\.normalise"):
        blur(SHAPE, 2, str(path), "zero")
    for normalise, total in (True, 1), (False, 27_000):
        kernel = blur(SHAPE, 2, str(path), "zero", normalise=normalise).kernel
        assert float(kernel.sum()) == pytest.approx(total)


def test_measurements_in_too_small_a_unit_are_pointed_out(trained, phantoms):
    operator, x = li.operators.Identity(trained.shape), phantoms.images("test")[:3]
    y = li.simulate(x, operator, li.GaussianNoise(0.1))[:, 0]
    with pytest.warns(li.TrustWarning, match="fainter"):
        li.invert(y / 255, operator, li.GaussianNoise(0.1 / 255), trained.with_covariance("global"))
    assert not li.invert(y[0], operator, li.GaussianNoise(0.1), trained).warnings()


def test_an_operator_that_returns_numpy_is_told_so(trained):
    class Halving(li.operators.LinearOperator):
        def measure(self, x):
            return x.numpy() / 2

    operator = Halving(trained.shape, trained.shape)
    with pytest.raises(li.InputError, match="must return a tensor"):
        li.invert(torch.zeros(trained.shape), operator, li.GaussianNoise(1), trained)


def test_running_out_of_memory_is_one_line(tmp_path):
    (tmp_path / "own.py").write_text(
        "import torch\ndef run(job):\n    torch.empty(2**60, dtype=torch.uint8)\n"
    )
    errors = command(tmp_path, "study._target_=own.run", "logger=none", status=1).stderr
    assert errors.startswith("latentinv: the memory ran out")
    assert len(errors.splitlines()) == 1


def test_a_wandb_run_that_is_cut_short_does_not_count_as_logged(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    for cut in False, True:
        (tracker := Tracker()).start("offline", str(tmp_path), {})
        tracker.log_results({} if cut else {"timings": {"total": 1.0}}, [])
        assert tracker.finish(exit_code=0) is not cut


def test_large_colour_pictures_beside_a_grey_one_keep_their_colours(tmp_path):
    Image.new("L", (260, 260), 9).save(tmp_path / "a.png")
    Image.new("RGB", (260, 260), (1, 2, 3)).save(tmp_path / "b.png")
    assert li.data.Files(tmp_path).images("train")[:, :, 0, 0].tolist() == [[9] * 3, [1, 2, 3]]


@pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")
def test_twelve_bits_in_sixteen_are_scored_on_their_own_scale():
    images = 4095 * li.data.Phantoms(size=8, count=600).images("train")
    options = {"max_epochs": 10, "residual_steps": 20, "options": {"hidden": [32]}}
    prior = li.train(images[2:], 3, value_range=(0, 65535), progress=False, **options)
    operator, noise, x = li.operators.Identity(SHAPE), li.GaussianNoise(200), images[:2]
    post = li.invert(li.simulate(x, operator, noise), operator, noise, prior)
    found, error = li.score(post, x), (post.mean - x).square().mean((1, 2, 3))
    torch.testing.assert_close(found.each["psnr"].float(), 10 * (x.max() ** 2 / error).log10())
    assert found.each["uncertain_pixels"].tolist() == [64, 64]


@pytest.mark.parametrize("name", ["model.pt", "run.json"])
def test_a_users_files_in_the_run_folder_are_left_alone(tmp_path, name):
    (tmp_path / name).write_text("{}")
    assert name in command(tmp_path, *TINY, *QUICK, "hydra.run.dir=.", status=1).stderr
    assert (tmp_path / name).read_text() == "{}"


def test_a_users_own_page_is_not_replaced_by_the_dashboard(tmp_path, home, first):
    (tmp_path / "index.html").write_text("mine")
    command(tmp_path, home / "first", "--out", ".", name="latentinv-compare", status=1)
    assert (tmp_path / "index.html").read_text() == "mine"


def test_edited_networks_are_trained_again(tmp_path):
    line = [*TINY, "trainer.max_epochs=1", "logger=none", "model._target_=own.Own"]
    for edit in "", "    squash = False\n":
        code = "from latentinv.priors.networks import MLP\nclass Own(MLP):\n    pass\n"
        (tmp_path / "own.py").write_text(code + edit)
        assert "Training the prior" in command(tmp_path, *line, name="latentinv-train").stderr


def test_tf32_is_off_during_an_inversion_and_back_afterwards():
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        with full_float32(torch.device("cuda")):
            assert matmul.fp32_precision == torch.backends.cudnn.conv.fp32_precision == "ieee"
        assert matmul.fp32_precision == "tf32"
    finally:
        matmul.fp32_precision = before
