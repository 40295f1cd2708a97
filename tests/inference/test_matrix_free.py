"""The forms of the algebra that need no matrix over the pixels."""

import numpy as np
import pytest
import torch
from linear_problem import LinearProblem
from torch import nn

import latentinv as li
from latentinv.arrays.tensors import stream
from latentinv.decoding import Decoder
from latentinv.inference.fixed_size.matrix_free import target as free_target
from latentinv.inference.fixed_size.matrix_free.systems import Factored, Iterative
from latentinv.inference.fixed_size.matrix_free.target import MatrixFreeTarget
from latentinv.inference.results import KeptDraws
from latentinv.linalg.covariance import Explicit
from latentinv.priors.covariance import fit_global, global_residual
from latentinv.priors.local import LocalResidual
from latentinv.priors.vae import Affine
from latentinv.problem.whitening import WeightedOperator
from latentinv.system import memory

CPU = torch.device("cpu")
FORMS = ["factored", "iterative"]


def _check(post, mean, std, evidence, draws=2048):
    assert post.converged.all()
    error = 4.8 / np.sqrt(min(float(post.ess.min()), draws))
    assert np.abs((post.mean.flatten(1).numpy() - mean) / std).max() < error
    assert np.abs((post.map.flatten(1).numpy() - mean) / std).max() < 0.1
    assert np.abs(post.std.flatten(1).numpy() / std - 1).max() < error
    gap = (post.log_evidence - torch.as_tensor(evidence)).abs()
    assert (gap < 0.05 + 4 * post.log_evidence_error).all()


@pytest.mark.parametrize(
    "options", [{}, {"residual": False}, {"measurements": 12, "noise": 1e-6}], ids=str
)
def test_closed_form_with_correlated_noise(options):
    problem = LinearProblem(**options)
    post = problem.invert(algebra="factored")
    _check(post, problem.mean, problem.std, problem.log_evidence)
    assert (post.log_evidence_error < 0.05).all()


def _linear(shape, latent, scale=0.1):
    decoder = nn.Linear(latent, int(np.prod(shape)))
    nn.init.normal_(decoder.weight, std=scale)
    return decoder


def _local(shape):
    local = LocalResidual(shape, bounded=False).requires_grad_(False)
    return local, 0.02 + 0.1 * torch.rand(local.components, int(np.prod(shape))) ** 4


@pytest.mark.parametrize("algebra", FORMS)
@pytest.mark.parametrize("kind", ["blur", "tomography", "masks"])
def test_closed_form_through_operators(algebra, kind):
    shape, noise = (1, 12, 13), li.GaussianNoise(0.03)
    operator = {
        "blur": li.operators.Blur(shape, sigma=1.0, boundary="reflect"),
        "tomography": li.operators.Tomography(shape, 5),
        "masks": li.operators.Subsampling(shape, mask=torch.rand(2, 12, 13) < 0.4),
    }[kind]
    local, scales = _local(shape)
    residual = local.covariance(scales.double(), torch.arange(156))
    decoder = _linear(shape, 5).requires_grad_(False)
    weight, bias = decoder.weight.double(), decoder.bias.double()
    spread = weight @ weight.T + residual
    x = bias + torch.randn(2, 156).double() @ torch.linalg.cholesky(spread).T
    y = li.simulate(x.view(2, *shape), operator, noise)
    post = li.invert(y, operator, noise, li.Prior(decoder, 5, shape, residual), algebra=algebra)
    expected = []
    for index, own in enumerate(y.flatten(1)):
        matrix, own = operator.of(torch.tensor([index])).dense()[~own.isnan()], own[~own.isnan()]
        total = matrix @ spread @ matrix.T + 0.03**2 * torch.eye(len(own))
        gain = torch.linalg.solve(total, matrix @ spread)
        evidence = torch.distributions.MultivariateNormal(matrix @ bias, total).log_prob(own)
        std = (spread - spread @ matrix.T @ gain).diagonal().sqrt()
        expected.append((bias + (own - matrix @ bias) @ gain, std, evidence))
    _check(post, *(torch.stack(part).numpy() for part in zip(*expected, strict=True)))


@pytest.mark.parametrize("shape", [(1, 20, 23), (3, 9, 8), (2, 1, 70)])
def test_the_local_covariance_without_a_matrix(shape):
    local, scales = _local(shape)
    pixels = scales.shape[1]
    matrix = local.covariance(scales.double(), torch.arange(pixels))
    free = local.modulated(scales[0].square(), scales[1:], torch.zeros(pixels))
    assert (free.times(torch.eye(pixels).double()) - matrix).abs().max() < 1e-6 * matrix.max()
    draws = free.sample(6000, stream(0)).double()
    unit = matrix.diagonal().rsqrt()
    assert ((draws.T @ draws / 6000 - matrix) * unit * unit[:, None]).abs().max() < 0.11


