"""Every pairing of prior, algebra, likelihood and sampler in the manual, against quadrature.

The priors for one size are over two correlated pixels. The denoising prior has independent pixels,
so each has a quadrature of its own. The references use SciPy's densities and none of our code.
"""

import itertools

import numpy as np
import pytest
import torch
from exact_denoisers import SHAPE as FIELD
from exact_denoisers import Mixture
from scipy import stats
from torch import nn

import latentinv as li
from latentinv.priors.local import LocalResidual

pytestmark = pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")
SHAPE, CENTRE = (1, 1, 2), np.array([0.5, 0.75])
WEIGHT, GLOBAL = np.array([[0.1, 0.02], [0.06, 0.08]]), np.array([[0.01, -0.004], [-0.004, 0.008]])
# Each is the map of a pixel, the noise, and its log density at y around a clean value.
LIKELIHOODS = {
    "gaussian": (None, li.GaussianNoise(0.1), lambda y, c: stats.norm(c, 0.1).logpdf(y)),
    "laplace": (None, li.LaplaceNoise(0.1), lambda y, c: stats.laplace(c, 0.1 / 2**0.5).logpdf(y)),
    "counts": (None, li.PoissonNoise(80), lambda y, c: stats.poisson(80 * c.clip(0) + 1).logpmf(y)),
    "nonlinear": (
        lambda x: 2.5**-x,
        li.GaussianNoise(0.05),
        lambda y, c: stats.norm(c, 0.05).logpdf(y),
    ),
}
SAMPLERS = ["Langevin", "HMC", "MALA", "ULA", "PCN", "TemperedPCN"]
FORMS = [
    *itertools.product(
        ("manifold", "global", "local", "clipped"), ("dense", "factored", "iterative")
    ),
    ("density", "dense"),
]
# A run that passes is within twice the tolerance, in posterior standard deviations. These are the
# further errors that each approximation is allowed on this problem.
MONTE_CARLO = 0.2
LINEARISED, PROPAGATION, MOMENT_MATCHING = 0.1, 0.05, 0.15
# ULA claims no exactness. At its tuned step of about 1, `test_ula_has_its_known_bias` derives a
# standard deviation that is 24% too large.
UNADJUSTED = 0.24


