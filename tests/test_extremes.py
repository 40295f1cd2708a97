"""At the edges of what can be asked, a result is right or says that it is not to be trusted."""

import numpy as np
import pytest
import torch
from linear_problem import LinearProblem

import latentinv as li

pytestmark = pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")
ALGEBRAS = ["dense", "factored"]
BRIEF = {"max_epochs": 3, "residual_steps": 10, "options": {"hidden": [32]}, "progress": False}


@pytest.mark.parametrize("algebra", ALGEBRAS)
@pytest.mark.parametrize(
    "options",
    [
        {"noise": 1e-6},
        {"noise": 1e3},
        {"measurements": 1},
        {"latent": 1},
        {"latent": 512, "count": 1},
    ],
    ids=str,
)
def test_closed_forms(options, algebra):
    problem = LinearProblem(**options)
    post = problem.invert(algebra=algebra)
    assert post.converged.all()
    # 400 effective draws leave 0.05 of the spread in a mean, and 0.035 in the spread itself.
    assert np.abs((post.mean.flatten(1).numpy() - problem.mean) / problem.std).max() < 0.2
    np.testing.assert_allclose(post.std.flatten(1) / torch.tensor(problem.std), 1, atol=0.14)


@pytest.mark.parametrize("std", [1e-6, 1e3])
@pytest.mark.parametrize("rows", [0, 1, 144])
def test_a_trained_prior_at_any_noise_and_with_next_to_no_data(trained, phantoms, rows, std):
    x, matrix = phantoms.images("test")[:8], torch.eye(144)[78:79] * rows
    operator = li.operators.Matrix(torch.eye(144) if rows > 1 else matrix, trained.shape)
    noise = li.GaussianNoise(std)
    post = li.invert(li.simulate(x, operator, noise), operator, noise, trained)
    lower, upper = post.interval(0.9)
    assert all(part.isfinite().all() for part in (post.mean, post.std, post.map, lower, upper))
    assert post.converged.sum() >= 7
    assert ((lower <= x) & (x <= upper)).double().mean() > 0.85
    if std < 1 and rows:
        assert (operator(post.mean) - operator(x)).abs().max() < 1e-4


@pytest.mark.parametrize(
    ("kind", "options"), [(li.operators.Blur, {"sigma": 1.0}), (li.operators.Tomography, {})]
)
def test_less_noise_never_gives_a_worse_image(trained, phantoms, kind, options):
    x, operator = phantoms.images("test")[:8], kind(trained.shape, **options)
    sampler, before = li.samplers.Langevin(chains=8, max_draws=16), -np.inf
    for std in 1e-3, 1e-4, 1e-5, 1e-6, 1e-12:
        noise = li.GaussianNoise(std)
        post = li.invert(li.simulate(x, operator, noise), operator, noise, trained, sampler)
        found = li.score(post, x).overall
        assert found["psnr"] > before - 0.5
        assert found["coverage"] > 0.85
        assert post.details["settled"].all()
        before = found["psnr"]


@pytest.mark.parametrize("value_range", [None, (0, 1)])
@pytest.mark.parametrize("level", [0.0, 0.5])
def test_constant_examples_are_refused(level, value_range):
    with pytest.raises(li.InputError, match="all the same"):
        li.train(torch.full((40, 1, 6, 6), level), 2, value_range=value_range, **BRIEF)


def test_flat_images_of_any_brightness():
    images = torch.rand(400, 1, 1, 1).expand(-1, 1, 6, 6)
    prior = li.train(images[8:], 1, value_range=(0, 1), **BRIEF | {"max_epochs": 200})
    operator, noise = li.operators.Subsampling(prior.shape, 0.25), li.GaussianNoise(0.03)
    post = li.invert(li.simulate(images[:8], operator, noise), operator, noise, prior)
    assert ((post.mean - images[:8]).abs() < 4 * post.std + 1e-3).all()
    assert post.std.max() < 0.05


@pytest.mark.parametrize("latent_dim", [1, 512])
def test_the_fewest_and_the_most_latents_train_and_invert(phantoms, latent_dim):
    images, noise = phantoms.images("train")[:1500], li.GaussianNoise(0.02)
    prior = li.train(images[1:], latent_dim, value_range=(0, 1), **BRIEF)
    operator, sampler = li.operators.Identity(prior.shape), li.samplers.Langevin(chains=8)
    post = li.invert(li.simulate(images[:1], operator, noise), operator, noise, prior, sampler)
    assert post.converged.all()
    assert (post.mean - images[:1]).square().mean().sqrt() < 0.02


def test_one_example_is_refused(phantoms):
    with pytest.raises(li.InputError, match="at least 20 images, got 1"):
        li.train(phantoms.images("train")[:1])
