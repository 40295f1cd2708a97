"""A small version of each experiment, and the baselines and likelihoods through the command."""

import numpy as np
import pytest
from commands import TINY, command, metrics

import latentinv as li


@pytest.fixture
def experiment(home, first):
    def run(name, *overrides):
        command(home, f"experiment={name}", *overrides, "logger=none", f"hydra.run.dir={name}")
        assert (home / name / f"figures/{name}.png").stat().st_size > 10_000
        return metrics(home / name)[name]

    return run


def test_source_localisation_agrees_with_quadrature(experiment):
    found = experiment("source_localisation")
    for own in found.values():
        exact = own["quadrature"]
        assert abs(own["mean"] - exact["mean"]) < 4 * own["monte_carlo_error"] < 0.2 * exact["std"]
        assert own["map"] == pytest.approx(exact["map"], abs=1e-3)
        assert abs(own["mean"] - 1 / np.pi) < 4 * own["std"]
    assert found["both"]["quadrature"]["std"] < found["one"]["quadrature"]["std"]


def test_ill_posedness(experiment):
    found = experiment("ill_posedness", "dataset.size=16")
    assert found["minimum_norm_error"] > 100
    assert found["morozov"]["error"] < 1.5 * found["best"]["error"] < 0.6
    assert min(found["errors"][0], found["errors"][-1]) > 2 * found["best"]["error"]


def test_stability(experiment):
    found = experiment("stability", *TINY, "study.sizes=[0.1,1.0,3.0]")
    # A distance from 4,096 correlated draws has a relative error of about 0.025.
    assert max(found[name]["worst_error"] for name in ("gaussian", "quadrature")) < 0.1
    for name in "data", "forward_map":
        slopes = np.divide(found[name]["hellinger"], found["sizes"])
        assert 0 < slopes.max() < 1.5 * slopes[0]
        assert np.less_equal(found[name]["shift"], found[name]["bound"]).all()


def test_latent_dimension(experiment):
    sizes = ["dataset=phantoms", *TINY, "study.dimensions=[1,3]", "sampler.max_draws=16"]
    found = experiment("latent_dimension", *sizes, "operator.sigma=0.5")
    assert np.greater(found["residual"]["coverage"], found["manifold"]["coverage"]).all()
    assert np.greater(found["residual"]["log_evidence"], found["manifold"]["log_evidence"]).all()


def test_samplers(experiment):
    found = experiment("samplers", *TINY, "study.evaluations=40000")
    assert len(found) == 6
    assert found["langevin"]["final_error"] < min(found["langevin"]["error"][0], 0.05)
    assert all(own["evaluations"][-1] >= 40_000 for own in found.values())


def test_compressed_sensing(experiment):
    sizes = ["dataset=phantoms", *TINY, "study.counts=[8,24,64]", "sampler.max_draws=16"]
    found = experiment("compressed_sensing", *sizes)
    assert found["residual"] == sorted(found["residual"], reverse=True)
    assert found["residual"][-1] < found["manifold"][-1] / 10


def test_the_dear_baselines_run_when_asked(home, first):
    chosen = ["baselines=[tv,autoencoder,fbp]", "baseline.tv.weight=morozov", "operator=identity"]
    command(home, *TINY, *chosen, "logger=none", "hydra.run.dir=dear")
    found = metrics(home / "dear")
    assert found["baselines"]["tv"]["psnr"] > 20
    assert found["baselines"]["autoencoder"]["psnr"] > 15
    assert list(found["baselines_skipped"]) == ["fbp"]


def test_counts_and_laplace_noise_leave_whole_run_folders(home, first):
    quick = ["operator=identity", "sampler.max_draws=8", "logger=none", "hydra.sweep.dir=general"]
    command(home, "-m", *TINY, "noise=poisson,laplace", *quick)
    for folder in home / "general/0", home / "general/1":
        assert metrics(folder)["psnr"] > 18
        assert li.load_posterior(folder).sample(3).shape == (2, 3, 1, 8, 8)
