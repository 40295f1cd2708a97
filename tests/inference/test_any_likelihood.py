"""Non-linear maps and counts without matrices: their derivative, large images, and the limits."""

import math

import pytest
import torch
from exact_denoisers import SHAPE, Mixture
from torch import nn

import latentinv as li
from latentinv.operators.jacobian import derivative

pytestmark = pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")
operators, SMALL = li.operators, (1, 6, 7)


@pytest.mark.parametrize(
    "operator",
    [
        operators.Transmission(SMALL, 4),
        operators.FourierMagnitude(SMALL),
        operators.compose(
            operators.Tomography(SMALL, 3), operators.Function(torch.tanh, (1, 3, 10))
        ),
        operators.stack(operators.Transmission(SMALL, 2), operators.Blur(SMALL, 1.0)),
    ],
    ids=str,
)
@torch.no_grad()
def test_the_derivative_is_the_central_difference_and_has_its_adjoint(operator):
    x, change = 0.2 * torch.rand(SMALL) + 0.1, torch.randn(3, *SMALL)
    slope = derivative(operator, x)
    expected = (operator(x + 1e-3 * change) - operator(x - 1e-3 * change)) / 2e-3
    assert (slope(change) - expected).norm() < 0.01 * expected.norm()
    assert operators.dot_test(slope) < 1e-5


@pytest.mark.parametrize("function", [None, lambda x: (-x).exp()], ids=["linear", "non-linear"])
def test_counts_beyond_the_dense_limit_are_calibrated_and_efficient(function):
    shape, pixels, noise = (1, 96, 96), 96**2, li.PoissonNoise(200)
    decoder = nn.Linear(2, pixels).requires_grad_(False)
    decoder.load_state_dict(
        {"weight": 0.02 * torch.randn(pixels, 2), "bias": torch.rand(pixels) + 0.5}
    )
    prior = li.Prior(decoder, 2, shape, torch.full((pixels,), 0.01))
    x = prior.sample(1) + 0.1 * torch.randn(shape)
    operator = operators.Function(function, shape) if function else operators.Identity(shape)
    post = li.invert(li.simulate(x, operator, noise), operator, noise, prior)
    assert post.plan.likelihood == "linearised"
    assert post.converged.all()
    assert not post.misfit.any()
    # 9,216 independent pixels give a coverage to 0.003.
    assert li.score(post, x).overall["coverage"] == pytest.approx(0.9, abs=0.015)
    information = 200 * ((-x).exp() if function else 1 / x)
    best = (1 / (information + 100)).mean().sqrt()
    assert float((post.mean - x).square().mean().sqrt() / best) == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("family", ["fixed size", "denoising"])
@pytest.mark.slow
def test_a_map_that_bends_within_the_posterior_is_reported(family):
    """The blur leaves fine detail open, and the square of that detail shows far above the noise."""
    field, blur = Mixture(0.0, means=(0.3,)), operators.Blur(SHAPE, 2.0)
    operator = operators.compose(operators.Function(torch.square, SHAPE), blur)
    decoder, noise = nn.Linear(1, 256), li.GaussianNoise(0.01)
    decoder.load_state_dict({"weight": torch.zeros(256, 1), "bias": torch.full((256,), 0.3)})
    fixed = li.Prior(decoder, 1, SHAPE, torch.full((256,), 0.15**2))
    prior = field.prior() if family == "denoising" else fixed
    y, sampler = li.simulate(field.draw(), operator, noise), li.samplers.Langevin(max_draws=32)
    post = li.invert(y, operator, noise, prior, sampler, algebra="iterative")
    assert "stand-in does not hold" in post.concerns()[0]
    assert not post.converged.any()


def test_a_stand_in_of_the_wrong_kind_is_named():
    class Forgetful(li.LaplaceNoise):
        def stand_in(self, y, clean):
            return li.GaussianNoise(0.1)

    with pytest.raises(li.InputError, match=r"Forgetful\.stand_in must return"):
        li.invert(torch.zeros(SHAPE), operators.Identity(SHAPE), Forgetful(1), Mixture(0.0).prior())


