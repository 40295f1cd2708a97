"""Where tensors lie, tested without a GPU."""

from types import SimpleNamespace

import pytest
import torch
from pretend_cuda import pretend_cuda

import latentinv as li
from latentinv.decoding import Decoder
from latentinv.inference.fixed_size.dense.target import QuadraticTarget
from latentinv.inference.fixed_size.matrix_free.target import MatrixFreeTarget
from latentinv.priors.pyramid import Pyramid
from latentinv.samplers.cooling import MovingChains, baoab
from latentinv.samplers.kinetic import trajectory
from latentinv.samplers.mixture import Mixture
from latentinv.samplers.target import Position
from latentinv.system.devices import inference_device

META, SHAPE, LATENT = torch.device("meta"), (1, 16, 16), 8
SHORTEST = {"chains": 4, "max_draws": 4, "anneal": False}


def _target(form):
    decode = Decoder(Pyramid(SHAPE, LATENT).decoder, META)
    if form == "dense":
        rows, data = torch.empty(2, 9, 256, device=META), torch.empty(2, 9, device=META)
        return QuadraticTarget(decode, LATENT, rows, data, rows[:, :1], rows[:, :1])
    operator = form.to(META)
    weighted = SimpleNamespace(
        forward=lambda x: operator(x.view(-1, *SHAPE)).flatten(1),
        adjoint=lambda y: operator.adjoint(y.view(-1, *operator.output_shape)).flatten(1),
        pixels=256,
    )
    data = torch.empty(2, torch.Size(operator.output_shape).numel(), device=META)
    system = SimpleNamespace(operator=weighted, like=data, precision=lambda e: e)
    return MatrixFreeTarget(decode, LATENT, system, data)


@pytest.mark.parametrize(
    "form",
    [
        "dense",
        li.operators.Tomography(SHAPE, 5),
        li.operators.Blur(SHAPE, 1.0),
        li.operators.Subsampling(SHAPE),
    ],
    ids=lambda form: type(form).__name__,
)
@torch.no_grad()
def test_a_trajectory_never_leaves_its_device(form):
    """Meta tensors have no values, so reading one back fails."""
    target, generator = _target(form), torch.Generator()
    z, scale = torch.empty(2, 4, LATENT, device=META), torch.empty(2, LATENT, LATENT, device=META)
    start, modes = (
        Position.at(target, z),
        Mixture(z[:, :2, 0], z[:, :2], torch.stack([scale] * 2, 1)),
    )
    point, chance = trajectory(
        target, start, modes, z[..., 0], [2, 3], 0.3, generator, approximate=True
    )
    chains = baoab(
        target, MovingChains.at(target, z, True, generator), scale, z[:, :1, 0], 2, generator
    )
    assert point.z.device == chance.device == chains.z.device == META


def test_the_pretended_gpu_notices_a_tensor_left_behind():
    with pretend_cuda() as faults:
        there = torch.ones(3, device=inference_device("auto"))
        there.cpu() + torch.ones(3)
        assert not faults
        there + torch.ones(3)
        with pytest.raises(TypeError):
            there.numpy()
    assert len(faults) == 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="the real one is tested")
@pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")
@pytest.mark.parametrize(
    ("noise", "algebra"),
    [
        (li.GaussianNoise(0.1), "dense"),
        (li.GaussianNoise(0.1), "iterative"),
        (li.PoissonNoise(30), "dense"),
        (li.PoissonNoise(30), "iterative"),
    ],
)
def test_an_inversion_mixes_no_devices(trained, phantoms, noise, algebra):
    operator, sampler = li.operators.Identity(trained.shape), li.samplers.Langevin(**SHORTEST)
    y = li.simulate(phantoms.images("test")[:1], operator, noise)
    with pretend_cuda() as faults:
        post = li.invert(y, operator, noise, trained, sampler, accelerator="gpu", algebra=algebra)
        assert all(part.is_cpu for part in (*post.results.tensors().values(), post.sample(2)))
    assert not faults


@pytest.mark.skipif(torch.cuda.is_available(), reason="the real one is tested")
@pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")
@pytest.mark.filterwarnings("ignore:The decoder cannot run on the GPU")
def test_a_decoder_in_numpy_works_beside_a_gpu():
    class InNumpy(torch.nn.Module):
        def forward(self, z):
            return torch.from_numpy(2 * z.detach().numpy())

    prior, noise = li.Prior(InNumpy(), 2, (1, 1, 2), residual=None), li.GaussianNoise(1.0)
    operator, sampler = li.operators.Identity(prior.shape), li.samplers.PCN(max_draws=64)
    with pretend_cuda() as faults:
        post = li.invert([[[1.0, -2.0]]], operator, noise, prior, sampler)
    assert not faults
    assert post.mean.flatten().tolist() == pytest.approx([0.8, -1.6], abs=0.2)
