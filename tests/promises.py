"""What the manual says that each kind of command leaves behind, as checks of its results."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest
import tifffile
import yaml
from commands import metrics, record
from PIL import Image

import latentinv as li
from latentinv.results.nested import flattened

PRIOR_FIGURES = "training", "prior_samples"
# For each experiment of the gallery, numbers that its section speaks of.
GALLERY = {
    "source_localisation": ["both.mean", "both.map", "one.mean", "both.quadrature.mean"],
    "ill_posedness": ["minimum_norm_error", "morozov.error", "best.error", "errors"],
    "stability": ["data.hellinger", "forward_map.hellinger", "data.shift", "gaussian.worst_error"],
    "latent_dimension": ["residual.psnr", "residual.log_evidence", "manifold.coverage"],
    "samplers": ["langevin.error", "langevin.evaluations", "langevin.final_error"],
    "compressed_sensing": ["residual", "manifold", "tv"],
}


def assert_finite(values, name):
    # JSON's null, which stands for NaN and infinity, becomes NaN.
    values = np.array(values, dtype=float)
    assert values.size and np.isfinite(values).all(), name


def assert_figures(folder, *names):
    for name in names:
        with Image.open(folder / f"figures/{name}.png") as image:
            assert min(image.size) > 100, name
            assert np.asarray(image.convert("L")).std() > 1, f"{name} is blank"


def settings(folder):
    return yaml.safe_load((folder / ".hydra/config.yaml").read_text("utf-8"))


def run_folders(printed):
    return [Path(own) for own in re.findall(r"^Results: (.*)$", printed, re.M)]


def check_job(folder, shape, count, train_only=False):
    """The folder of a job on `count` images of a `shape`."""
    own, found = record(folder), metrics(folder)
    assert own["status"] == "finished"
    assert found["timings"]["total"] > 0
    assert not (folder / "unfinished").exists()
    experiment = own["choices"].get("experiment")
    if train_only:
        _check_prior(folder, found, shape)
        assert_figures(folder, *PRIOR_FIGURES)
        assert not (folder / "estimates.npz").exists()
    elif experiment in GALLERY:
        for key in GALLERY[experiment]:
            assert_finite(flattened(found[experiment])[key], key)
        assert_figures(folder, experiment)
    elif experiment == "sbc":
        assert 0 <= found["sbc"]["p_value"] <= 1
        assert {len(ranks) for ranks in found["sbc"]["ranks"].values()} == {count}
        assert_figures(folder, "ranks")
    else:
        estimates = _checked_estimates(folder, shape, count)
        _check_prior(folder, found, shape)
        check = _check_segmentation if experiment == "htc2022" else _check_inversion
        check(folder, found, estimates)


def _check_prior(folder, found, shape):
    prior, own = li.load_prior(folder / "prior.ckpt"), found["prior"]
    assert prior.digest == own["weights"] == record(folder)["prior_hash"]
    if own["family"] == "denoising":
        assert_finite(own["validation_psnr"], "validation_psnr")
    else:
        assert_finite(own["validation_elbo"], "validation_elbo")
        assert prior.shape == shape
        assert prior.latent_dim == own["latent_dim"]
        if not (config := settings(folder))["checkpoint"]:
            assert prior.latent_dim == config["model"]["latent_dim"]


def _checked_estimates(folder, shape, count):
    with np.load(folder / "estimates.npz") as file:
        estimates = dict(file)
    inside = np.zeros((count, *shape), bool)
    for own, (_, height, width) in zip(
        inside, estimates.get("shapes", [shape] * count), strict=True
    ):
        own[:, :height, :width] = True
    names = "mean", "std", "lower", "upper", "map"
    for name in names:
        assert np.array_equal(np.isfinite(estimates[name]), inside), name
    mean, std, lower, upper, _ = (estimates[name][inside] for name in names)
    assert (std >= 0).all()
    assert (lower <= upper).all()
    assert (lower < upper).any()
    bounds = estimates["bounds"][:, np.isclose(estimates["levels"], 0.9).argmax()]
    np.testing.assert_array_equal(bounds, np.stack([estimates["lower"], estimates["upper"]], 1))
    # Where clipping puts nearly all the mass on one value, the bounds need not hold the mean. They
    # hold the median, and no mean is more than a standard deviation from that.
    posterior = li.load_posterior(folder)
    low, high = posterior.prior.value_range or (-np.inf, np.inf)
    slack = std * ((lower <= low) | (upper >= high))
    slack += 1e-6 * np.abs(mean).max()
    assert ((lower - slack <= mean) & (mean <= upper + slack)).all()
    assert (folder / "posterior.nc").exists()
    draws = posterior.sample(2).numpy()
    assert np.array_equal(np.isfinite(draws), np.stack([inside, inside], 1))
    return estimates


def _check_inversion(folder, found, estimates):
    config, mean = settings(folder), estimates["mean"]
    assert isinstance(found["converged"], bool)
    assert_figures(folder, "reconstructions", "draws", *PRIOR_FIGURES)
    assert {*found["baselines"], *found["baselines_skipped"]} == set(config["baselines"])
    images = {}
    if found["baselines"]:
        assert_figures(folder, "baselines")
        with np.load(folder / "baselines.npz") as file:
            images = {name: file[name] for name in found["baselines"]}
    for name, own in images.items():
        assert np.array_equal(np.isfinite(own), np.isfinite(mean)), name
    if config["observations"].get("path"):
        assert len(estimates["names"]) == len(mean)
        assert "truth" not in estimates
        assert "psnr" not in found
    else:
        assert 0 <= found["coverage"] <= 1
        assert_figures(folder, "calibration")
        low, high = li.load_prior(folder / "prior.ckpt").scored_range
        for own, scores in (mean, found), *((images[k], found["baselines"][k]) for k in images):
            error = np.nanmean((own - estimates["truth"]) ** 2, (1, 2, 3))
            psnr = 10 * np.log10((high - low) ** 2 / error)
            assert scores["psnr"] == pytest.approx(psnr.mean(), abs=1e-3)
    if config["noise"].get("std") == "auto":
        assert found["noise"]["std"] > 0
    if "tiff" in config["export"]:
        saved = [tifffile.imread(path) for path in sorted(folder.glob("tiff/*_mean.tif"))]
        np.testing.assert_array_equal(saved, mean[:, 0])


def _check_segmentation(folder, found, estimates):
    probability = estimates["segmentation"]
    assert probability.shape == (len(estimates["mean"]), 512, 512)
    assert 0 <= probability.min() <= probability.max() <= 1
    assert_figures(folder, "htc2022")
    if settings(folder)["observations"]["truth_path"]:
        assert len(found["observations"]["mcc"]) == len(probability)
        assert -1 <= found["mcc"] <= 1


def check_comparison(folder, wanted):
    """What `latentinv-compare` wrote about the runs in `folder`, with the `wanted` metrics."""
    runs = {path.parent.name: metrics(path.parent) for path in folder.glob("*/run.json")}
    rows, summary = (
        list(csv.DictReader((folder / name).read_text("utf-8").splitlines()))
        for name in ("runs.csv", "runs-summary.csv")
    )
    assert {row["run"]: float(row["psnr"]) for row in rows} == pytest.approx(
        {name: own["psnr"] for name, own in runs.items()}
    )
    ours = [row for row in summary if row["method"] == "latentinv"]
    assert len(ours) == len(runs) > 1
    for name in wanted:
        assert_finite([row[name] for row in ours], name)
    assert "Plotly" in (folder / "index.html").read_text("utf-8")
    assert r"\begin{tabular}" in (folder / "runs-summary.tex").read_text("utf-8")
    assert (folder / "runs-summary.pdf").read_bytes().startswith(b"%PDF")


def check_table(printed, count):
    """A script's Markdown table, of `count` rows. Its cells are labels and then numbers."""
    lines = [line for line in printed.splitlines() if line.startswith("|")]
    header, rule, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    assert set(rule) == {"---"}
    assert len(rows) == count
    for row in rows:
        cells = zip(header, row, strict=True)
        numbers = {k: cell for k, cell in cells if cell and k not in ("", "prior", "problem")}
        if header[0] == "images" and len(numbers) > 1:
            del numbers["images"]
        assert numbers, row
        for name, cell in numbers.items():
            if "/" in cell:
                part, whole = map(int, cell.split("/"))
                assert 0 <= part <= whole > 0, row
            elif name in ("coverage", "gross_misses", "total", "region"):
                assert 0 <= float(cell) <= 1, row
            elif (name, cell) not in (("converged", "yes"), ("converged", "no")):
                assert_finite(cell, row)
