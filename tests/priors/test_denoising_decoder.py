"""The denoising network's shortcut for a shared τ, and the draws of its residual."""

import pytest
import torch

from latentinv.priors.denoising.bands import BANDS, BandResidual
from latentinv.priors.denoising.network import Denoiser


@pytest.mark.parametrize("shape", [(2, 13, 18), (2, 1, 37)])
def test_a_shared_tau_decodes_as_one_for_each_image_does(shape):
    network, z = Denoiser(2, shape[1] == 1, [8, 12], blocks=1), torch.rand(3, *shape)
    tau = torch.full((3, 1, 1, 1), 0.2)
    for shared, each in zip(network(z, tau[:1]), network(z, tau), strict=True):
        torch.testing.assert_close(shared, each, rtol=1e-4, atol=1e-6)


# With their margins, these rows have 20, 25, 24, 18 and 1 values.
@pytest.mark.parametrize("shape", [(1, 5, 4), (2, 2, 9), (1, 1, 8), (1, 2, 3, 2), (1, 6, 1)])
def test_the_residuals_draws_have_its_covariance(shape):
    generator, count = torch.Generator().manual_seed(0), 4000
    variances = torch.rand(1, BANDS, *shape, generator=generator)
    mixing = torch.tensor([[1.0, 0.0], [0.6, 0.8]])[: shape[0], : shape[0]].expand(BANDS, -1, -1)
    residual = BandResidual(variances, mixing)
    covariance = residual.times(torch.eye(variances[0, 0].numel()).view(-1, *shape)).flatten(1)
    torch.testing.assert_close(covariance.diagonal(), variances.sum(1).flatten())
    draws, std = residual.sample(count, generator).flatten(1), covariance.diagonal().sqrt()
    errors = (draws.T @ draws / count - covariance) / (std[:, None] * std)
    assert errors.abs().max() < 4 * (2 / count) ** 0.5