def test_the_stationary_residual_has_the_examples_variances_and_correlations():
    shape = (2, 70, 64)
    white = torch.randn(600, *shape)
    residuals = (white + white.roll(1, -1) + white.flip(1)) * torch.linspace(1, 2, 64)
    residuals[:, 1] = residuals[:, 1].roll(1, -2)
    draws = global_residual(fit_global(residuals), 3.0).sample(300, stream(0)).view(-1, *shape) / 3
    for statistic in (
        lambda x: x[..., :8].square(),
        lambda x: x[..., -8:].square(),
        lambda x: x[..., 1:] * x[..., :-1],
        lambda x: x[:, 0, :-1] * x[:, 1, 1:],
    ):
        assert abs(statistic(draws).mean() / statistic(residuals).mean() - 1) < 0.06


def test_iteration_agrees_with_the_factor_and_is_exact_where_it_was_made_so():
    shape, noise = (1, 24, 24), li.GaussianNoise(0.05)
    operator, (local, scales) = li.operators.Tomography(shape, 12), _local(shape)
    covariance = Explicit(local.covariance(scales.double(), torch.arange(576)))
    weighted = WeightedOperator(
        torch.zeros(1, *operator.output_shape), operator, noise, Affine(0, 1), CPU
    )
    exact, free = (form(weighted, covariance, stream(0)) for form in (Factored, Iterative))
    data = weighted.forward(covariance.sample(6, stream(1))) + torch.randn(6, weighted.rows)

    def energy(weights):
        return (data * weights).sum(1)

    torch.testing.assert_close(
        energy(free.solve(data)), energy(exact.solve(data)), rtol=1e-3, atol=0
    )
    assert (energy(free.precision(data)) / energy(exact.solve(data)) - 1).abs().max() > 0.01
    free.make_exact_along(data)
    torch.testing.assert_close(
        energy(free.precision(data)), energy(exact.solve(data)), rtol=3e-3, atol=0
    )
    volume, error = free.half_log_det
    assert abs(volume - exact.half_log_det[0]) < 4 * error < 0.05 * volume


def test_the_low_rank_metric_has_the_stiff_directions(monkeypatch):
    shape, latent = (1, 20, 20), 96
    decoder = _linear(shape, latent).requires_grad_(False)
    decoder.weight *= 0.8 ** torch.arange(latent)
    operator = li.operators.Identity(shape)
    weighted = WeightedOperator(
        torch.zeros(1, *shape), operator, li.GaussianNoise(0.05), Affine(0, 1), CPU
    )
    system = Iterative(weighted, None, stream(0))
    target = MatrixFreeTarget(Decoder(decoder, CPU), latent, system, torch.zeros(1, 400))
    monkeypatch.setattr(free_target, "FULL_METRIC", 64)
    monkeypatch.setattr(free_target, "RANK", 32)
    exact = (decoder.weight.T @ decoder.weight / 0.05**2).double() + torch.eye(latent)
    found = target.metric(torch.randn(1, 1, latent))[0, 0] + torch.eye(latent)
    ratios = torch.linalg.eigvals(torch.linalg.solve(found, exact)).real
    assert 0.6 < ratios.min() < ratios.max() < 1.6


@pytest.mark.parametrize("algebra", FORMS)
@pytest.mark.slow
def test_a_trained_prior_stays_close_to_the_dense_form(briefly_trained, phantoms, algebra):
    """With a value range, the local residual is an approximation to the dense one."""
    trained = briefly_trained
    x, noise = phantoms.images("test")[:8], li.GaussianNoise(0.1)
    operator, sampler = li.operators.Tomography(trained.shape, 5), li.samplers.Langevin(chains=16)
    y = li.simulate(x, operator, noise)
    dense, free = (
        li.invert(y, operator, noise, trained, sampler, algebra=a) for a in ("dense", algebra)
    )
    assert free.converged.all()
    assert (free.mean - dense.mean).norm() < 0.5 * dense.std.norm()
    assert float(free.std.norm() / dense.std.norm()) == pytest.approx(1.05, abs=0.15)
    assert li.score(free, x).overall["psnr"] > li.score(dense, x).overall["psnr"] - 1
    gap = (free.log_evidence - dense.log_evidence).abs()
    assert (gap < 1 + 4 * free.log_evidence_error).all()


def test_a_users_decoder_on_large_images_with_a_diagonal_residual():
    shape, pixels = (1, 100, 100), 10_000
    decoder = _linear(shape, 4, scale=0.01).requires_grad_(False)
    prior = li.Prior(decoder, 4, shape, residual=torch.full((pixels,), 0.04))
    operator, noise = li.operators.Identity(shape), li.GaussianNoise(0.2)
    y = (decoder(torch.randn(4)) + 0.08**0.5 * torch.randn(pixels)).view(shape)
    post = li.invert(y, operator, noise, prior)
    weight = decoder.weight
    z = torch.linalg.solve(
        weight.T @ weight + 0.08 * torch.eye(4), weight.T @ (y.flatten() - decoder.bias)
    )
    assert post.converged.all()
    assert not post.misfit.any()
    assert (post.mean.flatten() - (decoder(z) + y.flatten()) / 2).abs().max() < 0.01
    assert float(post.std.mean()) == pytest.approx(0.02**0.5, rel=0.02)
    assert float(post.sample(200).std(1).mean()) == pytest.approx(0.02**0.5, rel=0.03)


