"""The data-consistency step, and the baselines that are built on it."""

import math

import numpy as np
import pytest
import torch
from pretend_cuda import CUDA, pretend_cuda

import latentinv as li
from latentinv import baselines, operators
from latentinv.baselines.choice import search
from latentinv.baselines.simulation import Simulation
from latentinv.baselines.unrolled import Consistency, Unrolled
from latentinv.priors.vae import Affine
from latentinv.training.settings import Settings
from latentinv.training.unet.module import UNetModule

SHAPE, CPU = (1, 6, 8), torch.device("cpu")
NOISE = li.GaussianNoise(0.05)


def system_of(operator, matrix_free):
    y = li.simulate(torch.rand(2, *SHAPE, dtype=torch.float64), operator, NOISE)
    problem = baselines.Problem(y, operator, NOISE, matrix_free=matrix_free)
    return y, problem.system(problem.groups[0], CPU)


@pytest.mark.parametrize(
    ("operator", "matrix_free", "tolerance"),
    [
        (operators.Tomography(SHAPE, 3), False, 1e-9),
        (operators.Subsampling(SHAPE, 0.4), True, 1e-9),
        (operators.Blur(SHAPE, 1.0, boundary="periodic"), True, 1e-9),
        (operators.Downsampling(SHAPE, 2), True, 1e-6),
        # Conjugate gradients stop at an error of about 3%.
        (operators.Blur(SHAPE, 1.0), True, 0.06),
    ],
)
def test_the_consistency_step_solves_its_normal_equations(operator, matrix_free, tolerance):
    (y, system), x = system_of(operator, matrix_free), torch.rand(2, 48, dtype=torch.float64)
    matrix, data = operator.dense().numpy() / 0.05, y.flatten(1).numpy() / 0.05
    expected = np.linalg.solve(
        matrix.T @ matrix + 30 * np.eye(48), (data @ matrix + 30 * x.numpy()).T
    )
    error = system.nearest(x, system.data, 30.0).numpy() - expected.T
    assert np.linalg.norm(error) < tolerance * np.linalg.norm(expected.T - x.numpy())


def test_the_consistency_steps_gradient():
    _, system = system_of(operators.Tomography(SHAPE, 3), False)
    given = torch.rand(2, 48, dtype=torch.float64), torch.tensor(30.0, dtype=torch.float64)
    assert torch.autograd.gradcheck(
        lambda x, weight: Consistency.apply(x, weight, system, system.data),
        [own.requires_grad_() for own in given],
        fast_mode=True,
    )


@pytest.mark.parametrize("top", [0.003, 1.3, 700])
def test_the_search_finds_the_top_and_keeps_to_its_trials(top):
    tried = []

    def score(value):
        tried.append(value)
        return 30 - math.log(value / top) ** 2

    assert search(score, 1.0)[1] == pytest.approx(top)
    tried.clear()
    search(score, 1.0, most=3)
    assert len(tried) == 3


def test_a_cameras_pairs_have_its_own_noise():
    camera, x = li.CameraNoise(2.0, 100.0, 3.0), torch.full((2, 1, 50, 50), 10.0)
    x[1] = 400
    operator = operators.Identity((1, 50, 50))
    simulation = Simulation(
        baselines.Problem(li.simulate(x, operator, camera), operator, camera), CPU
    )
    (system,) = simulation.systems
    y = simulation.measured(x, system, torch.Generator().manual_seed(0)) / system.precision**0.5
    # The variance of 2,500 values has an error of 3%.
    torch.testing.assert_close(y.var(1), torch.tensor([29.0, 809]).double(), rtol=0.12, atol=0)
    torch.testing.assert_close(y.mean(1), torch.tensor([10.0, 400]).double(), rtol=0.05, atol=0)


def test_unet_is_sharper_than_tikhonov_and_calibrated(phantoms, tmp_path):
    """The images are in a unit of their own, and each has its own mask."""
    examples, x = (1000 + 50 * phantoms.images(split)[:] for split in ("train", "test"))
    x, ends, noise = x[:60], (1000, 1050), li.GaussianNoise(2.0)
    masks = (torch.rand(3, 12, 12) < 0.5).repeat(20, 1, 1)
    operator = operators.Subsampling((1, 12, 12), mask=masks)
    y = li.simulate(x, operator, noise)
    problem = baselines.Problem(y, operator, noise, examples[:20], ends)
    trained = li.train_unet(examples[:1500], problem, max_steps=60, stages=2, progress=False)
    trained.save(tmp_path / "unet.pt")
    found = baselines.unet(problem, baselines.UNet.load(tmp_path / "unet.pt"))
    scores, plain = (own.score(x, ends).overall for own in (found, baselines.tikhonov(problem)))
    assert scores["psnr"] > plain["psnr"] + 0.5
    # Between sets of 60 images, coverage varies by about 0.01.
    assert scores["coverage"] == pytest.approx(0.9, abs=0.035)
    with pytest.raises(li.InputError, match="another operator, noise"):
        baselines.unet(baselines.Problem(y, operator, noise.scaled(2), None, ends), trained)
    (tmp_path / "notes.pt").write_text("mine")
    with pytest.raises(li.InputError, match="did not write it"):
        trained.save(tmp_path / "notes.pt")


def test_one_unet_serves_a_blur_at_every_size():
    examples = [torch.rand(1, 30, 30 + number) for number in range(30)]

    def problem(*sides):
        operator = operators.Blur((1, *sides), 1.0)
        return baselines.Problem(
            li.simulate(torch.rand(1, *sides), operator, NOISE), operator, NOISE
        )

    trained = li.train_unet(examples, problem(70, 81), max_steps=1, stages=2, progress=False)
    found = baselines.unet(problem(97, 65), trained)
    assert found.mean.shape == (1, 1, 97, 65)
    assert (found.lower < found.mean).all()


def test_external_intervals_come_from_a_standard_deviation():
    x = torch.randn(4, 1, 50, 50)
    found = baselines.external(torch.zeros_like(x), std=torch.ones_like(x))
    assert found.score(x).overall["coverage"] == pytest.approx(0.9, abs=0.012)
    with pytest.raises(li.InputError, match="both"):
        baselines.external(x, lower=x)


@pytest.mark.parametrize("matrix_free", [False, True])
@pytest.mark.parametrize("operator", [operators.Blur(SHAPE, 1.0), operators.Subsampling(SHAPE)])
def test_a_training_step_keeps_to_a_gpu(operator, matrix_free):
    x, network = torch.rand(2, *SHAPE), Unrolled(SHAPE, False, 2, [4], 1)
    problem = baselines.Problem(operator(x), operator, NOISE, matrix_free=matrix_free)
    with pretend_cuda() as faults:
        simulation = Simulation(problem, CUDA)
        module = UNetModule(network, simulation, Affine(0.0, 1.0), Settings(), 1).to(CUDA)
        module.training_step(x.to(CUDA))
    assert not faults
