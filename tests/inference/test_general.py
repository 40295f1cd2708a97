"""Forward maps that are not linear and noise that is not Gaussian, against exact answers."""

import math

import numpy as np
import pytest
import torch
from linear_problem import LinearProblem
from scipy import stats
from torch import nn

import latentinv as li

pytestmark = pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")
PLANE = (1, 1, 2)
# Converged draws have an effective size above 400, so 4 standard errors are 0.2 stds.
TOLERANCE = 0.2


def student(gap):
    return -2 * (1 + (gap / 0.2) ** 2 / 3).log()


def assert_moments(post, mean, std):
    assert post.converged.all()
    np.testing.assert_allclose((post.mean.flatten(1).numpy() - mean) / std, 0, atol=TOLERANCE)
    np.testing.assert_allclose(post.std.flatten(1).numpy() / std, 1, atol=TOLERANCE / math.sqrt(2))


@pytest.mark.parametrize("residual", [True, False])
def test_a_linear_map_in_disguise_gives_the_closed_form(residual):
    problem = LinearProblem(residual=residual)
    operator = li.operators.Function(problem.operator, problem.shape)
    post = li.invert(problem.y, operator, problem.noise, problem.prior)
    assert_moments(post, problem.mean, problem.std)
    np.testing.assert_allclose(post.map.flatten(1), problem.mean, atol=0.01)
    np.testing.assert_allclose(post.log_evidence, problem.log_evidence, atol=0.1)
    upper = post.interval(0.9, of=lambda x: x.sum((1, 2, 3)))[1].numpy()
    spread = np.sqrt(problem.covariance.sum())
    np.testing.assert_allclose(upper, problem.mean.sum(1) + 1.645 * spread, atol=0.4 * spread)


