import numpy as np
import pytest
import torch
from linear_problem import random_covariance
from scipy.stats import multivariate_normal

import latentinv as li

FULL = random_covariance(np.random.default_rng(0), 6, 0.5)
STD = np.linspace(0.1, 0.6, 6)
CASES = [
    ({"std": 0.3}, 0.09 * np.eye(6)),
    ({"std": STD}, np.diag(STD**2)),
    ({"std": STD.reshape(2, 3)}, np.diag(STD**2)),
    ({"covariance": FULL}, FULL),
]


@pytest.mark.parametrize(("given", "covariance"), CASES)
def test_density_and_draws_have_the_covariance(given, covariance):
    noise, clean = li.GaussianNoise(**given), torch.ones(20_000, 2, 3, dtype=torch.float64)
    y = noise.sample(clean, torch.Generator().manual_seed(0))
    expected = multivariate_normal(np.ones(6), covariance).logpdf(y[:5].flatten(1))
    np.testing.assert_allclose(noise.log_likelihood(y[:5], clean[:5]), expected)
    error = covariance.max() * np.sqrt(2 / len(y))
    np.testing.assert_allclose(np.cov(y.flatten(1).T), covariance, atol=4 * error)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "either"),
        ({"std": 0}, "positive"),
        ({"std": float("nan")}, "NaN"),
        ({"covariance": [[1, 2], [2, 1]]}, "not positive definite"),
        ({"covariance": [[1, 0.5], [0, 1]]}, "not symmetric"),
    ],
)
def test_impossible_noise_is_refused(given, message):
    with pytest.raises(li.InputError, match=message):
        li.GaussianNoise(**given)


def test_a_level_for_each_observation_is_never_taken_for_one_for_each_column():
    with pytest.raises(li.InputError, match=r"\(3, 1, 1\)"):
        li.GaussianNoise([1, 2, 3]).factor((3, 2, 3))
