"""What training does differently for large images."""

import pytest
import torch
from torch.distributions import MultivariateNormal, kl_divergence

import latentinv as li
from latentinv.arrays.tensors import stream
from latentinv.priors.latent import CorrelatedCodes
from latentinv.priors.local import LocalResidual
from latentinv.priors.pyramid import Pyramid
from latentinv.training.augmentation import turned
from latentinv.training.units import chosen_units


def _gaussian(codes):
    inverse = codes.inverse()
    return MultivariateNormal(inverse.bias, inverse.weight @ inverse.weight.T)


def test_the_divergence_from_learned_codes_is_the_textbook_one():
    codes = CorrelatedCodes(5).requires_grad_(False)
    for part in codes.parameters():
        part.normal_(std=0.5)
    mean, log_variance = torch.randn(2, 3, 5)
    expected = kl_divergence(
        MultivariateNormal(mean, log_variance.exp().diag_embed()), _gaussian(codes)
    )
    torch.testing.assert_close(codes.divergence(mean, log_variance), expected, rtol=1e-4, atol=0)
    torch.testing.assert_close(codes.inverse()(codes(mean)), mean)


def test_refitted_codes_have_the_encoders_moments():
    codes, mean = CorrelatedCodes(4), 30 + torch.randn(5000, 4) @ torch.randn(4, 4)
    codes.refit(mean, torch.full_like(mean, 0.5))
    white = codes(mean + 0.5 * torch.randn_like(mean)).detach()
    assert white.mean(0).abs().max() < 0.06
    assert (white.T.cov() - torch.eye(4)).abs().max() < 0.08


@pytest.mark.parametrize(
    ("shape", "latent"), [((3, 37, 50), 37), ((1, 1, 5000), 64), ((1, 64, 64), 1)]
)
def test_the_pyramid_takes_any_shape_and_uses_every_latent(shape, latent):
    networks, z = Pyramid(shape, latent), torch.randn(2, latent, requires_grad=True)
    images = networks.decoder(z)
    assert images.shape == (2, *shape)
    assert networks.encoder(images).shape == (2, 2 * latent)
    assert (torch.autograd.grad(images.square().sum(), z)[0] != 0).all()


@pytest.mark.parametrize(
    ("flips", "rotations", "count"), [(0, 0, 1), (1, 0, 2), (0, 1, 4), (1, 1, 8)]
)
def test_flips_and_rotations_give_their_symmetries(flips, rotations, count):
    image = torch.rand(1, 1, 3, 3)
    copies = turned(image.expand(16, -1, -1, -1), flips, rotations)
    assert len(copies.unique(dim=0)) == count
    assert rotations or (copies[..., 1] == image[..., 1]).all()


@pytest.mark.parametrize("shape", [(1, 70, 90), (3, 40, 30), (1, 1, 4000), (1, 3, 500)])
def test_the_residual_is_fitted_on_sets_of_distinct_pixels(shape):
    field = torch.rand(3, torch.Size(shape).numel())
    pixels = LocalResidual(shape, True)._pick(field, 50, stream(0))
    assert 0 <= pixels.min() <= pixels.max() < field.shape[1]
    assert (pixels.sort().values.diff() > 0).all()


def test_a_grey_background_is_the_floor_unless_much_lies_below_it():
    images = li.data.Phantoms(size=64, count=20).images("train")[:] * 200 + 25
    assert chosen_units(images, (0, 255))[0].offset == 25
    images[..., :6] = 0
    assert chosen_units(images, (0, 255))[0].offset == 0


def test_large_generated_images_do_not_depend_on_the_order_of_reading():
    first, second = (li.data.Discs(size=96, count=40).images("train") for _ in range(2))
    order = torch.randperm(40)
    assert (first[order] == second[:][order]).all()
    solid = first[:].mean((1, 2, 3))
    assert 0.1 < solid.min() < 0.5 < solid.max() < 0.7


@pytest.mark.slow
def test_a_prior_on_large_images_trains_is_stored_and_inverts(tmp_path):
    data = li.data.Phantoms(size=96, count=200)
    prior = li.train(
        data.images("train"),
        18,
        value_range=(0, 1),
        max_steps=150,
        residual_steps=30,
        progress=False,
    )
    assert prior.fitted.vae.architecture is Pyramid
    prior.save(tmp_path / "prior.ckpt")
    prior, x = li.load_prior(tmp_path / "prior.ckpt"), data.images("test")[:1]
    operator, noise = li.operators.Identity(prior.shape), li.GaussianNoise(0.05)
    y = li.simulate(x, operator, noise)
    level = li.estimate_noise(y, operator, prior)
    assert level.determined
    assert level.std == pytest.approx(0.05, rel=0.1)
    with pytest.warns(li.TrustWarning):
        post = li.invert(y, operator, noise, prior, li.samplers.Langevin(chains=4, max_draws=4))
    assert (post.mean - x).norm() < 0.8 * (y - x).norm()
    assert 0.75 < li.score(post, x).overall["coverage"] < 0.995
    assert 0 <= post.sample(9).min() <= post.sample(9).max() <= 1
