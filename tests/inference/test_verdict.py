"""The verdict states the true Monte Carlo error, and no number of chains buys it."""

from dataclasses import dataclass, replace

import pytest
import torch
from linear_problem import LinearProblem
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


def test_the_stated_error_is_the_true_one():
    problem = LinearProblem(count=24)
    post = problem.invert(sampler=li.samplers.PCN(chains=4, max_draws=8, tolerance=1.0))
    errors = (post.mean.flatten(1).numpy() - problem.mean) / problem.std
    # Each of the 24 squared errors has about three degrees of freedom, on both sides.
    assert (errors**2).mean() / post.mc_error.square().mean() == pytest.approx(1, abs=0.6)


@pytest.mark.parametrize("algebra", ["dense", "factored"])
def test_a_run_stops_at_its_tolerance_and_is_then_within_twice_that(algebra):
    problem, made = LinearProblem(count=6), []
    for tolerance in 0.1, 0.02:
        post = problem.invert(sampler=li.samplers.Langevin(tolerance=tolerance), algebra=algebra)
        errors = (post.mean.flatten(1).numpy() - problem.mean) / problem.std
        assert post.converged.all()
        assert (post.mc_error <= tolerance).all()
        assert ((errors**2).mean(1) ** 0.5 < 2 * tolerance).all()
        made.append(post.made)
    assert (made[1] > 10 * made[0]).all()


def test_groups_in_different_modes_fail():
    class Square(li.operators.ForwardMap):
        def measure(self, x):
            return x.square()

    prior, operator = li.Prior(nn.Identity(), 1, (1, 1, 1), None), Square((1, 1, 1), (1, 1, 1))
    sampler = li.samplers.PCN(chains=4, max_draws=64, anneal=True)
    post = li.invert(torch.ones(8, 1, 1, 1), operator, li.GaussianNoise(0.01), prior, sampler)
    split = (post.z.amin((1, 2, 3)) < 0) & (post.z.amax((1, 2, 3)) > 0)
    assert split.any()
    assert not post.converged[split].any()


@pytest.mark.parametrize("latents", [2, 100])
def test_a_chain_that_is_caught_is_restarted(latents):
    class Trap(li.samplers.Target):
        """N(0, I), but for one point that no move leaves."""

        def log_likelihood(self, z):
            return 1e4 * (z == 0).all(-1) + 0 * z.sum(-1)

        def subset(self, index):
            return self

    class Caught(li.samplers.Langevin):
        def warm_up(self, target, generator, start):
            state = super().warm_up(target, generator, start)
            z = state.position.z * (torch.arange(self.chains) > 0)[:, None]
            return replace(state, position=Position.at(target, z))

    draws = Caught(max_draws=128).run(Trap(1, latents), torch.Generator().manual_seed(0))
    assert draws.converged.all()
    assert (draws.z.std(2) > 0).all()


def test_the_reported_mean_is_the_judged_one_however_few_images_are_drawn():
    problem, sampler = LinearProblem(count=6), li.samplers.Langevin(tolerance=0.02)
    post = problem.invert(sampler=sampler, algebra="factored", plan={"image_draws": 64})
    errors = (post.mean.flatten(1).numpy() - problem.mean) / problem.std
    assert ((errors**2).mean(1) ** 0.5 < 0.04).all()


def test_the_failed_test_is_named():
    prior = li.Prior(nn.Identity(), 2, (1, 1, 2), None)
    blind = li.operators.Matrix(torch.zeros(1, 2), prior.shape)
    sampler = Autoregressive(max_draws=64, chains=256, narrow=0.1)
    post = li.invert(torch.ones(1), blind, li.GaussianNoise(1.0), prior, sampler)
    assert "but a chain is frozen or too narrow" in post.concerns()[0]
