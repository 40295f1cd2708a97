"""The Richardson-Lucy baseline, and the other baselines on volumes."""

import numpy as np
import pytest
import torch
from scipy import ndimage

import latentinv as li
from latentinv.baselines import NotApplicable, Problem, richardson_lucy, tikhonov
from latentinv.diagnostics.images import psnr, ssim

VOLUMES = li.data.Filaments(size=12, depth=8, count=3).images("train")[:]
SHAPE, NOISE = VOLUMES.shape[1:], li.GaussianNoise(0.01)


def test_it_is_the_published_iteration():
    kernel = np.random.default_rng(0).random((3, 3, 5))
    y = ndimage.convolve(VOLUMES[0, 0].double().numpy() + 0.1, kernel, mode="wrap")
    x = np.ones_like(y)
    for _ in range(5):
        ratio = y / ndimage.convolve(x, kernel, mode="wrap")
        x *= ndimage.correlate(ratio, kernel, mode="wrap") / kernel.sum()
    operator = li.operators.Blur(SHAPE, kernel=kernel, boundary="periodic")
    np.testing.assert_allclose(richardson_lucy(Problem(y, operator, NOISE), 5).mean[0, 0], x, 1e-4)


def test_validation_stops_it_before_it_fits_the_noise():
    operator, truth, noise = li.operators.Blur(SHAPE, 1.0), VOLUMES[:1], li.GaussianNoise(0.05)
    problem = Problem(li.simulate(truth, operator, noise), operator, noise, VOLUMES[1:])
    tuned, *fixed = (richardson_lucy(problem, count).mean for count in ("validation", 1, 300))
    assert all(psnr(tuned, truth, 1.0) > psnr(own, truth, 1.0) + 1 for own in fixed)


def test_an_operator_with_negative_entries_is_refused():
    operator = li.operators.Blur(SHAPE, kernel=[1.0, -1.0])
    with pytest.raises(NotApplicable, match="negative"):
        richardson_lucy(Problem(operator(VOLUMES), operator, NOISE), 3)


def test_the_gradient_penalty_runs_along_the_depth_too():
    y, eye = VOLUMES[:1, :, :3, :4, :5].double(), torch.eye(60, dtype=torch.float64)
    rows = torch.cat([eye.view(3, 4, 5, 60).diff(dim=axis).flatten(0, 2) for axis in range(3)])
    problem = Problem(y, li.operators.Identity(y.shape[1:]), li.GaussianNoise(1.0))
    wanted = torch.linalg.solve(eye + 2 * rows.T @ rows, y.flatten())
    found = tikhonov(problem, 2.0, "gradient").mean.flatten()
    np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_ssim_of_volumes_is_that_of_scikit_image():
    reference = pytest.importorskip("skimage.metrics").structural_similarity
    first, second = VOLUMES[:2].double()
    wanted = reference(first[0].numpy(), second[0].numpy(), data_range=1.0)
    assert float(ssim(first[None], second[None], 1.0)) == pytest.approx(wanted)
