"""Training and inversion on CUDA, against the CPU."""

import numpy as np
import pytest
import torch
from scipy.sparse.linalg import aslinearoperator

import latentinv as li
from latentinv import operators
from latentinv.system.cuda_graphs import PLAIN_CALLS, Replay

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
    pytest.mark.filterwarnings("ignore::latentinv.TrustWarning"),
]
SHAPE, WHITE = (1, 12, 12), li.GaussianNoise(0.1)
TOMOGRAPHY = operators.Tomography(SHAPE, 5)
PROBLEMS = {
    "local": (TOMOGRAPHY, WHITE, "local", "dense"),
    "global": (operators.Subsampling(SHAPE), WHITE, "global", "dense"),
    "manifold": (operators.Blur(SHAPE, 1.0), WHITE, None, "dense"),
    "factored": (TOMOGRAPHY, WHITE, "local", "factored"),
    "iterative": (TOMOGRAPHY, WHITE, "local", "iterative"),
    "counts": (operators.Transmission(SHAPE), li.PoissonNoise(1000), "global", "dense"),
    "laplace": (operators.Identity(SHAPE), li.LaplaceNoise(0.1), "local", "dense"),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_posteriors_agree(trained, phantoms, name):
    operator, noise, covariance, algebra = PROBLEMS[name]
    y = li.simulate(phantoms.images("test")[:2], operator, noise)
    prior = trained.with_covariance(covariance)
    here, there = (
        li.invert(y, operator, noise, prior, accelerator=device, algebra=algebra)
        for device in ("cpu", "gpu")
    )
    assert there.converged.all()
    share = 0.15 if algebra == "dense" else 0.25
    assert (there.mean - here.mean).norm() < share * here.std.norm()
    assert (there.std - here.std).norm() < 0.1 * here.std.norm()
    # Other likelihoods may have no evidence, and NaN passes the comparison below.
    assert noise is not WHITE or there.log_evidence.isfinite().all()
    error = here.log_evidence_error.hypot(there.log_evidence_error)
    assert not ((there.log_evidence - here.log_evidence).abs() > 0.1 + 4 * error).any()


@pytest.mark.parametrize("algebra", ["dense", "factored"])
def test_a_seed_repeats(trained, phantoms, algebra):
    y = li.simulate(phantoms.images("test")[:2], TOMOGRAPHY, WHITE)
    first, second = (
        li.invert(y, TOMOGRAPHY, WHITE, trained, accelerator="gpu", algebra=algebra) for _ in "12"
    )
    torch.testing.assert_close(
        first.results.tensors(), second.results.tensors(), rtol=0, atol=0, equal_nan=True
    )


@pytest.mark.parametrize("model", ["mlp", "pyramid"])
def test_training_reaches_the_same_bound_and_its_prior_serves_the_cpu(model, tmp_path):
    images = li.data.Phantoms(size=16, count=3000).images("train")
    settings = {"value_range": (0, 1), "max_steps": 300, "batch_size": 64, "residual_steps": 20}
    here, there = (
        li.train(images, 8, model=model, accelerator=device, progress=False, **settings)
        for device in ("cpu", "gpu")
    )
    bounds = [prior.report["validation_elbo"] / 16**2 for prior in (here, there)]
    assert bounds[1] == pytest.approx(bounds[0], abs=0.1)
    there.save(tmp_path / "prior.ckpt")
    operator, loaded = operators.Identity(there.shape), li.load_prior(tmp_path / "prior.ckpt")
    y = li.simulate(images[:2], operator, WHITE)
    post = li.invert(y, operator, WHITE, loaded, accelerator="cpu")
    assert (post.mean - images[:2]).std() < 0.1


@pytest.mark.parametrize("detour", ["cuda", "cpu"])
def test_only_what_stays_on_the_device_is_replayed(detour):
    replay, calls = Replay(), []

    def function(x):
        calls.append(x)
        return x.to(detour).sin().cuda() * 2

    inputs = torch.randn(PLAIN_CALLS + 8, 5, device="cuda")
    found = torch.stack([replay(function, x) for x in inputs])
    torch.testing.assert_close(found, 2 * inputs.sin())
    assert (len(calls) < len(inputs)) == (detour == "cuda")


def test_an_operator_in_numpy_works_beside_the_gpu(trained, phantoms):
    matrix = np.random.default_rng(0).normal(size=(40, 144)) / 6
    ours, theirs = operators.Matrix(matrix, SHAPE), operators.adapt(aslinearoperator(matrix), SHAPE)
    y = li.simulate(phantoms.images("test")[:1], ours, WHITE)
    here, there = (
        li.invert(y, operator, WHITE, trained, accelerator="gpu", algebra="factored")
        for operator in (ours, theirs)
    )
    assert (there.mean - here.mean).norm() < 0.25 * here.std.norm()
