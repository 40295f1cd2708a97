"""An extreme value sets no scale, and calibration scores nothing that tuned it."""

import numpy as np
import pytest
import torch
from torch import nn

import latentinv as li
from latentinv.reporting.canvas import limits

pytestmark = pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")
PHANTOMS = li.data.Phantoms(size=10, count=400)
COUNTS, TRUTH = (100 + 1000 * PHANTOMS.images(split)[:400] for split in ("train", "test"))
TRUTH = TRUTH[:8]
QUICK = {"model": "linear", "max_epochs": 1, "residual_steps": 1, "progress": False}
BLUR, SAMPLER = li.operators.Blur((1, 10, 10), 1.0), li.samplers.Langevin(chains=8, max_draws=32)


def stuck(images):
    changed = images.clone()
    changed[..., 4, 6] = 65535
    return changed


def cosmic_rays(images):
    return images.flatten(1).scatter(1, torch.randint(100, (len(images), 1)), 65535).view_as(images)


def one_wild_image(images):
    return torch.cat([50 * images[:1], images[1:]])


def dead_column(images):
    return images.index_fill(3, torch.tensor(2), -9999)


def test_a_stuck_pixel_leaves_the_others_and_the_scores_as_they_were(tmp_path):
    options = {"options": {"hidden": [64]}, "max_epochs": 30, "batch_size": 64, "progress": False}
    noise, others, found = li.GaussianNoise(20.0), stuck(TRUTH) == TRUTH, []
    for change in torch.clone, stuck:
        prior = li.train(change(COUNTS), 4, value_range=(0, 65535), residual_steps=60, **options)
        prior.save(tmp_path / "prior.ckpt")
        y = li.simulate(change(TRUTH), BLUR, noise)
        post = li.invert(y, BLUR, noise, li.load_prior(tmp_path / "prior.ckpt"), SAMPLER)
        error = float((post.mean - TRUTH)[others].square().mean().sqrt())
        found.append(li.score(post, change(TRUTH)).overall | {"error": error})
    clean, dirty = found
    assert dirty["error"] == pytest.approx(clean["error"], rel=0.06)
    for name, tolerance in ("psnr", 0.5), ("ssim", 0.01), ("coverage", 0.03):
        assert dirty[name] == pytest.approx(clean[name], abs=tolerance)
    assert (post.mean[~others] - 65535).abs().max() < 100


@pytest.mark.parametrize("change", [stuck, cosmic_rays, one_wild_image, dead_column])
def test_outliers_set_neither_the_unit_nor_a_figures_scale(change):
    prior = li.train(change(COUNTS), 2, **QUICK)
    assert prior.units.scale == pytest.approx(4 * float(COUNTS.std()), rel=0.05)
    low, high = limits(change(TRUTH))
    assert (low, high) == pytest.approx((100, float(TRUTH.max())), rel=0.1)


def test_a_stuck_pixel_does_not_set_the_unit_around_a_users_decoder():
    prior = li.fit_prior(nn.Linear(2, 100), 2, stuck(COUNTS[:40]), residual_steps=1, progress=False)
    assert prior.units.scale == pytest.approx(4 * float(COUNTS[:40].std()), rel=0.05)


def test_bright_points_and_a_bright_centre_are_content():
    stars = 0.01 * torch.randn(100, 100).scatter(
        1, torch.randint(100, (100, 2)), 100 + 900 * torch.rand(100, 2)
    )
    centre = 0.01 * torch.randn(100, 100)
    centre[:, 44:46] = 10 + torch.randn(100, 2)
    for images in stars, centre:
        prior = li.train(images.view(100, 1, 10, 10), 2, **QUICK)
        assert prior.units.scale == pytest.approx(4 * float(images.std()), rel=1e-4)


def test_calibration_does_not_depend_on_the_width_that_its_images_set():
    options = QUICK | {"max_epochs": 20, "batch_size": 64, "residual_steps": 160}
    prior, noise = li.train(COUNTS[:100], 3, **options), li.GaussianNoise(20.0)
    assert len(prior.examples) == 10

    def interval_scores():
        return li.calibrate(BLUR, noise, prior, 4, sampler=SAMPLER).each["interval_score"]

    before = interval_scores()
    # All ten examples decided this factor, so the four that are scored must not meet it.
    prior.local.widening *= 3
    np.testing.assert_allclose(interval_scores(), before, rtol=1e-3)
