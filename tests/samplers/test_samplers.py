import copy
import math

import pytest
import torch

from latentinv.arrays.tensors import stream
from latentinv.errors import InputError
from latentinv.samplers import HMC, MALA, PCN, ULA, Langevin, Target, TemperedPCN
from latentinv.samplers.kinetic import trajectory
from latentinv.samplers.matching import matched
from latentinv.samplers.mixture import Mixture
from latentinv.samplers.overdamped import euler
from latentinv.samplers.target import Point, Position


class Copies(Target):
    """The same likelihood for every observation."""

    def __init__(self, function, dim, observations=1):
        super().__init__(observations, dim)
        self.function = function

    def log_likelihood(self, z):
        return self.function(z)

    def subset(self, index):
        return type(self)(self.function, self.dim, len(index))


class Crooked(Copies):
    def approximate_gradient(self, z):
        return 0.7 * self.value_and_gradient(z)[1] + 0.5


def narrow(z):
    """With the prior, N(0.75, 0.5²) in every coordinate."""
    return -1.5 * (z - 1).square().sum(-1)


ASKEW = torch.tensor([[1.0, 0], [0.4, 0.7]])
# Gaussians that fit badly: one, and two that overlap, so that chains keep changing between them.
FRAMES = {
    "one": Mixture(torch.ones(2, 1), torch.zeros(2, 1, 2), ASKEW.expand(2, 1, 2, 2)),
    "two": Mixture(
        torch.tensor([[0.3, 0.7]] * 2),
        torch.tensor([[[0.3, 0.5], [1.2, 1.0]]] * 2),
        torch.stack([ASKEW, 0.4 * torch.eye(2)]).expand(2, 2, 2, 2),
    ),
}


def assert_still_exact(z, chance):
    count = z.shape[1]
    assert 0.2 < chance.mean() < 0.9
    assert (z.mean(1) - 0.75).abs().max() < 4 * 0.5 / math.sqrt(count)
    assert (z.var(1) - 0.25).abs().max() < 4 * 0.25 * math.sqrt(2 / count)


@pytest.mark.parametrize("frames", FRAMES)
@pytest.mark.parametrize(("friction", "approximate"), [(0, False), (0.5, False), (0.5, True)])
def test_large_steps_leave_exact_draws_exact(frames, friction, approximate):
    target, generator, step = Crooked(narrow, 2, 2), stream(0), torch.full((2, 20_000), 0.8)
    place = Position.at(target, 0.75 + 0.5 * torch.randn(2, 20_000, 2))
    for _ in range(10):
        place, chance = trajectory(
            target, place, FRAMES[frames], step, [2, 4], friction, generator, approximate
        )
    assert_still_exact(place.z, chance)


def test_large_euler_steps_leave_exact_draws_exact():
    target, generator, step = Copies(narrow, 2), stream(0), torch.full((1, 40_000), 0.8)
    point = Point.at(target, 0.75 + 0.5 * torch.randn(1, 40_000, 2))
    for _ in range(10):
        point, chance = euler(target, point, ASKEW[None], step, True, generator)
    assert_still_exact(point.z, chance)


def test_a_gaussian_is_matched_from_few_points_that_lie_elsewhere():
    z = 0.3 * torch.randn(2, 6, 2)
    found = matched(FRAMES["one"], z, (0.75 - z) / 0.5**2, trust=0)
    torch.testing.assert_close(found.scale[0, 0], 0.5 * torch.eye(2), atol=0.05, rtol=0)
    torch.testing.assert_close(found.mean[0, 0], torch.full((2,), 0.75), atol=0.25, rtol=0)


def test_a_gaussian_posterior_costs_two_gradients_for_an_all_but_independent_draw():
    calls = []

    class Counted(Copies):
        def gradient(self, z, approximate):
            calls.append(z.shape[1])
            return super().gradient(z, approximate)

    widths = torch.logspace(-2, 0, 32)
    target = Counted(lambda z: -((z - 1) / widths).square().sum(-1) / 2, 32)
    sampler = Langevin(tolerance=0.05)
    sampler.warm_up(target, stream(0), None)
    warm_up = sum(calls)
    draws = sampler.run(target, stream(0))
    assert warm_up < 5000
    assert sum(calls) - 2 * warm_up == 2 * 2048
    assert draws.ess > 1000


@pytest.mark.parametrize("sampler", [Langevin(), HMC(), MALA(), PCN(), TemperedPCN()], ids=type)
def test_no_draw_where_the_potential_is_nan(sampler):
    target = Copies(lambda z: torch.where(z[..., 0] < 0, torch.nan, 0 * z[..., 0]), 2)
    draws = sampler.run(target, stream(0))
    assert draws.converged.all()
    assert draws.z[..., 0].min() >= 0
    error = 0.61 / math.sqrt(draws.ess)
    assert abs(draws.z[..., 0].mean() - math.sqrt(2 / math.pi)) < 4 * error


