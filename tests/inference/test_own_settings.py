"""An operator or a noise model with settings for each observation: each its own, or a refusal."""

import copy

import pytest
import torch
from torch import nn

import latentinv as li
from latentinv import baselines
from latentinv import operators as op

pytestmark = pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")
SHAPE, SHORT = (1, 1, 2), li.samplers.Langevin(chains=8, max_draws=64)


@pytest.fixture
def prior():
    """x ~ N(0, I)."""
    return li.Prior(nn.Identity(), 2, SHAPE, residual=None)


class Gains(op.ForwardMap):
    def __init__(self, gains):
        super().__init__(SHAPE, SHAPE)
        self.gains = nn.Buffer(torch.as_tensor(gains).view(-1, 1, 1, 1))

    def measure(self, x):
        return x * self.gains

    def of(self, index):
        return type(self)(self.gains[index])


class LinearGains(Gains, op.LinearOperator):
    pass


class Widths(li.Noise):
    """Gaussian noise with a level for each observation, and no `levels` to say so."""

    def __init__(self, stds):
        self.stds = torch.as_tensor(stds).view(-1, 1, 1, 1)

    def log_likelihood(self, y, clean):
        return torch.distributions.Normal(clean, self.stds).log_prob(y).flatten(1).sum(1)

    def sample(self, clean, generator):
        return clean + self.stds * torch.randn(clean.shape, generator=generator)

    def stand_in(self, y, clean):
        return y, li.GaussianNoise(self.stds)

    def of(self, y, index):
        return type(self)(self.stds[index])


def assert_closed_form(post, y, gains, stds):
    """For y = gain · x + N(0, std²) in each pixel. 512 draws give errors of 0.1 std at worst."""
    precision = 1 + (gains / stds) ** 2
    mean, std = y * gains / stds**2 / precision, precision.rsqrt()
    assert ((post.mean - mean).abs() < 0.4 * std).all()
    assert ((post.std / std - 1).abs() < 0.3).all()


@pytest.mark.parametrize(
    ("make", "algebra"),
    [
        (Gains, "auto"),
        *[(LinearGains, algebra) for algebra in ("auto", "dense", "iterative")],
        (lambda gains: op.compose(LinearGains(gains), op.Identity(SHAPE)), "auto"),
        (lambda gains: op.compose(op.Identity(SHAPE), Gains(gains)), "auto"),
        (lambda gains: op.stack(LinearGains(gains)), "auto"),
    ],
)
def test_each_observation_is_inverted_with_its_own_gain(prior, make, algebra):
    gains = torch.tensor([1.0, 2.0]).view(2, 1, 1, 1)
    operator, y = make(gains), 0.5 * gains.expand(2, *SHAPE)
    given = y.reshape(2, *operator.output_shape)
    post = li.invert(given, operator, li.GaussianNoise(0.05), prior, SHORT, algebra=algebra)
    assert_closed_form(post, y, gains, 0.05)


@pytest.mark.parametrize("matrix_free", [False, True])
def test_a_baseline_uses_each_observations_own_gain(matrix_free):
    operator, x = LinearGains([1.0, 2.0]), torch.full((2, *SHAPE), 0.5)
    noise = li.GaussianNoise(0.05)
    problem = baselines.Problem(operator(x), operator, noise, matrix_free=matrix_free)
    torch.testing.assert_close(baselines.tikhonov(problem, 1e-3).mean, x, atol=1e-2, rtol=0)


def test_each_observation_is_inverted_with_its_own_noise(prior):
    noise, y = Widths([0.05, 1.0]), torch.ones(2, *SHAPE)
    assert_closed_form(li.invert(y, op.Identity(SHAPE), noise, prior, SHORT), y, 1, noise.stds)


class ByPlace(Gains):
    of = op.ForwardMap.of

    def measure(self, x):
        return x * self.gains[torch.arange(len(x)) % len(self.gains)]


class FirstOnly(Gains):
    def of(self, index):
        return self

    def measure(self, x):
        return x * (self.gains if len(x) == len(self.gains) else self.gains[:1])


class SharedBuffers(Gains):
    """A shallow copy of a module shares its buffers, so this `of` changes the original."""

    def of(self, index):
        other = copy.copy(self)
        other.gains = self.gains[index]
        return other


GAINS = torch.tensor([1.0, 1.0, 1.0, 2.0]).view(4, 1, 1, 1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ByPlace(GAINS),
        lambda: FirstOnly(GAINS),
        lambda: SharedBuffers(GAINS),
        lambda: Gains([1.0, 2.0]),
        lambda: op.compose(ByPlace(GAINS), op.Identity(SHAPE)),
        lambda: op.adapt(lambda x: x * GAINS, SHAPE),
        lambda: op.adapt(lambda x: x * GAINS[: len(x)], SHAPE),
        lambda: op.Function(lambda x: x / x.abs().max(), SHAPE),
    ],
)
def test_an_operator_that_would_mix_observations_up_is_refused(prior, make):
    with pytest.raises(li.InputError, match=r"of\(index\)"):
        li.invert(torch.ones(4, *SHAPE), make(), li.GaussianNoise(0.1), prior, SHORT)


class Unselectable(Widths):
    of = li.Noise.of


class Mislabelled(Widths):
    def levels(self, y):
        return torch.zeros(len(y), dtype=torch.long)


@pytest.mark.parametrize("kind", [Unselectable, Mislabelled])
def test_noise_that_would_mix_observations_up_is_refused(prior, kind):
    with pytest.raises(li.InputError, match=r"of\(y, index\)"):
        li.invert(torch.ones(2, *SHAPE), op.Identity(SHAPE), kind([0.05, 1.0]), prior, SHORT)
