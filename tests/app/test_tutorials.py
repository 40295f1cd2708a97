"""The tutorials run as they are written."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import tifffile
from commands import command, metrics
from scipy import io

# They train with the budgets that their pages give.
pytestmark = pytest.mark.slow
TUTORIALS = Path(__file__).parents[2] / "docs/tutorials"


def follow(name, folder):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (TUTORIALS / f"{name}.md").read_text("utf-8"), re.S)
    for language, text in blocks:
        if language == "bash":
            for line in text.replace("\\\n", " ").splitlines():
                program, *arguments = shlex.split(line)
                if program == "python":
                    program = folder / arguments.pop(0)
                command(folder, *arguments, name=program)
        else:
            path = folder / text.splitlines()[0].removeprefix("# ")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    found = metrics(folder / "result")
    assert found["psnr"] > found["baselines"]["tikhonov"]["psnr"] + 2
    assert found["coverage"] == pytest.approx(0.9, abs=0.085)
    return found


def test_colour_images(tmp_path):
    assert follow("colour", tmp_path)["observations"]["name"][3] == "cell 3.png"
    with np.load(tmp_path / "result/estimates.npz") as file:
        saved = tifffile.imread(tmp_path / "result/tiff/cell 3_mean.tif")
        np.testing.assert_array_equal(saved, file["mean"][3].transpose(1, 2, 0))


def test_a_microscope(tmp_path):
    found = follow("microscope", tmp_path)
    (camera,) = found["cameras"]
    settings = camera["gain"], camera["read_std"], camera["offset"]
    assert settings == pytest.approx((4, 3, 100), rel=0.1)
    assert found["missing_values"] == 192


def test_matlab_signals(tmp_path):
    follow("matlab", tmp_path)
    result, truth = (
        io.loadmat(tmp_path / "result/estimates.mat"),
        io.loadmat(tmp_path / "problem.mat")["truth"],
    )
    assert np.abs(result["mean"].squeeze().T - truth).mean() < 1


def test_an_own_operator(tmp_path):
    follow("operator", tmp_path)


def test_mri(tmp_path):
    assert "ESPIRiT" in follow("mri", tmp_path)["notes"][1]


def test_a_ct_scan_from_raw_counts(tmp_path):
    found = follow("ct", tmp_path)
    assert found["psnr"] > found["baselines"]["fbp"]["psnr"] + 2
    notes = " ".join(found["notes"])
    assert "not measured: 17." in notes
    assert float(notes.partition("operator.centre=")[2][:4]) == pytest.approx(3.4, abs=0.25)
