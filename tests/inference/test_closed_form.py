import numpy as np
import pytest
import torch
from linear_problem import LinearProblem
from scipy.stats import norm

import latentinv as li
from latentinv.samplers import HMC, MALA, PCN, ULA, Langevin, TemperedPCN

pytestmark = pytest.mark.filterwarnings("error::latentinv.TrustWarning")


def check(problem, post):
    """Within 4.5 standard errors, for the effective sample size that was reported."""
    assert post.converged.all()
    error = 4.5 / np.sqrt(min(float(post.ess.min()), 2048))
    assert np.abs((post.mean.flatten(1).numpy() - problem.mean) / problem.std).max() < error
    assert np.abs(post.std.flatten(1).numpy() / problem.std - 1).max() < error
    assert np.abs((post.map.flatten(1).numpy() - problem.mean) / problem.std).max() < 0.02
    whiten = np.linalg.inv(np.linalg.cholesky(problem.z_covariance))
    for z, mean in zip(post.z.flatten(1, 2).numpy(), problem.z_mean, strict=True):
        white = (z - mean) @ whiten.T
        assert np.abs(white.mean(0)).max() < error
        assert np.abs(np.cov(white.T) - np.eye(len(mean))).max() < np.sqrt(2) * error
    np.testing.assert_allclose(post.log_evidence, problem.log_evidence, atol=0.05)


@pytest.mark.parametrize("sampler", [Langevin, HMC, MALA, PCN, TemperedPCN])
def test_every_adjusted_sampler(sampler):
    problem = LinearProblem()
    check(problem, problem.invert(sampler=sampler(tolerance=0.05)))


@pytest.mark.parametrize(
    "options",
    [{"residual": False}, {"measurements": 30}, {"measurements": 12, "noise": 1e-6}, {"latent": 1}],
    ids=str,
)
def test_manifold_surplus_measurements_and_tiny_noise(options):
    problem = LinearProblem(**options)
    check(problem, problem.invert())


def test_intervals_and_draws_include_the_residual():
    problem = LinearProblem()
    post = problem.invert()
    for level in 0.9, 0.7:
        lower, upper = (bound.flatten(1).numpy() for bound in post.interval(level))
        half = norm.ppf((1 + level) / 2)
        assert np.abs((lower - problem.mean) / problem.std + half).max() < 0.25
        assert np.abs((upper - problem.mean) / problem.std - half).max() < 0.25
    lower, upper = post.interval(0.9, of=lambda x: x.sum((-1, -2, -3)))
    width = 2 * norm.ppf(0.95) * np.sqrt(problem.covariance.sum())
    np.testing.assert_allclose(upper - lower, width, rtol=0.1)
    draws = post.sample(3000)
    assert draws.shape == (2, 3000, *problem.shape)
    found = np.cov(draws[0].flatten(1).T)
    assert np.abs((found - problem.covariance) / np.outer(problem.std, problem.std)).max() < 0.15


def test_evidence_error_is_small_and_as_reported():
    problem = LinearProblem(latent=8, count=1)
    posts = [problem.invert(seed=seed) for seed in range(20)]
    errors = np.array([float(post.log_evidence) - problem.log_evidence for post in posts])
    reported = np.mean([float(post.log_evidence_error) for post in posts])
    rms = np.sqrt(np.mean(errors**2))
    assert rms < 0.05
    assert reported / 2 < rms < 2 * reported


def test_a_batch_gives_a_result_each_and_a_lone_measurement_one():
    problem = LinearProblem(count=3)
    assert problem.invert().mean.shape == (3, *problem.shape)
    problem.y = problem.y[0]
    post = problem.invert()
    assert post.mean.shape == (1, *problem.shape)
    assert post.z.shape == (1, 16, 32, 3)


def test_seed_zero_is_a_seed_and_the_global_stream_is_untouched():
    problem = LinearProblem()
    before = torch.get_rng_state()
    first, again, other = (problem.invert(seed=seed) for seed in (0, 0, 1))
    assert torch.equal(first.z, again.z)
    assert torch.equal(first.bounds, again.bounds)
    assert not torch.equal(first.z, other.z)
    assert torch.equal(before, torch.get_rng_state())
    assert problem.prior.decoder.weight.requires_grad


def test_each_observation_can_have_its_own_noise():
    problem, levels = LinearProblem(count=3), np.array([[2.0], [0.4], [2.0]])
    problem.noise = li.GaussianNoise(levels)
    problem.y += levels * np.random.default_rng(0).normal(size=problem.y.shape)
    together = problem.invert()
    for i, level in enumerate(levels[:, 0]):
        alone = li.invert(problem.y[i], problem.operator, li.GaussianNoise(level), problem.prior)
        assert float(together.log_evidence[i]) == pytest.approx(float(alone.log_evidence), abs=0.05)
        assert ((together.mean[i] - alone.mean[0]) / alone.std[0]).abs().max() < 0.25


def test_a_zero_operator_gives_the_prior():
    problem = LinearProblem()
    operator = li.operators.Matrix(np.zeros((2, 12)), problem.shape)
    post = li.invert(np.zeros(2), operator, li.GaussianNoise(1.0), problem.prior)
    assert float(post.z.std()) == pytest.approx(1.5, rel=0.08)
    assert float(post.log_evidence) == pytest.approx(-np.log(2 * np.pi), abs=0.02)


@pytest.mark.parametrize(
    ("sampler", "message"), [(Langevin(max_draws=4), "NOT CONVERGED"), (ULA(), "unadjusted")]
)
def test_doubtful_results_warn(sampler, message):
    with pytest.warns(li.TrustWarning, match=message):
        LinearProblem().invert(sampler=sampler)


def test_a_measurement_from_elsewhere_is_a_misfit():
    problem = LinearProblem()
    problem.y[1] += 10
    with pytest.warns(li.TrustWarning, match="Observation 1: MISFIT"):
        assert problem.invert().misfit.tolist() == [False, True]


@pytest.mark.parametrize(
    ("y", "message"), [(np.zeros((2, 6)), r"\(2, 6\).*\(7,\)"), (np.full(7, np.nan), "NaN")]
)
def test_unusable_measurements_are_refused(y, message):
    problem = LinearProblem()
    problem.y = y
    with pytest.raises(li.InputError, match=message):
        problem.invert()