def test_a_problem_past_the_memory_is_refused_with_its_size(monkeypatch):
    shape = (1, 256, 256)
    prior = li.Prior(_linear(shape, 2), 2, shape, None)
    monkeypatch.setattr(memory, "capacity", lambda _: 2**31)
    with pytest.raises(li.InputError, match=r"would need about \d\.\d GiB .* there are 2.0 GiB"):
        li.invert(
            torch.zeros(100, *shape), li.operators.Identity(shape), li.GaussianNoise(1), prior
        )


def test_kept_draws_lose_little():
    draws = torch.randn(256, 1, 9, 9).clamp_min(0) * torch.rand(9)
    draws[..., 0, 0] = 3
    back = KeptDraws.packed(draws[None]).unpacked()[0]
    assert ((back - draws).abs() <= 0.025 * draws.std(0)).all()
    assert (back[draws == 0] == 0).all()


def test_a_wide_latent_converges_to_the_closed_form():
    shape, latent = (1, 16, 16), 128
    decoder = _linear(shape, latent).requires_grad_(False)
    decoder.weight *= torch.logspace(0, -2, latent)
    weight, prior = (
        decoder.weight.double(),
        li.Prior(decoder, latent, shape, torch.full((256,), 1e-3)),
    )
    total = weight @ weight.T + 2e-3 * torch.eye(256)
    data = torch.distributions.MultivariateNormal(decoder.bias.double(), total)
    y = data.sample((1,))
    operator, noise = li.operators.Identity(shape), li.GaussianNoise(1e-3**0.5)
    covariance = 1e-3 * torch.eye(256) - 1e-6 * total.inverse()
    mean = y - 1e-3 * torch.linalg.solve(total, y[0] - decoder.bias)
    for algebra in "dense", "factored":
        post = li.invert(y.view(shape), operator, noise, prior, algebra=algebra)
        _check(post, mean.numpy(), covariance.diagonal().sqrt().numpy(), data.log_prob(y))


class _Buffered(li.operators.LinearOperator):
    def __init__(self, shape):
        super().__init__(shape, (9,))
        self.rows = nn.Buffer(torch.randn(9, int(np.prod(shape))))

    def measure(self, x):
        return x.flatten(1) @ self.rows.T


@pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")
@pytest.mark.parametrize("algebra", FORMS)
@pytest.mark.parametrize("kind", ["PCN", "TemperedPCN", "MALA"])
def test_other_samplers_and_a_users_operator(trained, phantoms, algebra, kind):
    x, operator, noise = (
        phantoms.images("test")[:1],
        _Buffered(trained.shape),
        li.GaussianNoise(0.1),
    )
    sampler = getattr(li.samplers, kind)(chains=4, max_draws=4)
    post = li.invert(
        li.simulate(x, operator, noise), operator, noise, trained, sampler, algebra=algebra
    )
    assert (operator(post.mean) - operator(x)).abs().max() < 0.8


@pytest.mark.slow
def test_the_fit_check_without_examples_is_sharp_under_iteration():
    shape, pixels = (1, 64, 64), 2**12
    decoder, variances = _linear(shape, 2, 0.01).requires_grad_(False), 0.1 + torch.rand(pixels)
    # The second misfit is too large by eight standard deviations of its chi-squared statistic.
    misfit = torch.randn(pixels) * torch.tensor([[1], [1.09]])
    y = (decoder.bias + misfit * (variances + 0.01).sqrt()).view(2, *shape)
    operator, prior = li.operators.Identity(shape), li.Prior(decoder, 2, shape, variances)
    sampler = li.samplers.Langevin(chains=4, max_draws=4)
    with pytest.warns(li.TrustWarning):
        post = li.invert(y, operator, li.GaussianNoise(0.1), prior, sampler, algebra="iterative")
    assert post.misfit.tolist() == [False, True]


def test_nearly_singular_noise_keeps_its_volume():
    lag = torch.arange(200.0).double()
    covariance = (-((lag - lag[:, None]) / 6).square()).exp() + 1e-7 * torch.eye(200)
    operator, noise = li.operators.Identity((1, 1, 200)), li.GaussianNoise(covariance=covariance)
    weighted = WeightedOperator(torch.zeros(1, 1, 1, 200), operator, noise, Affine(0, 1), CPU)
    volume, _ = Factored(weighted, None, stream(0)).half_log_det
    assert volume == pytest.approx(float(covariance.logdet()) / 2, abs=0.01)
