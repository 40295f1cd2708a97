import arviz
import pytest
import torch

from latentinv.diagnostics.convergence import (
    effective_size,
    nested_rhat,
    normal_scores,
    rhat,
    split_rhat,
)


def verdict(draws):
    """The usual reading of the two figures that a run reports."""
    return ((rhat(draws).amax(1) < 1.01) & (effective_size(draws).amin(1) > 400)).tolist()


@pytest.mark.parametrize("memory", [0.0, 0.6, 0.9])
def test_effective_size_is_arvizs(memory):
    draws = torch.randn(1, 8, 1000, 1, dtype=torch.float64)
    for step in range(1, 1000):
        draws[:, :, step] += memory * draws[:, :, step - 1]
    expected = float(arviz.ess(draws[0, ..., 0].numpy(), method="mean"))
    assert float(effective_size(draws)) == pytest.approx(expected, rel=0.03)


def test_split_rhat_of_normal_scores_is_arvizs():
    # Rounding makes ties.
    draws = (torch.randn(1, 8, 100, 1) + 0.3 * torch.randn(1, 8, 1, 1)).round(decimals=1)
    expected = float(arviz.rhat(draws[0, ..., 0].numpy(), method="z_scale"))
    assert float(split_rhat(normal_scores(draws))) == pytest.approx(expected, abs=1e-5)


def test_nested_rhat_is_the_papers_formula():
    # Groups of two chains, at means -3, -1, 1 and 3; chains 1 either side; draws 2 either side.
    groups, sign = torch.tensor([-3.0, -1, 1, 3]), torch.tensor([-1.0, 1])
    draws = (groups[:, None, None] + sign[:, None] + 2 * sign).reshape(1, 8, 2, 1)
    assert float(nested_rhat(draws)) == pytest.approx((1 + (20 / 3) / (2 + 8)) ** 0.5)


def test_frozen_chains_have_not_converged():
    draws = torch.randn(3, 32, 200, 2)
    draws[0] = 0
    draws[1, 5] = 0.1
    assert verdict(draws) == [False, False, True]


def test_only_the_observation_with_a_shifted_chain_is_flagged():
    draws = torch.randn(3, 32, 200, 2)
    draws[1, 7, :, 1] += 5
    assert verdict(draws) == [True, False, True]


def test_groups_that_disagree_on_the_share_of_a_mode_have_not_converged():
    share = torch.tensor([0.1, 0.2, 0.2, 0.4]).repeat_interleave(8)[:, None, None]
    draws = torch.randn(1, 32, 200, 1) + 20 * (torch.rand(1, 32, 200, 1) < share)
    assert nested_rhat(draws) > 1.01
