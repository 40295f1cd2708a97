"""Inversion with a small trained prior."""

from functools import partial

import pytest
import torch
from torch import nn

import latentinv as li
from latentinv.decoding import Decoder
from latentinv.diagnostics.ranks import uniformity
from latentinv.inference.fixed_size.dense.features import NEGLIGIBLE, Features, Rows, target_for
from latentinv.inference.fixed_size.sbc import sbc_ranks
from latentinv.priors.vae import SoftClip

pytestmark = pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")
SHAPE = (1, 12, 12)
TOMOGRAPHY, IDENTITY = li.operators.Tomography(SHAPE, angles=4), li.operators.Identity(SHAPE)


def solve(x, operator, std, prior, **options):
    noise = li.GaussianNoise(std)
    return li.invert(li.simulate(x, operator, noise), operator, noise, prior, **options)


@pytest.fixture(scope="module")
def truth(phantoms):
    return phantoms.images("test")[:64]


@pytest.fixture(scope="module")
def posteriors(trained, truth):
    kinds = ("local", "global", None)
    return {kind: solve(truth, TOMOGRAPHY, 0.05, trained.with_covariance(kind)) for kind in kinds}


def test_the_default_covers_and_is_sharpest_and_the_manifold_does_not(posteriors, truth):
    local, shared, manifold = (li.score(post, truth).overall for post in posteriors.values())
    assert 0.87 < local["coverage"] < 0.95
    assert manifold["coverage"] < 0.6
    assert local["psnr"] > shared["psnr"] > manifold["psnr"]
    assert local["interval_score"] < shared["interval_score"] < manifold["interval_score"]
    assert posteriors["local"].converged.sum() >= 62


def test_nothing_leaves_the_value_range(posteriors):
    for post in posteriors.values():
        for images in post.mean, post.map, post.bounds, post.draws, post.sample(3):
            assert 0 <= images.min() <= images.max() <= 1


def test_intervals_of_total_intensity_cover(posteriors, truth):
    def total(x):
        return x.sum((-1, -2, -3))

    lower, upper = posteriors["local"].interval(0.9, of=total)
    hits = ((lower <= total(truth)) & (total(truth) <= upper)).double().mean()
    assert hits > 0.9 - 3 * (0.09 / len(truth)) ** 0.5
    # Four angles of 17 detectors give the total to 0.05 sqrt(17 / 4), with no prior at all.
    assert (upper - lower).mean() < 2 * 1.645 * 0.05 * (17 / 4) ** 0.5


@pytest.mark.parametrize("std", [1e-3, 1e-6])
def test_clean_data_beat_the_clipped_measurement(trained, truth, std):
    x = truth[:8].double()
    post = solve(x, IDENTITY, std, trained)
    assert (post.mean - x).square().sum() <= (post.y.clamp(0, 1) - x).square().sum()


def test_other_images_are_misfits_and_phantoms_are_not(trained, truth, posteriors):
    assert posteriors["local"].misfit.sum() <= 3
    stripes = truth[:8].clone()
    stripes[..., ::3, :] = 0.6
    assert solve(stripes, IDENTITY, 0.1, trained.with_covariance("global")).misfit.all()


def test_evidence_comes_from_the_global_residual(posteriors):
    gap = posteriors["local"].log_evidence - posteriors["global"].log_evidence
    assert gap.abs().max() < 0.3


@pytest.mark.parametrize(("assumed", "uniform"), [(0.1, True), (0.05, False)])
def test_ranks_are_uniform_only_at_the_true_noise(trained, assumed, uniform):
    noises = li.GaussianNoise(0.1), li.GaussianNoise(assumed)
    ranks, _ = sbc_ranks(TOMOGRAPHY, *noises, trained, count=96)
    assert (len(ranks) * min(map(uniformity, ranks.values())) > 0.01) == uniform


def test_calibration_without_a_truth_uses_the_priors_examples(trained):
    found = li.calibrate(IDENTITY, li.GaussianNoise(0.05), trained, count=32).overall
    assert 0.85 < found["coverage"] < 0.96
    with pytest.raises(li.InputError, match="has 0"):
        li.calibrate(IDENTITY, li.GaussianNoise(0.05), trained.without_examples())


@pytest.mark.parametrize("end", [nn.Identity(), nn.Sigmoid(), SoftClip(), nn.Softsign()], ids=type)
@pytest.mark.parametrize("kind", [partial(li.operators.Blur, sigma=2.0), li.operators.Subsampling])
def test_dropped_rows_and_pixels_barely_change_the_likelihood_and_its_gradient(end, kind):
    _, values, axes = torch.linalg.svd(kind((1, 20, 20)).dense(), full_matrices=False)
    matrix = values[:, None] * axes / 0.025
    decoder = nn.Sequential(nn.Linear(4, 256), nn.SiLU(), nn.Linear(256, 400), end)
    z = torch.randn(1, 50, 4, requires_grad=True)
    images = decoder(z)[0].double()
    y = matrix @ images[0].detach() + torch.randn(len(matrix))
    probes = z[0].detach()
    features = Features(Decoder(decoder, torch.device("cpu"), probes), probes)
    rows = Rows(features, matrix)
    target = target_for([rows], [y[None]])
    value, gradient = target.value_and_gradient(z)
    exact = -(y - images @ matrix.T).square().sum(1) / 2
    assert len(rows.weights) < 250
    assert (value[0] - exact).std() < NEGLIGIBLE
    (expected,) = torch.autograd.grad(exact.sum(), z)
    assert (gradient - expected).norm() < 1e-3 * expected.norm()
    assert (target.approximate_gradient(z) - expected).norm() < 0.02 * expected.norm()


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_agrees_with_the_cpu(trained, truth):
    cpu, cuda = (solve(truth[:4], TOMOGRAPHY, 0.05, trained, accelerator=a) for a in ("cpu", "gpu"))
    assert (cpu.mean - cuda.mean).norm() < 0.15 * cpu.std.norm()
    torch.testing.assert_close(cpu.log_evidence, cuda.log_evidence, atol=0.3, rtol=0)
