"""Each baseline against an independent reference, with a matrix and without."""

import sys

import numpy as np
import pytest
import torch
from linear_problem import random_covariance
from scipy.optimize import least_squares, minimize
from skimage.restoration import denoise_tv_chambolle
from skimage.transform import iradon
from torch import nn

import latentinv as li
from latentinv import baselines
from latentinv.baselines.fbp import FILTERS

SHAPE = (1, 5, 6)
both_paths = pytest.mark.parametrize("matrix_free", [False, True])


def differences(height, width):
    def step(size):
        return np.vstack([np.diff(np.eye(size), axis=0), np.zeros(size)])

    return np.kron(step(height), np.eye(width)), np.kron(np.eye(height), step(width))


class Case:
    """A random operator with correlated noise, and its whitened form from NumPy."""

    def __init__(self, rows, matrix_free, **options):
        rng = np.random.default_rng(rows)
        matrix, gamma = rng.normal(size=(rows, 30)), random_covariance(rng, rows, 0.3)
        self.x = rng.uniform(size=(3, 30))
        y = self.x @ matrix.T + rng.multivariate_normal(np.zeros(rows), gamma, 3)
        white = np.linalg.inv(np.linalg.cholesky(gamma))
        self.matrix, self.y = white @ matrix, y @ white.T
        operator, noise = li.operators.Matrix(matrix, SHAPE), li.GaussianNoise(covariance=gamma)
        self.problem = baselines.Problem(y, operator, noise, matrix_free=matrix_free, **options)


def assert_close(found, expected, atol=1e-6):
    np.testing.assert_allclose(found.flatten(1), expected, atol=atol)


@both_paths
@pytest.mark.parametrize("rows", [18, 45])
def test_spectral_methods(rows, matrix_free):
    case = Case(rows, matrix_free)
    assert_close(baselines.minimum_norm(case.problem).mean, case.y @ np.linalg.pinv(case.matrix).T)
    truncated = np.linalg.pinv(case.matrix, rcond=0.3)
    assert_close(baselines.tsvd(case.problem, 0.3).mean, case.y @ truncated.T)


@both_paths
@pytest.mark.parametrize("penalty", ["identity", "gradient"])
def test_tikhonov(penalty, matrix_free):
    case = Case(18, matrix_free)
    rows = np.eye(30) if penalty == "identity" else np.vstack(differences(5, 6))
    normal = case.matrix.T @ case.matrix + 7 * rows.T @ rows
    expected = np.linalg.solve(normal, case.matrix.T @ case.y.T).T
    assert_close(baselines.tikhonov(case.problem, 7, penalty).mean, expected, atol=1e-4)


@both_paths
def test_tv_within_the_range(matrix_free):
    case, (down, across) = Case(18, matrix_free, value_range=(0.2, 0.7)), differences(5, 6)

    def objective(x):
        edges, gap = (
            np.sqrt((down @ x) ** 2 + (across @ x) ** 2 + 1e-9),
            case.matrix @ x - case.y[0],
        )
        pull = down.T @ (down @ x / edges) + across.T @ (across @ x / edges)
        return gap @ gap / 2 + 3 * edges.sum(), case.matrix.T @ gap + 3 * pull

    options = {"ftol": 0, "maxiter": 10**5, "maxfun": 10**5}
    best = minimize(
        objective, np.full(30, 0.5), jac=True, bounds=[(0.2, 0.7)] * 30, options=options
    )
    assert (best.x == 0.7).any()
    assert_close(baselines.tv(case.problem, 3).mean[:1], best.x[None], atol=3e-3)


def test_tv_says_when_it_has_not_settled(monkeypatch):
    problem = Case(18, False).problem
    assert not baselines.tv(problem, 3.0).warnings
    monkeypatch.setattr(sys.modules["latentinv.baselines.tv"], "MOST_STEPS", 5)
    assert "not settled" in baselines.tv(problem, 3.0).warnings[0]


