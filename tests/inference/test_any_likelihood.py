"""Non-linear maps and counts without matrices: their derivative, large images, and the limits."""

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
    assert "too far from linear" in post.concerns()[0]
    assert not post.converged.any()


def test_a_stand_in_of_the_wrong_kind_is_named():
    class Forgetful(li.LaplaceNoise):
        def stand_in(self, y, clean):
            return li.GaussianNoise(0.1)

    with pytest.raises(li.InputError, match=r"Forgetful\.stand_in must return"):
        li.invert(torch.zeros(SHAPE), operators.Identity(SHAPE), Forgetful(1), Mixture(0.0).prior())