CASES = {
    "laplace": (
        lambda x: x,
        li.LaplaceNoise(0.3),
        lambda y, c: stats.laplace(c, 0.3 / 2**0.5).logpdf(y),
    ),
    "student": (lambda x: x, li.AdditiveNoise(student), lambda y, c: stats.t(3, c, 0.2).logpdf(y)),
    "counts": (
        lambda x: x,
        li.PoissonNoise(3, 0.5),
        lambda y, c: stats.poisson(3 * c.clip(0) + 0.5).logpmf(y),
    ),
    "photons": (
        lambda x: (-x).exp(),
        li.PoissonNoise(9),
        lambda y, c: stats.poisson(9 * c + 1).logpmf(y),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_sampled_residual_agrees_with_quadrature(case):
    function, noise, reference = CASES[case]
    decoder, residual = nn.Linear(1, 2), np.array([[0.3, -0.1], [-0.1, 0.2]])
    decoder.load_state_dict({"weight": torch.tensor([[0.5], [0.4]]), "bias": torch.zeros(2)})
    y = torch.tensor([[[[0.0, 2.0]]]])
    post = li.invert(
        y, li.operators.Function(function, PLANE), noise, li.Prior(decoder, 1, PLANE, residual)
    )

    grid = torch.cartesian_prod(*[torch.linspace(-5, 5, 501).double()] * 2)
    heights = stats.multivariate_normal(cov=np.outer([0.5, 0.4], [0.5, 0.4]) + residual).logpdf(
        grid
    )
    weights = np.exp(heights + reference(y.flatten().numpy(), function(grid).numpy()).sum(1))
    assert float(post.log_evidence) == pytest.approx(np.log(weights.sum() * 0.02**2), abs=0.1)
    mean = np.average(grid, 0, weights)
    assert_moments(post, mean, np.sqrt(np.average((grid.numpy() - mean) ** 2, 0, weights)))


@pytest.mark.parametrize("case", ["laplace", "student", "counts"])
def test_noise_is_normalised_and_draws_from_its_density(case):
    _, noise, reference = CASES[case]
    clean = torch.tensor([[-1.0, 0.3, 2.0]]).double().expand(2000, 3)
    y = noise.sample(clean, torch.Generator().manual_seed(0))
    expected = reference(y.numpy(), clean.numpy()).sum(1)
    np.testing.assert_allclose(noise.log_likelihood(y, clean), expected, atol=1e-5)
    exact = {"laplace": stats.laplace(2, 0.3 / 2**0.5), "student": stats.t(3, 2, 0.2)}
    others = exact.get(case, stats.poisson(6.5)).rvs(20_000, random_state=0)
    assert stats.ks_2samp(y[:, 2], others).pvalue > 1e-3


@pytest.mark.parametrize(
    ("low", "high", "exact", "log_density"),
    [
        (0, 2, stats.uniform(0, 2), None),
        (0, math.inf, stats.gamma(3), lambda x: 2 * x.log() - x - math.log(2)),
        (-math.inf, 1, stats.weibull_max(1, 1), lambda x: x - 1),
        (-math.inf, math.inf, stats.norm(3, 0.5), torch.distributions.Normal(3, 0.5).log_prob),
    ],
)
@pytest.mark.parametrize("sampler", [li.samplers.Langevin(), li.samplers.PCN()])
def test_a_plain_density_agrees_with_quadrature(low, high, exact, log_density, sampler):
    prior, operator = li.DensityPrior(low, high, log_density), li.operators.Identity((1, 1, 1))
    post = li.invert([[[[0.4]]]], operator, li.GaussianNoise(0.8), prior, sampler)
    grid = np.linspace(-10, 10, 200_001)
    weights = exact.pdf(grid) * stats.norm(grid, 0.8).pdf(0.4)
    mean = np.average(grid, weights=weights)
    assert_moments(post, mean, np.sqrt(np.average((grid - mean) ** 2, weights=weights)))
    assert float(post.map) == pytest.approx(grid[weights.argmax()], abs=0.01)
    assert float(post.log_evidence) == pytest.approx(np.log(weights.sum() * 1e-4), abs=0.1)


def test_a_second_mode_is_weighed_or_reported():
    operator, noise = li.operators.Function(torch.square, (1, 1, 1)), li.GaussianNoise(0.1)
    y = torch.full((1, 1, 1, 1), 2.0)
    post = li.invert(y, operator, noise, li.Prior(nn.Identity(), 1, (1, 1, 1), None))
    assert float((post.sample(2000) > 0).double().mean()) == pytest.approx(0.5, abs=0.1)
    post = li.invert(y, operator, noise, li.Prior(nn.Identity(), 1, (1, 1, 1), [[1e-3]]))
    assert "a mode was left out" in post.concerns()[0]
    # The same where the decoder is still, and the residual has the two modes.
    still = nn.Linear(1, 1)
    still.load_state_dict({"weight": torch.zeros(1, 1), "bias": torch.tensor([0.1])})
    post = li.invert(y, operator, noise, li.Prior(still, 1, (1, 1, 1), [[1.0]]))
    assert "a mode was left out" in post.concerns()[0]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("unit", [1e-4, 100.0])
@pytest.mark.slow
def test_a_density_in_any_unit(unit, seed):
    prior = li.DensityPrior(0, math.inf, lambda x: -(x / unit - 50).square() / 2)
    y, operator = unit * torch.tensor([50.0, 70]).view(2, 1, 1, 1), li.operators.Identity((1, 1, 1))
    post = li.invert(y, operator, li.GaussianNoise(unit), prior, seed=seed)
    assert_moments(post, unit * np.array([[50], [60]]), unit / 2**0.5)
    assert post.misfit.tolist() == [False, True]


@pytest.mark.parametrize(
    ("operator", "noise"),
    [
        (li.operators.Identity, li.PoissonNoise(30)),
        (li.operators.Identity, li.LaplaceNoise(0.1)),
        (li.operators.Transmission, li.PoissonNoise(2000)),
        (li.operators.FourierMagnitude, li.GaussianNoise(0.05)),
    ],
)
def test_a_trained_prior_keeps_its_coverage(trained, phantoms, operator, noise):
    x, operator = phantoms.images("test")[:8], operator(trained.shape)
    sampler = li.samplers.Langevin(chains=8, max_draws=48)
    post = li.invert(li.simulate(x, operator, noise), operator, noise, trained, sampler)
    found = li.score(post, x).overall
    # One image's coverage scatters by 0.06, so that of eight by 0.02.
    assert 0.82 < found["coverage"] < 0.98
    assert found["psnr"] > 24
    assert post.misfit.sum() <= 1
    assert post.details["missed_modes"].sum() <= 1
    assert 0 <= post.sample(5).min() <= post.sample(5).max() <= 1


def test_the_example_maps_follow_their_formulas():
    x = torch.rand(2, 1, 6, 8).double()
    plain = li.operators.FourierMagnitude((1, 6, 8), oversampling=2, coded=False)
    spectrum = np.fft.fftshift(np.fft.fft2(x, (12, 16), norm="ortho"), (-2, -1))
    np.testing.assert_allclose(plain(x), np.abs(spectrum), atol=1e-12)
    lines = li.operators.Tomography((1, 6, 8))(x)
    torch.testing.assert_close(
        li.operators.Transmission((1, 6, 8), pixel_size=2)(x), (-2 * lines).exp()
    )


def test_mistakes_are_named():
    prior, operator = li.Prior(nn.Identity(), 2, PLANE, None), li.operators.Identity(PLANE)
    with pytest.raises(li.InputError, match="whole counts"):
        li.invert([[[0.5, 1]]], operator, li.PoissonNoise(3), prior)
    with pytest.raises(li.InputError, match="differentiable"):
        li.invert([[[0, 1]]], li.operators.Function(torch.detach, PLANE), li.LaplaceNoise(1), prior)
    with pytest.raises(li.InputError, match="finite integral"):
        li.AdditiveNoise(torch.zeros_like)
