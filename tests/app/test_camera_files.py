"""`noise=camera` and missing values, from the files that a microscope writes."""

import numpy as np
import pytest
import tifffile
import torch
from commands import TINY, command, metrics

import latentinv as li
from latentinv.priors.denoising.prior import DenoisingPrior

MEASURED = ["operator=identity", "noise=camera", "observations=file", "logger=none"]


def hills(side):
    axis = torch.linspace(0, 1, side)
    return (200 * (torch.sin(7 * axis[:, None]) * torch.cos(5 * axis)).clamp_min(0))[None, None]


def frames(x, noise, count=1):
    y = li.simulate(x.expand(count, -1, -1, -1), li.operators.Identity(x.shape[1:]), noise)
    return y[:, 0].round().numpy()


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    images = [hills(48)[0].roll(5 * step, -1) + step for step in range(12)]
    options = {"widths": [8], "blocks": 1}
    prior = li.train(images, model="denoising", options=options, max_steps=30, progress=False)
    assert isinstance(prior, DenoisingPrior)
    prior.save(path := tmp_path_factory.mktemp("camera") / "prior.ckpt")
    return f"checkpoint={path}"


@pytest.mark.slow
def test_each_large_file_gets_its_own_camera(tmp_path, checkpoint):
    (tmp_path / "frames").mkdir()
    for name, gain in ("a", 1), ("b", 5):
        frame = frames(hills(256), li.CameraNoise(gain, 40, 1))[0]
        frame[3, :7] = np.nan
        tifffile.imwrite(tmp_path / f"frames/{name}.tif", frame)
    line = checkpoint, *MEASURED, "observations.path=frames", "baselines=[]", "hydra.run.dir=run"
    printed = command(tmp_path, *line, figures=False).stdout
    found = metrics(tmp_path / "run")
    assert [own["gain"] for own in found["cameras"]] == pytest.approx([1, 5], rel=0.07)
    assert found["missing_values"] == 14
    assert "14 values are NaN" in printed and "The camera's noise in b.tif" in printed
    post = li.load_posterior(tmp_path / "run")
    assert post.names == ("a.tif", "b.tif")
    # The offset stays in the image.
    assert (post.mean - hills(256)).mean((1, 2, 3)).tolist() == pytest.approx([40, 40], abs=5)


def test_dark_frames_take_off_the_offset_and_a_hot_pixel(tmp_path, checkpoint):
    noise = li.CameraNoise(2, 100, 2)
    for name, x, count in ("dark", 0 * hills(64), 12), ("still", hills(64), 6), ("y", hills(64), 1):
        stack = frames(x, noise, count)
        stack[:, 9, 50] += 80
        tifffile.imwrite(tmp_path / f"{name}.tif", stack.astype("u2"), photometric="minisblack")
    files = "observations.path=y.tif", "observations.dark=dark.tif", "noise.repeats=still.tif"
    command(tmp_path, checkpoint, *MEASURED, *files, "hydra.run.dir=run")
    found = metrics(tmp_path / "run")
    (camera,) = found["cameras"]
    settings = camera["gain"], camera["offset"], camera["read_std"]
    assert settings == pytest.approx((2, 100, 2), rel=0.06)
    assert "tikhonov" in found["baselines"]
    error = li.load_posterior(tmp_path / "run").mean - hills(64)
    assert abs(error.mean()) < 5 and abs(error[0, 0, 9, 50]) < 15


def test_a_simulated_camera_under_a_prior_for_one_size(home, first):
    line = "operator=blur", "noise=camera", "sampler.max_draws=16", "logger=none"
    command(home, *TINY, *line, "hydra.run.dir=camera", figures=False)
    found = metrics(home / "camera")
    assert found["cameras"][0]["gain"] == 0.02
    assert found["psnr"] > found["baselines"]["minimum_norm"]["psnr"]
    assert found["coverage"] > 0.7
