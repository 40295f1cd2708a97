"""Damping the stiffest directions of a projection, against dense matrices and a closed form."""

import pytest
import torch
from exact_denoisers import SHAPE, TAU, Mixture, errors

import latentinv as li
from latentinv.operators.jacobian import derivative
from latentinv.priors.vae import Affine
from latentinv.problem.damping import DampedOperator
from latentinv.problem.whitening import WeightedOperator

pytestmark = pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")
LARGER = (1, 32, 32)


@pytest.mark.parametrize(
    "operator",
    [
        li.operators.Tomography(LARGER, 24, centre=1.3),
        li.operators.FanBeam(LARGER, 24, pixel_size=0.5),
        derivative(li.operators.Transmission(LARGER, 24, pixel_size=1), torch.zeros(LARGER)),
    ],
)
def test_damping_lowers_the_largest_eigenvalue_and_only_ever_widens(operator):
    generator = torch.Generator().manual_seed(0)
    y = torch.zeros(1, *operator.output_shape).index_fill(3, torch.tensor(20), torch.nan)
    noise = li.GaussianNoise(0.2 + 0.1 * torch.rand(y.shape, generator=generator))
    given, pixels = (y, operator, noise, Affine(0, 1), torch.device("cpu")), torch.eye(1024)
    full, damped = (
        own.white_adjoint(own.white_forward(pixels)).double() * TAU**2
        for own in (WeightedOperator(*given), DampedOperator(*given, TAU))
    )
    largest = torch.linalg.eigvalsh(full)[-1]
    torch.testing.assert_close(damped, damped.T, atol=1e-4, rtol=0)
    assert torch.linalg.eigvalsh(damped)[-1] < largest / 3
    assert torch.linalg.eigvalsh(full - damped)[0] > -1e-5 * largest
    before, after = (torch.linalg.inv(pixels + own).trace() for own in (full, damped))
    assert after < 1.03 * before


@pytest.mark.slow
def test_a_scan_with_hardly_any_noise_is_served():
    """τ² A'A is about 80,000 here. The posterior is that of more noise, and so wider."""
    operator, noise = li.operators.Tomography(SHAPE, 6), li.GaussianNoise(0.005)
    post, bias, _ = errors(field := Mixture(3.0), operator, noise, 0.1, 64)
    ratio = float(
        (post.std.flatten() / field.posterior(post.y, operator, noise)[1]).square().mean()
    )
    # Ignoring information moves the mean by as much variance as it adds. The sampler's own error
    # for tomography is 0.14, and its Monte Carlo error 0.1.
    assert bias**2 < 2 * (ratio - 1 + 0.14**2 + 0.1**2)
    assert ratio > 1
    assert not post.misfit.any()
