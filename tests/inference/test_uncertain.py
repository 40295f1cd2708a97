"""Operators with uncertain parameters, under Gaussian priors whose evidence has a closed form."""

import math
from dataclasses import replace

import pytest
import torch
from exact_denoisers import SHAPE, Mixture
from torch import nn
from torch.distributions import MultivariateNormal

import latentinv as li
from latentinv.inference.parameters.gaussian_prior import gaussian_prior
from latentinv.inference.parameters.scores import DIFFERENCE, Evidence
from latentinv.operators import Blur, Identity, Matrix, Parameter, Tomography, Uncertain, compose
from latentinv.operators.uncertain import Estimated, OperatorEstimate

pytestmark = pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")
SMALL, NOISE = (1, 8, 8), li.GaussianNoise(0.02)
BRIEF = li.samplers.Langevin(chains=8, max_draws=16)


def blur(sigma):
    return Blur(SMALL, sigma)


@pytest.fixture(scope="module")
def linear():
    """A Gaussian prior with a mean of one, its covariance, and images from it."""
    places = torch.cartesian_prod(torch.arange(8.0), torch.arange(8.0)).double()
    residual = 0.05 * (-torch.cdist(places, places) / 2).exp()
    decoder = nn.Linear(1, 64).requires_grad_(False)
    decoder.weight.fill_(0.1)
    decoder.bias.fill_(1.0)
    covariance = residual + 0.01
    white = torch.randn(6, 64, generator=torch.Generator().manual_seed(1)).double()
    x = 1 + white @ torch.linalg.cholesky(covariance).T
    return li.Prior(decoder, 1, SMALL, residual), covariance, x.float().view(-1, *SMALL)


def log_evidence(y, operator, mean, covariance):
    matrix = operator.dense()
    total = matrix @ covariance @ matrix.T + 0.02**2 * torch.eye(len(matrix))
    return MultivariateNormal(matrix @ mean, total).log_prob(y.flatten(1).double()).sum()


def test_the_score_has_mean_zero_and_the_information_as_its_variance(linear):
    prior, covariance, _ = linear
    x = 1 + torch.randn(200, 64).double() @ torch.linalg.cholesky(covariance).T
    y = li.simulate(x.view(-1, *SMALL), blur(1.0), NOISE)
    evidence = Evidence(y, torch.arange(1), NOISE, gaussian_prior(prior), seed=0)
    gradient, information = evidence.score(
        blur(1.0), [blur(1 + s * DIFFERENCE / 2) for s in (-1, 1)]
    )
    # Two simulations stand for the trace here, which adds half the variance again.
    variance = 1.5 * information.mean()
    assert gradient.mean().abs() < 4 * (variance / len(y)).sqrt()
    assert 0.6 < gradient.var() / variance < 1.6


@pytest.mark.parametrize("start", [0.75, 1.25])
def test_the_estimate_is_that_of_quadrature(linear, start):
    prior, covariance, x = linear
    y, widths = li.simulate(x, blur(1.0), NOISE), torch.linspace(0.94, 1.06, 49).double()
    heights = [
        log_evidence(y, blur(s), torch.ones(64).double(), covariance) for s in widths.tolist()
    ]
    weights = (torch.stack(heights) - ((widths - start) / 0.3) ** 2 / 2).softmax(0)
    mean = float(weights @ widths)
    std = float(weights @ (widths - mean) ** 2) ** 0.5
    fitted = li.estimate_operator(y, Uncertain(blur, sigma=(start, 0.3)), NOISE, prior)
    found = fitted.estimate.parameters["sigma"]
    assert found.determined
    assert abs(found.value - mean) < 0.5 * std
    # Six observations that happen to disagree can raise the error by Birge's ratio.
    assert 0.9 * std < found.std < 2 * std


def test_two_parameters_are_told_apart(linear):
    prior, _, x = linear

    def make(sigma, gain):
        return compose(blur(sigma), Matrix(gain * torch.eye(64), SMALL))

    y = li.simulate(x, make(0.8, 1.3), NOISE)
    uncertain = Uncertain(make, sigma=Parameter(1.0, 0.5, positive=True), gain=(1.0, 0.3))
    found = li.estimate_operator(y, uncertain, NOISE, prior).estimate
    for name, truth in ("sigma", 0.8), ("gain", 1.3):
        assert abs(found.values[name] - truth) < 3 * found.parameters[name].std < 0.2


