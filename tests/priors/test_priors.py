import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal, norm
from torch import nn
from torch.distributions import Normal, kl_divergence

import latentinv as li
from latentinv.priors.architectures import BUILT_IN
from latentinv.priors.covariance import fit_covariance
from latentinv.priors.local import LocalResidual, censored_log_likelihood
from latentinv.priors.saturation import fit_saturation
from latentinv.priors.vae import VAE, SoftClip


@pytest.mark.parametrize("architecture", BUILT_IN.values())
@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 7, 10), (2, 1, 13)])
def test_elbo_is_the_textbook_one_for_any_network_and_shape(architecture, shape):
    vae, x, white = VAE(architecture, {}, shape, 3, True), torch.rand(5, *shape), torch.randn(5, 3)
    mean, log_variance = vae.encode(x)
    q = Normal(mean, (log_variance / 2).exp())
    decoded = vae.link(vae.field(mean + q.stddev * white))
    fit = Normal(decoded, (decoded - x).square().mean().sqrt()).log_prob(x).sum()
    expected = (fit - kl_divergence(q, Normal(0, 1)).sum()) / len(x)
    torch.testing.assert_close(vae.elbo(vae.terms(x, white)), expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("log_variance", [-100, 100])
def test_loss_stays_finite_at_extreme_variances(log_variance):
    vae = VAE(BUILT_IN["linear"], {}, (1, 2, 2), 2, False)
    nn.init.constant_(vae.encoder[-1].bias[2:], log_variance)
    loss = vae.elbo(vae.terms(torch.rand(3, 1, 2, 2), torch.randn(3, 2)))
    loss.backward()
    assert all(part.isfinite().all() for part in [loss, *(p.grad for p in vae.parameters())])


def test_soft_clip_is_a_difference_of_softpluses():
    u = torch.linspace(-30, 30, 6001).double()
    expected = nn.functional.softplus(u, 12) - nn.functional.softplus(u - 1, 12)
    torch.testing.assert_close(SoftClip()(u), expected)


@pytest.mark.parametrize(("count", "error"), [(20, 0.5), (20_000, 0.05)])
def test_global_covariance_holds_with_few_images_and_converges_with_many(count, error):
    lag = torch.arange(40).double()
    truth = 0.01 * 0.7 ** (lag - lag[:, None]).abs()
    residuals = torch.randn(count, 40).double() @ torch.linalg.cholesky(truth).T
    found = fit_covariance(residuals.view(count, 1, 1, 40)).double()
    assert (found - truth).norm() < error * truth.norm()
    assert float(torch.linalg.solve(found, truth).trace() / 40) == pytest.approx(1, abs=error)


def test_local_covariance_is_valid_and_has_the_scales_as_its_variance():
    local = LocalResidual((2, 4, 5), bounded=True).requires_grad_(False)
    scales = torch.rand(local.components, 40).double()
    covariance = local.covariance(scales, torch.arange(40))
    torch.testing.assert_close(covariance, covariance.T)
    torch.testing.assert_close(covariance.diagonal(), scales.square().sum(0))
    assert torch.linalg.eigvalsh(covariance).min() > 0


def test_censored_likelihood_is_exact_for_one_censored_point():
    covariance = np.array([[1.0, 0.5, 0.3], [0.5, 2.0, -0.6], [0.3, -0.6, 1.5]])
    gap = np.array([0.4, -1.0, 0.7])
    lean = np.linalg.solve(covariance[:2, :2], covariance[:2, 2])
    last = norm(lean @ gap[:2], np.sqrt(covariance[2, 2] - lean @ covariance[:2, 2]))
    first = multivariate_normal(cov=covariance[:2, :2]).logpdf(gap[:2])
    for side, tail in (0, last.logpdf), (-1, last.logcdf), (1, last.logsf):
        found = censored_log_likelihood(*map(torch.tensor, (gap, covariance, [0.0, 0, side])))
        assert float(found) == pytest.approx(first + tail(gap[2]))
    both = censored_log_likelihood(*map(torch.tensor, (gap[:2], covariance[:2, :2], [-1.0, -1])))
    expected = multivariate_normal(cov=covariance[:2, :2]).logcdf(gap[:2])
    assert float(both) == pytest.approx(expected, abs=0.01)


def test_saturation_finds_a_pile_short_of_the_bound():
    values = torch.cat([torch.zeros(500), torch.rand(500), 0.99 + 0.002 * torch.randn(500)])
    edge, level, spread = fit_saturation(values.clamp(0, 1))
    assert (edge[0], level[0], spread[0]) == (0, 0, 0)
    assert float(level[1]) == pytest.approx(0.99, abs=0.001)
    dark = torch.cat([0.02 * torch.rand(5000), torch.rand(20)])
    assert fit_saturation(dark).edge[0] == 0


def test_checkpoint_loads_safely_in_a_new_process(trained, tmp_path):
    trained.save(tmp_path / "prior.ckpt")
    assert [path.name for path in tmp_path.iterdir()] == ["prior.ckpt"]
    code = """
import sys, torch, latentinv as li
assert torch.load("prior.ckpt", weights_only=True)["format"] == 3
torch.save(li.load_prior("prior.ckpt").sample(3), "samples.pt")
li.invert
assert not {"pytorch_lightning", "hydra", "wandb"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    torch.testing.assert_close(torch.load(tmp_path / "samples.pt"), trained.sample(3))


def test_bad_checkpoints_are_named(trained, tmp_path):
    path = tmp_path / "prior.ckpt"
    trained.save(path)
    content, whole = torch.load(path), path.read_bytes()
    for changed, message in [
        (content | {"format": 99}, "format 99"),
        (content | {"architecture": "os:getcwd"}, "if you trust it"),
        ({"format": 1, "object": nn.Identity()}, "damaged"),
    ]:
        torch.save(changed, path)
        with pytest.raises(li.InputError, match=message):
            li.load_prior(path)
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(li.InputError, match="damaged"):
        li.load_prior(path)


def test_residual_must_be_chosen_and_valid():
    with pytest.raises(TypeError, match="residual"):
        li.Prior(nn.Linear(2, 4), latent_dim=2, shape=(1, 2, 2))
    with pytest.raises(li.InputError, match="positive semidefinite"):
        li.Prior(nn.Linear(2, 4), 2, (1, 2, 2), residual=-torch.eye(4))
