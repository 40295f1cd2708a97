"""No number of chains buys the verdict for a sampler that does not explore."""

from dataclasses import dataclass

import pytest
import torch
from torch import nn

import latentinv as li
from latentinv.samplers.base import Record
from latentinv.samplers.target import Position

pytestmark = pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")


@dataclass(frozen=True, kw_only=True)
class Autoregressive(li.samplers.Sampler):
    """Chains with this `memory` in N(0, I), of which every `every`-th has the spread `narrow`."""

    memory: float = 0.0
    narrow: float = 1.0
    every: int = 4

    def warm_up(self, target, generator, start):
        return Position.at(target, target.prior_draws(self.chains, generator))

    def draw(self, target, state, generator):
        fresh = target.prior_draws(self.chains, generator)
        z = self.memory * state.z + (1 - self.memory**2) ** 0.5 * fresh
        z[:, :: self.every] *= self.narrow
        place = Position.at(target, z)
        return place, Record(z, place.potential(), torch.ones_like(z[..., 0]))

    def retune(self, target, state, z, generator):
        return state


def converged(**settings):
    """The verdicts for four measurements that say nothing, so that the posterior is the prior."""
    prior = li.Prior(nn.Identity(), 2, (1, 1, 2), None)
    blind = li.operators.Matrix(torch.zeros(1, 2), prior.shape)
    sampler = Autoregressive(max_draws=64, **settings)
    return li.invert(torch.ones(4, 1), blind, li.GaussianNoise(1.0), prior, sampler).converged


@pytest.mark.parametrize("chains", [32, 512, 1024])
def test_nearly_frozen_chains_fail_and_independent_draws_pass(chains):
    assert not converged(chains=chains, memory=0.9999).any()
    assert converged(chains=chains).all()


@pytest.mark.parametrize(
    ("chains", "every", "narrow"), [(32, 4, 0.1), (1024, 4, 0.1), (1024, 4, 0.3), (256, 256, 0.1)]
)
def test_chains_that_are_too_narrow_fail(chains, every, narrow):
    assert not converged(chains=chains, every=every, narrow=narrow).any()