def test_the_error_of_a_gain_widens_everything_as_the_closed_form_says(linear):
    prior, _, x = linear
    quiet = li.GaussianNoise(1e-3)
    estimate = OperatorEstimate({"gain": Estimated(1.0, 0.02, True)}, [[0.02]])
    gain = Uncertain(lambda gain: Matrix(gain * torch.eye(64), SMALL), gain=(1, 1)).given(estimate)
    y = li.simulate(x[:2], gain.at(), quiet)
    post = li.invert(y, gain, quiet, prior, BRIEF)
    # The image is y / gain.
    wanted = (1e-6 + (x[:2] * 0.02 / 1.02) ** 2).sqrt()
    lower, upper = post.interval(0.9)
    assert torch.allclose(post.std, wanted, rtol=0.02)
    assert torch.allclose(upper - lower, 2 * 1.645 * wanted, rtol=0.02)
    totals = post.sample(800).sum((2, 3, 4))
    # The error is common to all pixels and all observations.
    assert torch.allclose(totals.std(1), wanted.sum((1, 2, 3)), rtol=4 / math.sqrt(1600))
    assert totals.corrcoef()[0, 1] > 0.99
    assert (post.draws.std(1) > 0.3 * wanted).all()


def test_a_parameter_without_effect_is_reported(linear):
    prior, _, x = linear
    y = li.simulate(x[:1], Identity(SMALL), NOISE)
    with pytest.warns(li.TrustWarning, match="do not determine the operator's focus"):
        post = li.invert(
            y, Uncertain(lambda focus: Identity(SMALL), focus=(5, 2)), NOISE, prior, BRIEF
        )
    assert post.parameters == {"focus": (5.0, 2.0, False)}


def test_an_axis_three_detectors_off_under_a_denoising_prior():
    field, noise = Mixture(3.0, (0.5,)), li.GaussianNoise(0.2)
    prior = replace(field.prior(), reserve=torch.cat([field.draw() for _ in range(4)]))

    def make(centre):
        return Tomography(SHAPE, 8, detectors=30, centre=centre)

    y = li.simulate(field.draw(), make(-2.8), noise)
    found = li.estimate_operator(y, Uncertain(make, centre=(0.2, 3)), noise, prior).estimate
    assert abs(found.values["centre"] + 2.8) < 3 * found.parameters["centre"].std < 0.3


@pytest.mark.slow
def test_counts(linear):
    prior, _, x = linear
    counts = li.PoissonNoise(2000)
    y = li.simulate(x[:2], blur(1.0), counts)
    found = li.estimate_operator(y, Uncertain(blur, sigma=(1.25, 1.0)), counts, prior).estimate
    assert abs(found.values["sigma"] - 1) < 3 * found.parameters["sigma"].std < 0.2


def test_mistakes_are_named(linear):
    prior, _, x = linear
    y, uncertain = li.simulate(x, blur(1.0), NOISE), Uncertain(blur, sigma=(1, 0.3))
    growing = Uncertain(lambda n: Tomography(SMALL, 8, detectors=8 + (n > 0)), n=(0, 1))
    for message, mistake in {
        "start, spread": lambda: Uncertain(blur, sigma=1.0),
        "positive spread": lambda: Uncertain(blur, sigma=(1.0, 0)),
        "takes a function": lambda: Uncertain(blur(1.0), sigma=(1, 1)),
        "must return an operator": lambda: Uncertain(lambda a: a, a=(1, 1)).at(),
        "inside its function": lambda: compose(uncertain, blur(1.0)),
        "operator.at": lambda: li.simulate(x, uncertain, NOISE),
        "constant": lambda: li.invert(0 * y, uncertain, NOISE, prior),
        "shapes must not depend": lambda: li.invert(y, growing, NOISE, prior),
    }.items():
        with pytest.raises(li.InputError, match=message):
            mistake()