@pytest.mark.parametrize("sampler", [Langevin(), MALA(), PCN()], ids=type)
def test_warm_up_from_far_away_is_not_kept(sampler):
    draws = sampler.run(Copies(narrow, 3), stream(0), start=torch.full((1, 16, 1, 3), 30.0))
    assert draws.z.max() < 0.75 + 6 * 0.5
    assert (draws.z.mean((1, 2)) - 0.75).abs().max() < 4 * 0.5 / math.sqrt(draws.ess)


def test_ula_has_its_known_bias():
    # For N(0, 1), steps h give the variance 1 / (1 - h²/4). Ours are uniform on 0.5 h to 1.5 h.
    draws = ULA(step_size=1.0, chains=256).run(Copies(lambda z: 0 * z.sum(-1), 2), stream(0))
    second, fourth = 13 / 12, 121 / 80
    assert float(draws.z.var()) == pytest.approx(second / (second - fourth / 4), rel=0.1)


@pytest.mark.parametrize("sampler", [PCN(), TemperedPCN()], ids=type)
def test_pcn_needs_no_gradient(sampler):
    draws = sampler.run(Copies(lambda z: torch.from_numpy(narrow(z).numpy()), 3), stream(0))
    assert draws.converged.all()
    assert (draws.z.mean((1, 2)) - 0.75).abs().max() < 4 * 0.5 / math.sqrt(draws.ess)


def two_modes(dim, widths, light=0.2):
    centres = torch.zeros(2, dim)
    centres[:, 0] = torch.tensor([-1.5, 1.5])
    widths = torch.tensor(widths)
    heights = torch.tensor([light, 1 - light]).log() - dim * widths.log()

    def log_likelihood(z):
        distance = (z[..., None, :] - centres).square().sum(-1) / widths**2
        return (heights - distance / 2).logsumexp(-1) + z.square().sum(-1) / 2

    return log_likelihood


@pytest.mark.parametrize("sampler", [Langevin, TemperedPCN])
@pytest.mark.parametrize(("dim", "widths"), [(2, (0.1, 0.1)), (6, (0.1, 0.15))])
def test_separated_modes_get_their_weights(sampler, dim, widths):
    # A share of 0.2 has the standard deviation 0.4, so 0.05 of it is 2.5 times this tolerance.
    target = Copies(two_modes(dim, widths), dim, observations=20)
    draws = sampler(tolerance=0.05).run(target, stream(0))
    share = (draws.z[..., 0] < 0).double().mean((1, 2))
    assert ((share - 0.2).abs() < 0.05).sum() >= 19
    assert draws.converged.all()


def test_a_light_mode_survives_tuning_and_a_second_pass():
    target = Copies(two_modes(2, (0.1, 0.1), light=0.05), 2, observations=40)
    pilot = Langevin().run(target, stream(0))
    for draws in pilot, Langevin().run(target, stream(1), start=pilot.z):
        share = (draws.z[..., 0] < 0).double().mean((1, 2))
        assert (share - 0.05).abs().max() < 4 * math.sqrt(0.05 * 0.95 / 400)


def test_subsets_that_are_copies_keep_their_own_data():
    class Shifted(Target):
        def __init__(self, y, stiffness):
            super().__init__(len(y), 2)
            self.y, self.stiffness = y, stiffness

        def log_likelihood(self, z):
            gap = z - self.y[:, None, None]
            return -(gap.square() * 2 + self.stiffness[:, None, None] * gap**4).sum(-1)

        def subset(self, index):
            other = copy.copy(self)
            other.y, other.stiffness = self.y[index], self.stiffness[index]
            other.observations = len(index)
            return other

    target = Shifted(torch.tensor([-1.0, 0, 1]), torch.tensor([1e3, 0, 1e3]))
    grid = torch.linspace(-4, 4, 4001)
    for _ in range(2):
        on_axis = target.log_likelihood(grid.view(1, -1, 1)) - grid.square() / 2
        draws = Langevin().run(target, stream(0))
        error = draws.z.mean((1, 2)) - (on_axis.softmax(1) @ grid)[:, None]
        assert (error.abs() < 4 * draws.z.std((1, 2)) / draws.ess[:, None].sqrt()).all()
        target.y = -target.y


def test_chains_in_a_negligible_mode_do_not_stay_there():
    draws = Langevin().run(Copies(two_modes(6, (0.1, 0.1), light=1e-13), 6, 20), stream(0))
    assert draws.converged.all()
    assert (draws.z[..., 0] > 0).all()


def test_chains_trapped_in_modes_have_not_converged():
    draws = PCN(max_draws=64).run(Copies(two_modes(2, (0.05, 0.05)), 2), stream(0))
    assert not draws.converged.any()


@pytest.mark.parametrize("options", [{"chains": 6}, {"max_draws": 1}, {"step_size": -1.0}])
def test_impossible_settings_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Langevin(**options)