def pairings():
    """All of them. Each form and likelihood has one sampler that runs by default, in turn."""
    settings = itertools.product(FORMS, LIKELIHOODS)
    for number, ((prior, algebra), likelihood) in enumerate(settings):
        for sampler in SAMPLERS:
            usual = sampler == SAMPLERS[(number + number // 12) % len(SAMPLERS)]
            marks = [] if usual else [pytest.mark.slow]
            yield pytest.param(prior, algebra, likelihood, sampler, marks=marks)


def prior_and_density(name):
    """The prior, and the log density of its two pixels before any clipping."""
    if name == "density":
        prior = li.DensityPrior(
            [0, 0], 1.5, lambda x: torch.distributions.Normal(0.6, 0.2).log_prob(x)
        )
        return prior, lambda x: stats.norm(0.6, 0.2).logpdf(x).sum(1) - 1e3 * (x < 0).any(1)
    decoder, residual = nn.Linear(2, 2), 0 * GLOBAL if name == "manifold" else GLOBAL
    decoder.load_state_dict({"weight": torch.tensor(WEIGHT), "bias": torch.tensor(CENTRE)})
    value_range = (0, 1) if name == "clipped" else None
    prior = li.Prior(decoder, 2, SHAPE, None if name == "manifold" else GLOBAL, 1, value_range)
    if name in ("local", "clipped"):
        # A network that ignores the image gives a Gaussian residual, other than the global one.
        prior.local = LocalResidual(SHAPE, bounded=name == "clipped").requires_grad_(False)
        for part in prior.local.network[-1].parameters():
            part.zero_()
        prior.local.typical.fill_(0.1)
        scales = prior.local(torch.zeros(1, 2))[1][0].double()
        residual = prior.local.covariance(scales, torch.arange(2)).numpy()
    return prior, stats.multivariate_normal(CENTRE, WEIGHT @ WEIGHT.T + residual).logpdf


def problem(likelihood, truth, linearised):
    """A measurement of `truth`, its operator and noise, and the log likelihood of each pixel."""
    function, noise, log_density = LIKELIHOODS[likelihood]
    shape = truth.shape[1:]
    operator = li.operators.Function(function, shape) if function else li.operators.Identity(shape)
    y = li.simulate(truth, operator, noise)
    if likelihood == "laplace" and linearised:
        # The manual says that its stand-in is the Gaussian with the same 90% interval.
        spread = stats.laplace(0, 0.1 / 2**0.5).ppf(0.95) / stats.norm.ppf(0.95)
        log_density = lambda y, c: stats.norm(c, spread).logpdf(y)  # noqa: E731
    values = y.flatten().numpy()
    return y, operator, noise, lambda x: log_density(values, function(x) if function else x)


def moments(x, log_weight):
    weight = np.exp(log_weight - log_weight.max(0))
    mean = (weight * x).sum(0) / weight.sum(0)
    return mean, np.sqrt((weight * (x - mean) ** 2).sum(0) / weight.sum(0))


@pytest.mark.parametrize(("name", "algebra", "likelihood", "sampler"), list(pairings()))
def test_a_prior_for_one_size(name, algebra, likelihood, sampler):
    prior, log_prior = prior_and_density(name)
    linearised = likelihood != "gaussian" and algebra != "dense" and name != "manifold"
    *given, log_likelihood = problem(likelihood, torch.tensor([[[[0.35, 0.9]]]]), linearised)
    post = li.invert(*given, prior, getattr(li.samplers, sampler)(), algebra=algebra)
    assert post.converged.all()
    assert (post.plan.algebra, post.plan.likelihood == "linearised") == (algebra, linearised)

    grid = torch.cartesian_prod(*[torch.linspace(-0.5, 1.5, 201).double()] * 2).numpy()
    x = grid.clip(0, 1) if name == "clipped" else grid
    log_joint = log_prior(grid) + log_likelihood(x).sum(1)
    mean, std = moments(x, log_joint[:, None])
    allowed = MONTE_CARLO + LINEARISED * linearised
    if name == "clipped" and post.plan.likelihood != "exact":
        allowed += PROPAGATION if algebra == "dense" else MOMENT_MATCHING
    # A standard deviation's relative error is 1 / √2 of a mean's.
    spread = allowed / 2**0.5 + UNADJUSTED * (sampler == "ULA")
    draws = post.sample(2000)[0].flatten(1).numpy()
    for found in (post.mean.flatten(), post.std.flatten()), (draws.mean(0), draws.std(0)):
        assert np.abs((np.asarray(found[0]) - mean) / std).max() < allowed
        assert np.abs(np.asarray(found[1]) / std - 1).max() < spread
    total_std = moments(x.sum(1), log_joint)[1]
    assert abs(draws.sum(1).std() / total_std - 1) < spread
    if name in ("manifold", "global", "density") and not linearised and sampler != "ULA":
        evidence = np.log(np.exp(log_joint).sum() * 0.01**2)
        assert float(post.log_evidence) == pytest.approx(evidence, abs=0.1)


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_the_denoising_prior(likelihood):
    field = Mixture(0.0, means=(0.6,))
    *given, log_likelihood = problem(likelihood, field.draw(), linearised=True)
    post = li.invert(*given, field.prior())
    assert post.converged.all()
    assert post.mean.shape[1:] == FIELD

    x = np.linspace(-0.5, 1.7, 441)[:, None]
    mean, std = moments(x, stats.norm(0.6, 0.15).logpdf(x) + log_likelihood(x))
    allowed = MONTE_CARLO / 2 + LINEARISED * (likelihood != "gaussian")
    assert np.sqrt(np.mean(((post.mean.flatten().numpy() - mean) / std) ** 2)) < allowed
    assert np.sqrt(np.mean((post.std.flatten().numpy() / std - 1) ** 2)) < allowed
