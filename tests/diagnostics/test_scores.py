import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from latentinv.diagnostics import calibration
from latentinv.diagnostics.images import psnr, ssim
from latentinv.diagnostics.ranks import uniform_ranks, uniformity


def test_image_metrics_are_scikit_images():
    truth = 5 * torch.rand(2, 3, 12, 15, dtype=torch.float64)
    estimate = truth + torch.randn_like(truth)
    for i, pair in enumerate(zip(truth.numpy(), estimate.numpy(), strict=True)):
        similarity = structural_similarity(*pair, data_range=5, channel_axis=0)
        assert float(ssim(estimate, truth, 5)[i]) == pytest.approx(similarity)
        ratio = peak_signal_noise_ratio(*pair, data_range=5)
        assert float(psnr(estimate, truth, 5)[i]) == pytest.approx(ratio)


def test_interval_score_is_width_plus_twenty_times_the_miss():
    truth, lower = torch.tensor([[0.5, 1.5, -0.25]]), torch.zeros(1, 3)
    assert float(calibration.interval_score(truth, lower, lower + 1)) == pytest.approx(1 + 15 / 3)


def test_coverage_counts_pixels_by_the_mean():
    mean = torch.tensor([10.0, 10.6, 19.4, 19.6])
    assert calibration.uncertain_pixels(mean, (10, 20)).tolist() == [False, True, True, False]
    assert calibration.uncertain_pixels(mean, None).all()


@pytest.mark.parametrize(
    ("shift", "scale", "uniform"), [(0, 1, True), (0.4, 1, False), (0, 0.6, False), (0, 1.6, False)]
)
def test_rank_test_sees_bias_and_wrong_width(shift, scale, uniform):
    ranks = uniform_ranks(torch.randn(400), shift + scale * torch.randn(400, 63), torch.Generator())
    assert (uniformity(ranks) > 0.001) == uniform