def test_tv_denoising_equals_scikit_image(phantoms):
    operator, noise = li.operators.Identity((1, 12, 12)), li.GaussianNoise(0.1)
    y = li.simulate(phantoms.images("test")[:1].double(), operator, noise)
    expected = denoise_tv_chambolle(y[0, 0].numpy(), 8 * 0.1**2, eps=1e-12, max_num_iter=20000)
    assert_close(
        baselines.tv(baselines.Problem(y, operator, noise), 8).mean, [expected.ravel()], 2e-3
    )


@both_paths
def test_gaussian_posterior(matrix_free):
    case, rng = Case(18, matrix_free), np.random.default_rng(0)
    mean, covariance = rng.uniform(size=30), random_covariance(rng, 30, 0.4)
    spread = np.linalg.inv(np.linalg.inv(covariance) + case.matrix.T @ case.matrix)
    expected = mean + (case.y - case.matrix @ mean) @ case.matrix @ spread
    found = baselines.gaussian(case.problem, mean, covariance)
    assert_close(found.mean, expected)
    # Without a matrix, the standard deviation of 256 draws has an error of 4.4%.
    rtol, std = 0.2 if matrix_free else 1e-6, np.sqrt(np.diag(spread))
    np.testing.assert_allclose(found.std[0].flatten(), std, rtol=rtol)
    np.testing.assert_allclose((found.upper - found.lower)[0].flatten(), 3.289707 * std, rtol=rtol)


def test_a_fitted_gaussian_approaches_the_true_one():
    rng = np.random.default_rng(0)
    mean, covariance = 1000 + rng.uniform(size=30), random_covariance(rng, 30, 0.4)
    examples = rng.multivariate_normal(mean, covariance, 40_000).reshape(-1, *SHAPE)
    operator, noise = li.operators.Subsampling(SHAPE, 0.5), li.GaussianNoise(0.1)
    problem = baselines.Problem(
        li.simulate(examples[:2], operator, noise), operator, noise, examples[2:]
    )
    exact = baselines.gaussian(problem, mean, covariance)
    assert_close(baselines.gaussian(problem).mean, exact.mean.flatten(1), atol=0.05)


@pytest.mark.parametrize("name", FILTERS)
def test_fbp_equals_scikit_image(name):
    operator = li.operators.Tomography((1, 33, 33), angles=60, detectors=47)
    y = operator(li.data.Phantoms(size=33).images("test")[:1])
    expected = iradon(y[0, 0].T.numpy(), operator.angles.numpy(), 33, name, circle=False)
    found = baselines.fbp(baselines.Problem(y, operator, li.GaussianNoise(1)), name).mean[0, 0]
    # The two interpolate differently between detectors.
    assert np.linalg.norm(found.numpy() - expected) < 0.03 * np.linalg.norm(expected)


@pytest.mark.parametrize("size", [32, 65])
@pytest.mark.parametrize(
    "angles", [40, 120, list(range(0, 360, 3)), [*range(90), *range(90, 180, 3)]]
)
def test_fbp_of_a_unit_disc_is_one(size, angles):
    radius = torch.linspace(-1, 1, size).hypot(torch.linspace(-1, 1, size)[:, None])
    operator = li.operators.Tomography((1, size, size), angles)
    problem = baselines.Problem(operator((radius < 0.8)[None]), operator, li.GaussianNoise(1))
    inside = baselines.fbp(problem, "hann").mean[0, 0][radius < 0.6]
    assert (inside - 1).abs().max() < 0.05


def test_autoencoder_finds_the_least_squares_latent():
    case, decoder = Case(18, False), nn.Sequential(nn.Linear(3, 30), nn.Tanh())
    weight, bias = (part.detach().double().numpy() for part in decoder.parameters())

    def measured(z):
        return case.matrix @ np.tanh(weight @ z + bias)

    # So much noise that a prior on the latent would move the answer.
    y = measured(np.array([2.0, -1, 1])) + 20 * np.random.default_rng(0).normal(size=18)
    best = least_squares(lambda z: measured(z) - y, [2.0, -1, 1]).x
    problem = baselines.Problem(y, li.operators.Matrix(case.matrix, SHAPE), li.GaussianNoise(20))
    found = baselines.autoencoder(problem, baselines.Autoencoder(decoder, torch.randn(50, 3)))
    assert_close(found.mean, np.tanh(weight @ best + bias)[None], atol=5e-3)


