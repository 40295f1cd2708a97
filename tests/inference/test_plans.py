"""An inversion does what was asked or says why not, and says so before any training."""

import ctypes

import numpy as np
import psutil
import pytest
import torch
from commands import forked
from linear_problem import LinearProblem
from pretend_cuda import pretend_cuda
from torch import nn

import latentinv as li
from latentinv.results.joining import joined
from latentinv.system import memory

pytestmark = pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU is pretended")
SHORTEST = li.samplers.PCN(chains=4, max_draws=4, anneal=False)


def denoise(decoder, shape=(1, 1, 2), count=1, **options):
    prior, operator = li.Prior(decoder, 2, shape, residual=None), li.operators.Identity(shape)
    y = torch.zeros(count, *shape)
    return li.invert(y, operator, li.GaussianNoise(1.0), prior, SHORTEST, **options)


class InNumpy(nn.Module):
    def forward(self, z):
        return torch.from_numpy(2 * z.detach().numpy())


def test_iteration_is_refused_with_correlated_noise():
    with pytest.raises(li.InputError, match="algebra=iterative needs uncorrelated noise"):
        LinearProblem().invert(algebra="iterative")


@pytest.mark.parametrize("algebra", ["factored", "iterative"])
def test_matrix_free_algebra_is_refused_without_gradients(algebra):
    with pytest.raises(li.InputError, match=f"algebra={algebra} needs a differentiable decoder"):
        denoise(InNumpy(), algebra=algebra)


@without_gpu
@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate"),
        RuntimeError("CUDA error: no kernel image is available for execution on the device"),
    ],
)
def test_a_failing_gpu_does_not_move_the_decoder_to_the_cpu(error):
    class Failing(nn.Module):
        def forward(self, z):
            if z.device.type == "cuda":
                raise error
            return z

    with pretend_cuda(), pytest.raises(RuntimeError, match="CUDA"):
        denoise(Failing(), accelerator="gpu")


@without_gpu
def test_a_decoder_that_stays_on_the_cpu_is_reported():
    with pretend_cuda(), pytest.warns(UserWarning, match="cannot run on the GPU"):
        denoise(InNumpy(), accelerator="gpu")


@without_gpu
def test_a_gpu_job_is_checked_against_the_memory_of_the_gpu(monkeypatch):
    """The work needs 0.6 GiB, of which the host holds little more than torch's 0.5."""
    shape, host = (1, 64, 64), psutil.virtual_memory()
    options = {"accelerator": "gpu", "algebra": "iterative"}
    with pretend_cuda(memory=2**29), pytest.raises(li.InputError, match="GiB of GPU memory"):
        denoise(nn.Linear(2, 64**2), shape, **options)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: host._replace(total=2**29 + 2**24))
    with pretend_cuda():
        assert denoise(nn.Linear(2, 64**2), shape, **options).mean.isfinite().all()
        with pytest.raises(li.InputError, match="GiB of memory"):
            denoise(nn.Linear(2, 64**2), shape, count=100, **options)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ("dataset.size=128 algebra=dense", "at most 8192 are supported by algebra=dense"),
        ("noise=correlated algebra=iterative", "needs uncorrelated noise"),
        ("dataset.size=128 noise=poisson algebra=dense", "supported by algebra=dense"),
        ("observations=file observations.path=blank.npy noise.std=auto", "is constant"),
    ],
)
def test_a_refusal_comes_before_training(tmp_path, settings, reason):
    np.save(tmp_path / "blank.npy", np.zeros((2, 1, 8, 8)))
    brief = "dataset.size=8 dataset.count=100 trainer.max_steps=1 trainer.residual_steps=1"
    others = "operator=identity observations.count=1 logger=none cache=cache hydra.run.dir=run"
    process = forked(tmp_path, "latentinv", *f"{brief} {others} {settings}".split())
    try:
        process.join(200)
    finally:
        process.kill()
    assert process.exitcode not in (0, None)
    assert not list(tmp_path.rglob("*.ckpt"))
    assert reason in (tmp_path / "run" / "run.json").read_text()


@pytest.mark.parametrize("algebra", ["dense", "auto"])
def test_a_smaller_machine_gives_the_same_posterior_or_a_refusal(monkeypatch, algebra):
    shape = (1, 10, 10) if algebra == "dense" else (1, 58, 58)
    pixels, noise = shape[1] * shape[2], li.GaussianNoise(0.1)
    prior = li.Prior(nn.Linear(2, pixels), 2, shape, torch.full((pixels,), 0.01))
    operator = li.operators.Subsampling(shape, 0.3)
    y, found = li.simulate(prior.sample(1), operator, noise), []
    for size in 2**36, 2**30:
        monkeypatch.setattr(memory, "capacity", lambda _, size=size: size)
        found.append(li.invert(y, operator, noise, prior, algebra=algebra))
    assert found[0].plan == found[1].plan
    assert torch.equal(found[0].bounds, found[1].bounds)
    monkeypatch.setattr(memory, "capacity", lambda _: 2**29)
    with pytest.raises(li.InputError, match="would need about"):
        li.invert(y, operator, noise, prior, algebra=algebra)


def test_the_plan_can_be_changed_and_is_stored(trained, tmp_path):
    operator, noise = li.operators.Identity(trained.shape), li.GaussianNoise(0.1)
    given = li.simulate(trained.examples[:2], operator, noise), operator, noise, trained
    post = li.invert(*given, plan={"block_size": 1})
    assert (post.plan.algebra, post.plan.likelihood, post.plan.block_size) == (
        "dense",
        "gaussian",
        1,
    )
    li.save_posterior(post, tmp_path)
    loaded = li.load_posterior(tmp_path)
    assert loaded.plan == post.plan
    torch.testing.assert_close(loaded.results.tensors(), post.results.tensors())
    for wrong in {"algebra": 1}, {"image_draws": 2}, {"block_size": 1.5}:
        with pytest.raises(li.InputError, match="plan"):
            li.invert(*given, plan=wrong)


def test_the_library_leaves_the_allocator_alone(monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", lambda *_: pytest.fail("the C library was opened"))
    memory.retain_freed_memory.cache_clear()
    assert LinearProblem().invert().converged.all()


@pytest.mark.parametrize("algebra", ["dense", "factored", "iterative"])
def test_observations_of_very_different_noise_can_share_a_call_or_be_joined(trained, algebra):
    prior, levels = trained.with_covariance("global"), torch.tensor([0.05, 2e-4])
    operator, noise = li.operators.Identity(prior.shape), li.GaussianNoise(levels.view(2, 1, 1, 1))
    y = li.simulate(prior.examples[:2], operator, noise)
    pairs = zip(y, levels.tolist(), strict=True)
    parts = [
        li.invert(own, operator, li.GaussianNoise(s), prior, algebra=algebra) for own, s in pairs
    ]
    for post in li.invert(y, operator, noise, prior, algebra=algebra), joined(parts):
        ratios = post.sample(256).std(1).flatten(1).mean(1) / post.std.flatten(1).mean(1)
        assert ratios.tolist() == pytest.approx([1, 1], abs=0.1)
        assert post.std[1].max() < 3e-4


def test_a_wild_value_in_one_observation_leaves_the_noise_test_of_another():
    prior = li.Prior(nn.Linear(1, 400), 1, (1, 20, 20), None)
    y = prior.sample(2)
    y[1, 0, 0, 0] = 1e9
    post = li.invert(y, li.operators.Identity(prior.shape), li.GaussianNoise(0.1), prior)
    assert "much less noise" in post.concerns()[0]
