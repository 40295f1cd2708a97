"""A camera's likelihood, its stabilising transform, and the estimate of its settings."""

import warnings

import numpy as np
import pytest
import torch
from exact_denoisers import SHAPE, Mixture
from scipy import stats

import latentinv as li
from latentinv.noise.camera_calibration import dark_pattern
from latentinv.noise.stabilising import Stabiliser


def scene(side=192, low=0.0, high=200.0):
    """Smooth hills with sharp-edged discs on them."""
    axis = torch.linspace(0, 1, side)
    hills = (torch.sin(7 * axis[:, None]) * torch.cos(5 * axis)).clamp_min(0) ** 2
    discs = (torch.sin(25 * axis[:, None]) * torch.sin(19 * axis) > 0.8).float()
    return (low + (high - low) * (0.7 * hills + 0.3 * discs))[None, None]


def frames(x, noise, seed=0):
    return li.simulate(x, li.operators.Identity(x.shape[1:]), noise, seed)


@pytest.mark.parametrize(
    ("read_std", "y"), [(0, 10), (0, 16), (2, 7.3), (2, 14.5), (3, 61.2), (20, -30)]
)
def test_the_likelihood_is_that_of_the_sum_over_photon_counts(read_std, y):
    clean, counts = np.linspace(0.05, 120, 1200), np.arange(200)[:, None]
    blur = stats.norm(2 * counts + 10, read_std or 1e-3).pdf(y)
    wanted = (stats.poisson(clean / 2).pmf(counts) * blur).sum(0)
    noise, values = li.CameraNoise(2, 10, read_std), torch.tensor(clean)[:, None]
    found = noise.log_likelihood(torch.full_like(values, y), values).exp().numpy()
    # The total variation between the posteriors under a flat prior.
    assert np.abs(found / found.sum() - wanted / wanted.sum()).sum() / 2 < 0.04


def test_the_gradient_is_the_likelihoods_own():
    noise = li.CameraNoise(2, 10, 1.5, black_level=3, floor=5, ceiling=60)
    y = torch.tensor([[5, 11.5, 30, 60]]).double()
    clean = torch.tensor([[1, 2, 25, 45]]).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda own: noise.log_kernel(y, own), clean)


def test_a_saturated_value_is_only_a_lower_bound():
    noise, y = li.CameraNoise(1, ceiling=100), torch.full((3, 1), 100.0)
    chances = noise.log_likelihood(y, torch.tensor([[60.0], [100], [500]])).exp()
    assert chances.tolist() == pytest.approx([0, 0.5, 1], abs=1e-3)


@pytest.mark.parametrize("level", [0, 0.3, 2, 40, 245])
def test_the_inverse_transform_is_unbiased(level):
    noise = li.CameraNoise(4, 100, 2, floor=98, ceiling=355)
    stabiliser = Stabiliser(noise, 0, 255, (-10, 300))
    y = frames(torch.full((1, 1, 400, 400), float(level)), noise)
    assert float(stabiliser.restored(stabiliser(y).mean()[None])) == pytest.approx(level, abs=0.4)
    if level == 40:
        assert float(stabiliser(y).std()) == pytest.approx(stabiliser.std, rel=0.02)


@pytest.mark.parametrize(
    "noise",
    [
        li.CameraNoise(0.5, 100, 2),
        li.CameraNoise(20, 3, 0.5, ceiling=255),
        li.CameraNoise(3, -50, 6),
        li.CameraNoise(2, 0, 8, floor=0, ceiling=180),
        li.CameraNoise(1.5, 20, 8, correlation=[0.55, 0.1]),
        li.CameraNoise(3, 0, 2, correlation=[[0], [0.3]]),
    ],
    ids=["offset", "few photons", "negative", "clipped", "correlated", "along rows"],
)
def test_one_frame_tells_the_noise(noise):
    y = frames(scene(256), noise).round()
    y[..., 17], y[..., 100, 3] = torch.nan, 255 if noise.ceiling is None else noise.ceiling
    found, levels = li.estimate_camera(y), torch.tensor([20.0, 60, 140])
    ratio = found.variance(levels + noise.offset) / noise.variance(levels)
    assert (ratio.sqrt() - 1).abs().max() < 0.07
    assert found.offset == 0
    assert (found.correlation.power(16, 16) - noise.correlation.power(16, 16)).abs().mean() < 0.1
    assert found.correlation.white == noise.correlation.white
    assert noise.ceiling != 180 or (found.floor, found.ceiling) == (0, 180)


