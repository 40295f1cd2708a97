"""Masks for each observation, unknown noise, other units, few examples and users' decoders."""

import numpy as np
import pytest
import torch
from linear_problem import LinearProblem

import latentinv as li
from latentinv import baselines
from latentinv.results.posterior import save_posterior

pytestmark = pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")
SHORT = li.samplers.Langevin(chains=8, max_draws=48)


@pytest.mark.parametrize("kind", [li.operators.Subsampling, li.operators.MRI])
@pytest.mark.parametrize("noise", [li.GaussianNoise(0.2), li.LaplaceNoise(0.2)])
def test_each_observation_gets_the_result_of_its_own_mask(kind, noise):
    problem, masks = LinearProblem(residual=isinstance(noise, li.GaussianNoise)), torch.zeros(3, 12)
    masks[0, :3], masks[1, 4:], masks[2, :3] = 1, 1, 1
    operator, x = kind(problem.shape, mask=masks.view(3, 3, 4)), problem.prior.sample(3)
    y = li.simulate(x, operator, noise)
    assert y.isnan().flatten(1).any(1).tolist() == [True, False, True]
    post = li.invert(y, operator, noise, problem.prior)
    for index, mask in enumerate(masks):
        own, single = y[index, :, : int(mask.sum())], kind(problem.shape, mask=mask.view(3, 4))
        alone = li.invert(own, single, noise, problem.prior)
        # Each mean has a standard error of at most a twentieth of the std.
        assert ((alone.mean - post.mean[index]).abs() < 0.3 * alone.std).all()
        assert float(alone.log_evidence) == pytest.approx(float(post.log_evidence[index]), abs=0.15)
        if isinstance(noise, li.GaussianNoise):
            expected = baselines.tikhonov(baselines.Problem(own, single, noise), 2).mean[0]
            for free in False, True:
                found = baselines.tikhonov(
                    baselines.Problem(y, operator, noise, matrix_free=free), 2
                )
                torch.testing.assert_close(found.mean[index], expected)


def test_own_masks_survive_saving(trained, phantoms, tmp_path):
    masks = torch.rand(2, 12, 12) < torch.tensor([0.3, 0.6]).view(2, 1, 1)
    blur = li.operators.Blur(trained.shape, 0.7)
    operator = li.operators.compose(blur, li.operators.Subsampling(trained.shape, mask=masks))
    noise = li.GaussianNoise(0.02)
    post = li.invert(
        li.simulate(phantoms.images("test")[:2], operator, noise), operator, noise, trained, SHORT
    )
    save_posterior(post, tmp_path)
    assert (li.load_posterior(tmp_path).sample(400).mean(1) - post.mean).abs().max() < 0.03


@pytest.mark.parametrize(("sigma", "std"), [(0.01, 0.1), (0.01, 0.03), (1.5, 0.025), (1.5, 1e-4)])
@pytest.mark.parametrize("count", [2, 40])
def test_the_noise_level_is_found(trained, phantoms, sigma, std, count):
    operator = li.operators.Blur(trained.shape, sigma)
    y = li.simulate(phantoms.images("test")[:count], operator, li.GaussianNoise(std))
    level = li.estimate_noise(y, operator, trained)
    assert level.determined or count == 2
    assert 0.8 * std < level.std < (1.2 if level.determined else 2) * std


def test_a_level_that_the_data_hide_is_bounded_from_above(trained, phantoms):
    operator = li.operators.Sensing(trained.shape, 12)
    y = li.simulate(phantoms.images("test")[:20], operator, li.GaussianNoise(1e-3))
    level = li.estimate_noise(y, operator, trained)
    assert not level.determined
    assert level.std > 1e-3


@pytest.mark.slow
def test_units_change_nothing_else(phantoms):
    examples, x = phantoms.images("train")[:400].double(), phantoms.images("test")[:4].double()
    operator, results = li.operators.Tomography((1, 12, 12), 4), []
    y = li.simulate(x, operator, li.GaussianNoise(0.1))
    for scale, shift in (1, 0), (1000, -3e5):
        options = {"options": {"hidden": [32]}, "max_epochs": 60, "residual_steps": 64}
        prior = li.train(
            scale * examples + shift, 4, precision="32-true", progress=False, **options
        )
        moved = scale * y + operator(torch.full_like(x, shift))
        post = li.invert(moved, operator, li.GaussianNoise(0.1 * scale), prior)
        results.append(
            [
                (post.mean - shift) / scale,
                post.std / scale,
                post.log_evidence + y[0].numel() * np.log(scale),
            ]
        )
    (mean, std, evidence), other = results
    assert ((other[0] - mean) / std).square().mean().sqrt() < 0.1
    assert float((other[1] / std).mean()) == pytest.approx(1, abs=0.05)
    torch.testing.assert_close(other[2], evidence, atol=1, rtol=0)


def coverage(prior, x):
    operator, noise = li.operators.Tomography(prior.shape, 4), li.GaussianNoise(0.1)
    post = li.invert(li.simulate(x, operator, noise), operator, noise, prior, SHORT)
    return li.score(post, x).overall["coverage"]


@pytest.mark.slow
def test_two_hundred_examples_give_honest_intervals(phantoms):
    options = {"value_range": (0, 1), "options": {"hidden": [96, 96]}, "progress": False}
    prior = li.train(phantoms.images("train")[:200], 6, max_epochs=500, **options)
    assert 0.85 < coverage(prior, phantoms.images("test")[:48]) < 0.97


@pytest.mark.slow
def test_a_users_decoder_gets_its_residual_without_an_encoder(trained, phantoms):
    examples = phantoms.images("validation")[:600]
    prior = li.fit_prior(
        trained.decoder, 6, examples, value_range=(0, 1), residual_steps=400, progress=False
    )
    assert 0.85 < coverage(prior, phantoms.images("test")[:48]) < 0.97
    assert float(prior.residual.trace() / trained.residual.trace()) == pytest.approx(1, abs=0.35)