class Speckle(li.Noise):
    """y = clean · Gamma(4, 4), which has no density where either is zero."""

    def log_likelihood(self, y, clean):
        return (3 * y.log() - 4 * y / clean + 4 * (4 / clean).log() - math.log(6)).flatten(1).sum(1)

    def sample(self, clean, generator):
        return clean * -torch.rand(4, *clean.shape, generator=generator).log().mean(0)

    def stand_in(self, y, clean):
        return y, li.GaussianNoise(clean / 2)


def two_pixels(level, variance):
    decoder = nn.Linear(1, 2)
    decoder.load_state_dict({"weight": torch.full((2, 1), 0.01), "bias": torch.full((2,), level)})
    return li.Prior(decoder, 1, (1, 1, 2), torch.full((2,), variance))


@pytest.mark.parametrize(("variance", "holds"), [(0.05**2, True), (0.5**2, False)])
def test_noise_whose_level_is_uncertain_is_reported(variance, holds):
    class Floored(Speckle):
        def stand_in(self, y, clean):
            return super().stand_in(y, clean.clamp_min(0.01))

    prior = two_pixels(1.0, variance)
    given = torch.full(prior.shape, 0.7), operators.Identity(prior.shape), Floored(), prior
    assert li.invert(*given, algebra="factored").details["stand_in_holds"] == holds


def test_a_stand_in_that_fails_at_zero_is_named():
    prior = two_pixels(0.0, 1.0)
    with pytest.raises(li.InputError, match=r"Speckle\.stand_in fails for clean values from -"):
        li.invert(torch.ones(prior.shape), operators.Identity(prior.shape), Speckle(), prior)


@pytest.mark.parametrize("noise", [Speckle(), li.GaussianNoise([0.3, 0.4])], ids=["own", "levels"])
def test_padding_does_not_reach_the_likelihood(noise):
    prior, masks = two_pixels(1.0, 0.01), torch.tensor([[[1, 1]], [[1, 0]]])
    bent = operators.Function(torch.exp, prior.shape)
    y = torch.tensor([[[2.5, 3.0]], [[2.5, torch.nan]]])
    both, alone = (operators.Subsampling(prior.shape, mask=own) for own in (masks, masks[1]))
    padded = li.invert(y, operators.compose(bent, both), noise, prior)
    own = noise if isinstance(noise, Speckle) else li.GaussianNoise(0.3)
    plain = li.invert(y[1:, :, :1], operators.compose(bent, alone), own, prior)
    assert float(padded.log_evidence[1]) == pytest.approx(float(plain.log_evidence), abs=0.05)


def test_counts_do_not_bias_a_pooled_level():
    """Weights that follow the counts would put it several standard deviations too low."""
    shape, noise = (1, 100, 100), li.PoissonNoise(5)
    decoder = nn.Linear(1, 10_000)
    decoder.load_state_dict({"weight": torch.full((10_000, 1), 0.1), "bias": torch.ones(10_000)})
    prior, operator = (
        li.Prior(decoder, 1, shape, torch.full((10_000,), 1e-6)),
        operators.Identity(shape),
    )
    y = li.simulate(torch.ones(1, *shape), operator, noise)
    found = noise.rate(li.invert(y, operator, noise, prior).mean).mean()
    assert abs(found - y.mean()) < 0.5 * (y.mean() / 10_000).sqrt()


def test_too_little_noise_for_a_derivative_in_float32_is_refused():
    prior = two_pixels(0.5, 0.01)
    operator = operators.Function(torch.exp, prior.shape)
    with pytest.raises(li.InputError, match="state a level at least"):
        li.invert(
            operator(prior.sample(1)), operator, li.GaussianNoise(1e-5), prior, algebra="factored"
        )