def blurred(phantoms, std=0.05, **options):
    x, operator = phantoms.images("test")[:6], li.operators.Blur((1, 12, 12), sigma=1.0)
    y = li.simulate(x, operator, li.GaussianNoise(0.05))
    return x, baselines.Problem(y, operator, li.GaussianNoise(std), **options)


@pytest.mark.parametrize("method", [baselines.tsvd, baselines.tikhonov, baselines.tv])
def test_morozov_leaves_a_residual_at_the_noise_level(phantoms, method):
    _, problem = blurred(phantoms)
    found = method(problem, "morozov")
    level = (problem.operator(found.mean) - problem.y).flatten(1).square().mean(1).sqrt() / 0.05
    # Truncation moves in steps.
    assert (level - 1).abs().max() < (0.1 if method is baselines.tsvd else 0.005)
    assert not found.warnings


@pytest.mark.parametrize("factor", [0.01, 1000])
def test_morozov_says_when_no_parameter_exists(factor):
    case = Case(45, False)
    problem = baselines.Problem(
        case.problem.y, case.problem.operator, case.problem.noise.scaled(factor)
    )
    assert len(baselines.tikhonov(problem, "morozov").warnings) == 3


@pytest.mark.parametrize("method", [baselines.tsvd, baselines.tikhonov, baselines.tv])
def test_validation_is_nearly_as_good_as_knowing_the_truth(phantoms, method):
    x, problem = blurred(phantoms, examples=phantoms.images("validation"), value_range=(0, 1))
    found = method(problem)
    assert 0 <= found.mean.min() <= found.mean.max() <= 1
    others = [method(problem, float(found.parameter[0]) * factor) for factor in (0.1, 0.4, 2.5, 10)]
    errors = [float((own.mean - x).square().mean()) for own in (found, *others)]
    assert errors[0] < 1.05 * min(errors[1:])


def test_each_observation_has_its_own_noise():
    y, std = torch.randn(3, *SHAPE), torch.tensor([2.0, 0.5, 2.0]).view(3, 1, 1, 1)
    problem = baselines.Problem(y, li.operators.Identity(SHAPE), li.GaussianNoise(std))
    torch.testing.assert_close(baselines.tikhonov(problem, 1).mean, y / (1 + std**2))


def test_images_past_the_dense_limit_go_matrix_free():
    x = nn.functional.interpolate(li.data.Phantoms().images("test")[:41], scale_factor=3)
    operator, noise = li.operators.Subsampling((1, 96, 96), 0.3), li.GaussianNoise(0.02)
    problem = baselines.Problem(li.simulate(x[:1], operator, noise), operator, noise, x[1:], (0, 1))
    assert problem.matrix_free
    naive = (baselines.minimum_norm(problem).mean - x[:1]).square().mean()
    assert (baselines.tv(problem, 5).mean - x[:1]).square().mean() < naive / 20


@pytest.mark.parametrize("penalty", ["identity", "gradient"])
def test_tikhonov_in_bounded_steps_is_the_exact_one_or_says_so(penalty):
    operator, noise = li.operators.Blur((1, 12, 9), sigma=1.0), li.GaussianNoise(0.05)
    y = li.simulate(torch.rand(2, 1, 12, 9), operator, noise)
    exact, bounded, cut = (
        li.baselines.tikhonov(li.baselines.Problem(y, operator, noise, **own), 10.0, penalty)
        for own in ({}, *({"matrix_free": True, "most_steps": steps} for steps in (200, 2)))
    )
    torch.testing.assert_close(bounded.mean, exact.mean, atol=1e-3, rtol=0)
    assert (bounded.warnings, len(cut.warnings)) == ([], 1)
