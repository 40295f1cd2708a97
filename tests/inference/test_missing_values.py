"""NaN and a masked array's mask mean "not measured", on every path."""

import numpy as np
import pytest
import torch
from exact_denoisers import Mixture
from torch import nn

import latentinv as li

pytestmark = pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")
SHAPE = (1, 3, 4)


def linear_prior():
    """A Gaussian prior, with its mean and its covariance."""
    decoder, residual = nn.Linear(3, 12).requires_grad_(False), 0.02 * np.eye(12)
    weight = decoder.weight.mul_(0.3).double().numpy()
    return li.Prior(decoder, 3, SHAPE, residual), decoder.bias.numpy(), weight @ weight.T + residual


def covariance_of(name):
    places = np.arange(12)
    return 0.01 * (np.eye(12) if name == "white" else 0.8 ** abs(places[:, None] - places))


@pytest.mark.parametrize(
    ("noise_name", "algebra", "linear"),
    [
        ("white", "dense", True),
        ("white", "iterative", True),
        ("correlated", "dense", True),
        ("correlated", "factored", True),
        ("correlated", "dense", False),
    ],
)
def test_each_observation_loses_its_own_values(noise_name, algebra, linear):
    (prior, mean, covariance), gamma = linear_prior(), covariance_of(noise_name)
    blur = li.operators.Blur(SHAPE, sigma=0.6)
    noise = li.GaussianNoise(0.1) if noise_name == "white" else li.GaussianNoise(covariance=gamma)
    y = li.simulate(prior.sample(3), blur, noise)
    y[0, 0, 0, :3] = y[2, 0, 1:, 1] = torch.nan
    # The same map, which is not known to be linear, takes the path of the exact likelihood.
    operator = blur if linear else _Opaque(blur)
    post = li.invert(y, operator, noise, prior, algebra=algebra)
    for number, own in enumerate(y.flatten(1).numpy()):
        seen = ~np.isnan(own)
        matrix = blur.dense().numpy()[seen]
        total = matrix @ covariance @ matrix.T + gamma[seen][:, seen]
        gain = covariance @ matrix.T @ np.linalg.inv(total)
        wanted = mean + gain @ (own[seen] - matrix @ mean)
        std = np.sqrt(np.diag(covariance - gain @ matrix @ covariance))
        assert np.abs((post.mean[number].flatten().numpy() - wanted) / std).max() < 0.3
        assert np.abs(post.std[number].flatten().numpy() / std - 1).max() < 0.2


class _Opaque(li.operators.ForwardMap):
    def __init__(self, inner):
        super().__init__(inner.shape, inner.output_shape)
        self.inner = inner

    def measure(self, x):
        return self.inner.measure(x)


def test_a_mask_is_the_same_as_nan_whatever_lies_under_it():
    prior, identity, noise = linear_prior()[0], li.operators.Identity(SHAPE), li.GaussianNoise(0.1)
    values = np.arange(24).reshape(2, *SHAPE) % 3
    hidden = np.ma.masked_array(np.where(values == 2, 9999, values), values == 2)
    wanted = li.invert(np.where(values == 2, np.nan, values).astype("f4"), identity, noise, prior)
    for given in hidden, list(hidden):
        assert torch.equal(li.invert(given, identity, noise, prior).mean, wanted.mean)


def test_a_complex_nan_loses_both_parts():
    operator, y = li.operators.MRI(SHAPE, keep=1.0), np.ones((1, 1, 12), complex)
    y[..., 3] = np.nan
    found = li.invert(y, operator, li.GaussianNoise(1.0), linear_prior()[0]).y
    assert found.isnan().nonzero().tolist() == [[0, 0, 3, 0], [0, 0, 3, 1]]


@pytest.mark.parametrize("noise", [li.GaussianNoise(0.1), li.PoissonNoise(80)])
def test_the_denoising_prior_falls_back_on_the_prior(noise):
    field = Mixture(0.0, means=(0.6,))
    operator = li.operators.Identity(field.draw().shape[1:])
    y = li.simulate(field.draw(), operator, noise)
    y[..., :8, :] = torch.nan
    post = li.invert(y, operator, noise, field.prior())
    # The pixels are independent, with a standard deviation of 0.15.
    assert float(post.mean[..., :8, :].mean()) == pytest.approx(0.6, abs=0.01)
    assert float(post.std[..., :8, :].mean()) == pytest.approx(0.15, rel=0.1)
    assert float(post.std[..., 8:, :].mean()) < 0.09
    assert not post.misfit.any()


def test_baselines_ignore_what_is_missing():
    truth, noise = li.data.Phantoms(size=12, count=100).images("train"), li.GaussianNoise(0.05)
    identity, mask = li.operators.Identity((1, 12, 12)), torch.rand(12, 12) < 0.6
    y, kept = (
        li.simulate(truth[:2], identity, noise),
        li.operators.Subsampling((1, 12, 12), 1, mask),
    )
    holes = li.baselines.Problem(y.masked_fill(~mask, torch.nan), identity, noise)
    picked = li.baselines.Problem(kept(y), kept, noise)
    found, wanted = (li.baselines.tv(own, weight=5.0).mean for own in (holes, picked))
    assert torch.allclose(found, wanted, atol=1e-3)


@pytest.mark.parametrize(("value", "message"), [(np.inf, "infinite"), (np.nan, "nothing was")])
def test_refusals(value, message):
    y = np.stack([np.zeros(SHAPE), np.full(SHAPE, value)])
    with pytest.raises(li.InputError, match=rf"y\[1\].*{message}"):
        li.invert(y, li.operators.Identity(SHAPE), li.GaussianNoise(0.1), linear_prior()[0])
