"""The censored model against brute force."""

import pytest
import torch

from latentinv.arrays.tensors import stream
from latentinv.inference.clipping import Cavity, Tilted
from latentinv.inference.fixed_size.dense.censored import CensoredConditional
from latentinv.inference.fixed_size.dense.propagation import propagate
from latentinv.priors.saturation import Saturation

PLAIN = Saturation(*torch.tensor([[0, 1], [0, 1], [0, 0]]).double())
BANDED = Saturation(*torch.tensor([[0, 0.9], [0, 0.95], [0, 0.015]]).double())


def saturate(u, saturation):
    edge, level, spread = saturation
    low, high = level[:, None] + spread[:, None] * torch.randn(2, u.numel())
    flat = u.flatten()
    return torch.where(flat < edge[0], low, torch.where(flat > edge[1], high, flat)).view_as(u)


@pytest.mark.parametrize("saturation", [PLAIN, BANDED], ids=["plain", "banded"])
@pytest.mark.parametrize(("centre", "seen"), [(-0.1, 0.1), (0.5, 0.4), (0.9, 1.0), (1.3, 0.9)])
def test_one_pixel_matches_importance_sampling(saturation, centre, seen):
    # u ~ N(centre, 0.3²), and 0.8 x + 0.2 u is seen with noise 0.1.
    u = centre + 0.3 * torch.randn(2_000_000, dtype=torch.float64)
    x = saturate(u, saturation)
    weight = (-((0.8 * x + 0.2 * u - seen) ** 2) / 0.02).softmax(0)
    terms = [1 / 0.09 + 4, 16, 64, centre / 0.09 + 20 * seen, 80 * seen]
    tilted = Tilted(Cavity(*torch.tensor(terms).double()[:, None]), saturation)
    mean = float(weight @ x)
    spread = float(weight @ (x - mean) ** 2) ** 0.5
    assert float(tilted.mean) == pytest.approx(mean, abs=0.01 * spread)
    assert float(tilted.variance.sqrt()) == pytest.approx(spread, rel=0.01)
    drawn = tilted.quantile(torch.linspace(0, 1, 20_001).double()[1:-1, None])
    for threshold in 0.01, 0.2, 0.5, 0.85, 0.96:
        share = (drawn < threshold).double().mean()
        assert float(share) == pytest.approx(float(weight @ (x < threshold).double()), abs=0.005)


def test_propagation_matches_importance_sampling():
    pixels = 6
    lag = torch.arange(pixels).double()
    covariance = 0.09 * 0.6 ** (lag - lag[:, None]).abs()
    mean = torch.tensor([-0.3, -0.05, 0.3, 0.7, 1.0, 1.2]).double()
    matrix = 6 * torch.randn(3, pixels).double()
    y = matrix @ torch.tensor([0, 0.1, 0.5, 0.6, 1, 1]).double()
    root = torch.linalg.cholesky(covariance)
    white = torch.randn(2_000_000, pixels).double()

    def brute_force(centre):
        x = (centre + white @ root.T).clamp(0, 1)
        log_weight = -(y - x @ matrix.T).square().sum(1) / 2
        return x, log_weight.softmax(0), log_weight.logsumexp(0)

    x, weight, evidence = brute_force(mean)
    expected = weight @ x
    std = (weight @ (x - expected) ** 2).sqrt()
    variance, zero = covariance.diagonal(), torch.zeros_like(mean)
    sites, settled = propagate(matrix, y, mean, covariance, (mean, variance), PLAIN, floor=1e-4)
    conditional = CensoredConditional(
        matrix, y, lambda z: z, zero, variance, zero == 0, covariance, sites, PLAIN
    )
    moments = conditional.moments(mean.expand(1, 2, -1))
    draws = conditional.draws(mean[None], 20_000, stream(0))
    assert settled
    for first, second in (
        (moments.means[0], moments.variance),
        (draws.mean(0), draws.var(0)),
    ):
        assert ((first - expected) / std).abs().max() < 0.1
        assert (second.sqrt() / std - 1).abs().max() < 0.15
    assert 0 <= draws.min() <= draws.max() <= 1

    # The likelihood that the second pass samples from changes as the true one does.
    rows, data = conditional.likelihood_rows()
    for moved in mean + 0.1, mean - 0.1 * torch.randn(pixels):
        gain = ((data - rows @ mean).square() - (data - rows @ moved).square()).sum() / 2
        assert float(gain) == pytest.approx(float(brute_force(moved)[2] - evidence), abs=0.05)
