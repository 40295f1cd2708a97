import dataclasses

import numpy as np
import pytest
import torch

import latentinv as li
from latentinv.priors.networks import Linear
from latentinv.priors.vae import Affine
from latentinv.training.augmentation import shifts_are_small
from latentinv.training.datamodule import Examples
from latentinv.training.settings import Means, Settings
from latentinv.training.train import fit

QUICK = {"max_epochs": 2, "residual_steps": 5, "progress": False}


def test_linear_networks_reach_the_likelihood_of_probabilistic_pca():
    rng = np.random.default_rng(0)
    weight = 30 * rng.normal(size=(2, 12))
    images = 500 + rng.normal(size=(4000, 2)) @ weight + 10 * rng.normal(size=(4000, 12))
    prior = li.train(
        images.reshape(-1, 1, 3, 4),
        2,
        model="linear",
        latent_std=3.0,
        learning_rate=0.03,
        residual_steps=200,
        progress=False,
    )
    covariance = weight.T @ weight + 100 * np.eye(12)
    entropy = np.linalg.slogdet(2 * np.pi * np.e * covariance)[1] / 2
    assert prior.report["validation_elbo"] == pytest.approx(-entropy, abs=4 * np.sqrt(6 / 800))
    assert prior.report["active_units"] == 2
    assert float(prior.residual.diagonal().mean()) == pytest.approx(100, rel=0.1)

    # With no value range, the local residual is Gaussian, and results are in the user's unit.
    operator = li.operators.Matrix(np.eye(12)[:6], (1, 3, 4))
    post = li.invert(images[0, :6], operator, li.GaussianNoise(5.0), prior)
    gain = np.linalg.solve(covariance[:6, :6] + 25 * np.eye(6), covariance[:6])
    std = np.sqrt(np.diag(covariance - covariance[:, :6] @ gain))
    assert (
        np.abs((post.mean.flatten().numpy() - 500 - (images[0, :6] - 500) @ gain) / std).max() < 0.4
    )
    np.testing.assert_allclose(post.std.flatten(), std, rtol=0.2)


def test_same_seed_same_prior_and_eight_bits_give_a_range():
    images = np.random.default_rng(0).integers(0, 256, (60, 3, 5, 6), dtype=np.uint8)
    first, again, other = (li.train(images, 2, model="conv", seed=s, **QUICK) for s in (0, 0, 1))
    assert first.value_range == (0, 255)
    assert torch.equal(first.sample(2), again.sample(2))
    assert not torch.equal(first.sample(2), other.sample(2))


@pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")
def test_a_range_far_wider_than_the_images_costs_nothing(phantoms):
    images, operator = (
        20 + 1000 * phantoms.images("train")[:600],
        li.operators.Identity((1, 12, 12)),
    )
    # Only the CPU repeats to the last digit.
    noise, posteriors, cpu = li.GaussianNoise(200.0), [], {"accelerator": "cpu"}
    for value_range in None, (0, 65535):
        prior = li.train(images, 3, model="linear", value_range=value_range, **QUICK, **cpu)
        y = li.simulate(images[:1], operator, noise)
        posteriors.append(li.invert(y, operator, noise, prior, **cpu))
    free, ranged = posteriors
    torch.testing.assert_close(free.map.clamp_min(0), ranged.map)
    torch.testing.assert_close(free.draws.clamp_min(0), ranged.draws)


def test_training_held_out_and_reserved_images_are_disjoint():
    data = Examples(torch.arange(500.0).view(-1, 1, 1, 1), Affine(0, 1), 8, seed=0)
    joined = torch.cat([data.training[:], data.held_out, data.reserve]).flatten()
    assert joined.sort().values.tolist() == list(range(500))


def test_only_smooth_images_are_shifted():
    assert shifts_are_small(li.data.Phantoms(count=200).images("train"))
    assert not shifts_are_small(torch.rand(200, 1, 8, 8))


def test_fingerprint_follows_content_and_settings():
    images, settings = torch.rand(4, 1, 2, 2), Settings()
    found = {
        settings.fingerprint(images),
        settings.fingerprint(images.flip(0)),
        settings.fingerprint(images.view(4, 1, 1, 4)),
        dataclasses.replace(settings, seed=1).fingerprint(images),
        dataclasses.replace(settings, architecture=Linear).fingerprint(images),
    }
    assert len(found) == 5
    assert Settings().fingerprint(images.clone()) in found


def test_an_interrupted_training_goes_on_from_its_last_state(tmp_path):
    images, steps = torch.rand(50, 1, 3, 3), []
    settings = Settings(Linear, latent_dim=2, max_epochs=4, batch_size=12, residual_steps=2)

    def listener(row):
        steps.append(row["step"])
        if steps == [3, 6]:
            raise RuntimeError("interrupted")

    with pytest.raises(RuntimeError, match="interrupted"):
        fit(images, settings, Means("cpu", 1, False, tmp_path, listener))
    prior = fit(images, settings, Means("cpu", 1, False, tmp_path, listener))
    # The second attempt starts by repeating the rows that were saved.
    assert steps == [3, 6, 3, 6, 9, 12]
    assert [row["step"] for row in prior.report["history"]] == [3, 6, 9, 12]


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (np.zeros((50, 4, 4)), {}, "channel"),
        (np.zeros((50, 1, 4, 4)), {"epochs": 3}, "epochs is not"),
        (np.arange(48).reshape(3, 1, 4, 4), {}, "at least 20"),
        (np.full((50, 1, 4, 4), 2.0), {"value_range": (0, 1)}, "outside"),
        (np.zeros((2, 1, 1100, 1100)), {}, "at most 1048576"),
        (np.zeros((20, 1, 4, 5)), {"rotations": True}, "square"),
        (np.eye(50).reshape(50, 1, 5, 10), {"learning_rate": 1e20}, "diverged"),
    ],
)
def test_unusable_training_stops_with_its_cause(images, options, message):
    with pytest.raises(li.InputError, match=message):
        li.train(images, 2, **QUICK, **options)