def test_repeated_and_dark_frames_tell_all_three_numbers():
    # No single frame could tell this texture from noise.
    texture, noise = 300 * torch.rand(1, 1, 96, 96) * scene(96, 0.1, 1), li.CameraNoise(2, 100, 3)
    repeats, dark = (frames(own.expand(6, -1, -1, -1), noise) for own in (texture, 0 * texture))
    found = li.estimate_camera(repeats[0], repeats=repeats, dark=dark)
    assert (found.gain, found.offset, found.read_std) == pytest.approx((2, 100, 3), rel=0.04)
    assert found.black_level == 0


def test_dark_frames_that_are_clipped_or_have_hot_pixels():
    noise, black = li.CameraNoise(2, 2, 5, floor=0), torch.zeros(8, 1, 64, 64)
    found = li.estimate_camera(frames(scene(), noise), dark=frames(black, noise))
    assert (found.offset, found.read_std) == pytest.approx((2, 5), abs=0.15)
    dark = frames(black, li.CameraNoise(2, 100, 3))
    dark[..., 5, 5] += 40
    pattern = dark_pattern(dark)
    assert float(pattern[0, 5, 5]) == pytest.approx(40, abs=4)
    assert (pattern.abs() > 0.3).sum() == 1


@pytest.mark.parametrize(("y", "message"), [(np.ones((64, 64)), "constant"), (np.eye(9), "give")])
def test_frames_that_tell_nothing_are_refused(y, message):
    with pytest.raises(li.InputError, match=message):
        li.estimate_camera(y)


@pytest.mark.parametrize(("correlation", "holes"), [(0, False), (0.3, False), (0, True)])
def test_denoising_matches_the_closed_form_where_read_noise_dominates(correlation, holes):
    field, operator = Mixture(3.0), li.operators.Identity(SHAPE)
    noise = li.CameraNoise(1e-7, 5, 0.08, correlation=correlation)
    y, seen = li.simulate(field.draw(), operator, noise), torch.ones(SHAPE[1:], dtype=torch.bool)
    seen[3, 4:10] = seen[9, 9] = not holes
    y = y.masked_fill(~seen, torch.nan)
    post = li.invert(y, operator, noise, field.prior(), li.samplers.Langevin(tolerance=0.04))
    rows = noise.correlation.applied(torch.eye(256).view(-1, *SHAPE)).flatten(1)[seen.flatten()]
    gaussian = li.GaussianNoise(covariance=0.08**2 * rows.double() @ rows.double().T)
    kept = li.operators.Subsampling(SHAPE, mask=seen)
    mean, std, _ = field.posterior(y[..., seen] - 5, kept, gaussian)
    assert post.converged.all() and post.made == 0
    assert ((post.mean.flatten() - mean) / std).square().mean().sqrt() < 0.1
    # The decoder hedges, which makes a hole's variance a little too like that of other pixels.
    assert (post.std.flatten() / std - 1).square().mean().sqrt() < 0.08
    assert float(post.sample(128)[0].std(0).mean() / std.mean()) == pytest.approx(1, abs=0.08)


def test_baselines_keep_the_brightness_of_few_photons():
    x, noise = scene(40, 6, 60), li.CameraNoise(4, 100, 1)
    for operator in li.operators.Identity(x.shape[1:]), li.operators.Blur(x.shape[1:], 1.0):
        y = li.simulate(x, operator, noise)
        problem = li.baselines.Problem(y, operator, noise, x.flip(-1), matrix_free=True)
        found = li.baselines.tikhonov(problem, penalty="gradient").mean
        assert float(found.mean()) == pytest.approx(float(x.mean()), rel=0.06)
        assert (found - x).square().mean() < (y - 100 - x).square().mean() / 2


def test_a_prior_that_expects_too_little_detail_is_widened():
    rough, smooth, noise = (
        Mixture(1.0, std=0.2),
        Mixture(3.0),
        li.CameraNoise(1e-7, 0, 0.1, black_level=-2),
    )
    truth, operator = torch.cat([rough.draw() for _ in range(8)]), li.operators.Identity(SHAPE)
    y = li.simulate(truth, operator, noise)
    with warnings.catch_warnings(action="ignore", category=li.TrustWarning):
        posts = [
            li.invert(y, operator, own, smooth.prior()) for own in (li.GaussianNoise(0.1), noise)
        ]
    stated, widened = (li.score(own, truth).overall["coverage"] for own in posts)
    assert stated < 0.8 < 0.84 < widened < 0.95
