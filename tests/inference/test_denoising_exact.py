"""The denoising prior's sampler, with decoders whose posterior is known."""

import pytest
import torch
from exact_denoisers import SHAPE, SIDE, TAU, Mixture, approximate_cases, errors, two_modes

import latentinv as li
from latentinv.diagnostics.accuracy import explores
from latentinv.linalg.spectrum import spectrum_of

pytestmark = pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")
operators, FIELD, LOUD = li.operators, Mixture(3.0), li.GaussianNoise(0.2)
LAG = torch.arange(SIDE**2).double()
STREAKS = li.GaussianNoise(covariance=0.3**2 * 0.5 ** (LAG - LAG[:, None]).abs())
UNEVEN = li.GaussianNoise(torch.linspace(0.15, 0.4, SIDE**2))


@pytest.mark.parametrize(
    ("operator", "noise"),
    [
        (operators.Blur(SHAPE, 1.0, boundary="periodic"), LOUD),
        (operators.Blur(SHAPE, 1.0, boundary="reflect"), LOUD),
        (operators.Subsampling(SHAPE, 0.3), LOUD),
        (operators.Downsampling(SHAPE, 3), LOUD),
        (operators.MRI(SHAPE), LOUD),
        (operators.Tomography(SHAPE, 4), li.GaussianNoise(1.5)),
        (operators.Identity(SHAPE), STREAKS),
        (operators.Identity(SHAPE), UNEVEN),
    ],
    ids=str,
)
def test_the_chains_are_exact_where_the_latent_is_no_noisier_than_the_data(operator, noise):
    # An inversion may double the prior's τ, and that must still lie below the noise.
    post, bias, spread = errors(FIELD, operator, noise, max_draws=600, tau=TAU / 2)
    # The errors of neighbouring pixels go together, so their RMS is uncertain by about a third.
    assert bias < 2 * float(post.mc_error) < 0.1
    assert spread < 0.04


def test_white_noise_needs_no_sampling():
    post, bias, spread = errors(FIELD, operators.Identity(SHAPE), li.GaussianNoise(0.05))
    assert max(bias, spread) < 1e-3
    assert post.converged.all()
    assert post.made == 0 == post.mc_error


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name == "Tomography"))
        for name in approximate_cases()
    ],
)
def test_the_approximation_for_precise_data_stays_small(name):
    _, bias, spread = errors(*approximate_cases()[name], max_draws=128)
    assert bias < 0.2
    assert spread < 0.12


@pytest.mark.parametrize("operator", [operators.Identity(SHAPE), operators.Blur(SHAPE, 1.0)])
def test_a_regions_interval_has_the_residuals_correlation(operator):
    """Independent pixels would make it less than half as wide."""
    noise = li.GaussianNoise(0.15)
    post = li.invert(li.simulate(FIELD.draw(), operator, noise), operator, noise, FIELD.prior())
    matrix, prior = operator.dense(), FIELD.covariance()
    covariance = torch.linalg.inv(torch.linalg.inv(prior) + matrix.T @ matrix / 0.15**2)
    blocks = operators.Downsampling(SHAPE, 4)
    expected = (blocks.dense() @ covariance @ blocks.dense().T).diagonal().sqrt()
    lower, upper = post.interval(0.9, of=blocks)
    assert float(((upper - lower).flatten() / 3.29 / expected).mean()) == pytest.approx(1, abs=0.1)


def test_runs_that_pass_agree_with_the_truth_within_twice_the_tolerance():
    operator, noise, count = operators.Subsampling(SHAPE, 0.3), li.GaussianNoise(0.13), 12
    y = li.simulate(torch.cat([FIELD.draw() for _ in range(count)]), operator, noise)
    post = li.invert(y, operator, noise, FIELD.prior())
    assert post.converged.all()
    for own, found in zip(y, post.mean, strict=True):
        mean, std, _ = FIELD.posterior(own, operator, noise)
        assert ((found.flatten() - mean) / std).square().mean().sqrt() < 0.2


def test_chains_in_different_modes_have_not_converged():
    hole = torch.ones(SIDE, SIDE)
    hole[2:15, 2:15] = 0
    field, operator = two_modes(0.5, std=0.03), operators.Subsampling(SHAPE, mask=hole)
    y = li.simulate(field.draw().expand(6, *SHAPE), operator, LOUD)
    post = li.invert(y, operator, LOUD, field.prior(), li.samplers.Langevin(max_draws=32))
    centre = post.sample(128)[..., 0, SIDE // 2, SIDE // 2]
    split = (centre.amin(1) < 0.1) & (centre.amax(1) > 0.4)
    assert split.any()
    assert not post.converged[split].any()
    assert "Monte Carlo error" in post.concerns()[int(split.nonzero()[0])]


@pytest.mark.parametrize(("spreads", "passes"), [([1, 1, 1, 1], True), ([1, 1, 1, 0.01], False)])
def test_a_frozen_group_fails_even_at_the_right_mean(spreads, passes):
    variances = torch.tensor(spreads).double()
    assert explores(variances, variances.mean()) == passes


@pytest.mark.parametrize(
    ("operator", "exact"),
    [
        (operators.Subsampling((2, 9, 7), 0.5), True),
        (operators.Blur((2, 9, 7), kernel=torch.rand(2, 3, 2), boundary="periodic"), True),
        (operators.Downsampling((2, 9, 7), 2), True),
        (operators.Blur((2, 9, 7), 1.0), False),
        (operators.Tomography((2, 9, 7), 3), False),
    ],
    ids=str,
)
def test_functions_of_the_normal_matrix_match_its_eigendecomposition(operator, exact):
    x = torch.randn(1, *operator.shape)
    spectrum = spectrum_of(lambda own: operator.adjoint(operator(own)), torch.randn_like(x))
    values, vectors = torch.linalg.eigh(operator.dense().T @ operator.dense())
    width = float(values[-1]) / 50
    spectrum.resolve(width)

    def function(values):
        return (1 + (values / width) ** 2) ** -0.5

    expected = vectors @ (function(values) * (vectors.T @ x.flatten().double()))
    found = spectrum.apply([(function(spectrum.nodes), x)]).flatten()
    assert spectrum.exact == exact
    assert (found - expected).norm() < (1e-4 if exact else 0.03) * expected.norm()
