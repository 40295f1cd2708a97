"""A measurement that the model would not give is flagged, whatever its neighbours are."""

import pytest
import torch

import latentinv as li
from latentinv.inference.fit.p_values import sequential_tail, upper_tail

pytestmark = pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")
# The check needs only the posterior's mode.
BRIEF = li.samplers.Langevin(chains=8, max_draws=8)
NOISE = li.GaussianNoise(0.05)


@pytest.fixture(params=["examples", "draws"])
def prior(request, trained):
    prior = trained.with_covariance("global")
    return prior if request.param == "examples" else prior.without_examples()


@pytest.fixture(scope="module")
def operator(trained):
    return li.operators.Tomography(trained.shape, 6)


@pytest.mark.parametrize("algebra", ["dense", "factored"])
def test_each_wrong_measurement_is_flagged_with_its_cause(prior, operator, phantoms, algebra):
    x = phantoms.images("test")[:6]
    y = li.simulate(x, operator, NOISE)
    y[2] /= 255
    y[3] = li.simulate(0 * x[3], operator, NOISE)
    y[4] = li.simulate(x[4], operator, NOISE.scaled(1 / 3))
    y[5] *= 3
    post = li.invert(y, operator, NOISE, prior, BRIEF, algebra=algebra)
    assert post.misfit.tolist() == [False, False, True, True, True, True]
    causes = ["fainter", "fainter", "less noise", "brighter"]
    assert all(cause in note for cause, note in zip(causes, post.concerns()[2:], strict=True))


@pytest.mark.slow
def test_false_alarms_are_rare_and_a_weak_signal_is_noticed(prior, operator, phantoms):
    x = phantoms.images("test")[:400]
    # Draws from so small a prior vary in brightness far more than the phantoms do.
    share = 1 / 2 if len(prior.examples) else 1 / 4
    y = li.simulate(torch.cat([x, share * x[:50]]), operator, NOISE)
    good, weakened = li.invert(y, operator, NOISE, prior, BRIEF).misfit.split(len(x))
    assert good.double().mean() <= 0.02
    # The brightest phantoms, halved, are nearly as bright as the faintest.
    assert weakened.double().mean() >= 0.85


def test_a_level_that_is_rounded_up_is_no_misfit(prior, operator, phantoms):
    y = li.simulate(phantoms.images("test")[:8], operator, NOISE)
    assert not li.invert(y, operator, NOISE.scaled(1.25), prior, BRIEF).misfit.any()


@pytest.mark.parametrize(
    ("kind", "noise"),
    [
        (li.operators.Identity, li.PoissonNoise(100)),
        (li.operators.FourierMagnitude, li.GaussianNoise(0.02)),
    ],
)
def test_a_faint_signal_under_other_likelihoods(trained, phantoms, kind, noise):
    x, operator = phantoms.images("test")[:2].clone(), kind(trained.shape)
    x[1] /= 4
    y, prior = li.simulate(x, operator, noise), trained.with_covariance("global")
    assert li.invert(y, operator, noise, prior, BRIEF).misfit.tolist() == [False, True]


def test_a_gross_misfit_is_given_up_at_once(trained, phantoms):
    operator, noise = li.operators.Blur(trained.shape, sigma=1.0), li.GaussianNoise(0.025)
    y = li.simulate(phantoms.images("test")[:4], operator, noise)
    y[3] *= 255
    post = li.invert(y, operator, noise, trained)
    assert post.misfit.tolist() == [False, False, False, True]
    assert post.made[3] == 4
    assert post.converged[:3].all()


def test_a_sequential_p_value_is_valid_and_needs_all_references_only_if_it_is_small():
    def p_values(statistics, reference, asked):
        return sequential_tail(statistics, lambda n: asked.append(n) or reference[:n], 1000)

    asked, reference = [], torch.randn(1000)
    assert p_values(torch.tensor([-1.0]), reference, asked) > 0.5
    assert asked == [16]
    extreme = torch.tensor([-1.0, 4.0])
    assert p_values(extreme, reference, asked)[1] == upper_tail(extreme, reference)[1] < 0.002
    # Under the null hypothesis, the statistic is one more reference value.
    trials = torch.cat([p_values(own[:20], own[20:], []) for own in torch.randn(500, 1020)])
    for level in 0.01, 0.05:
        assert level / 2 < (trials < level).double().mean() < 1.3 * level
