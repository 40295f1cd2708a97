"""A prior from `fit_prior`: its checkpoint, and large images."""

import argparse
import importlib
import sys
import warnings

import numpy as np
import pytest
import torch
from commands import QUICK, metrics
from jobs import run_job
from torch import nn

import latentinv as li
from latentinv.arrays.tensors import stream
from latentinv.decoding import Decoder
from latentinv.priors.covariance import JITTER
from latentinv.priors.pyramid import Pyramid
from latentinv.priors.stored_module import restored_module, stored_bytes, stored_module
from latentinv.training import decoder as fitting
from latentinv.training import projection

SHAPE, LATENT = (1, 8, 8), 3
SHORT = li.samplers.Langevin(chains=4, max_draws=8)
THEIR_CODE = """
from pathlib import Path
import torch

Path("imported").touch()

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.activation = torch.nn.Linear(3, 64), torch.sigmoid
        self.type = "the name of a method"

    def forward(self, z):
        return self.activation(self.layer(z))
"""

pytestmark = pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")


def layers():
    return nn.Sequential(nn.Linear(LATENT, 16), nn.SiLU(), nn.Linear(16, 64), nn.Sigmoid())


@torch.no_grad()
def fitted(decoder, latent_std=1.0, **options):
    clean = decoder(latent_std * torch.randn(40, LATENT)).view(-1, *SHAPE)
    images = (clean + 0.02 * torch.randn_like(clean)).clamp(0, 1)
    options = {"residual_steps": 1, "progress": False} | options
    with torch.enable_grad():
        return li.fit_prior(decoder, LATENT, images, latent_std, (0, 1), **options)


def posterior(prior, x):
    operator, noise = li.operators.Blur(prior.shape, 1.0), li.GaussianNoise(0.05)
    return li.invert(li.simulate(x, operator, noise), operator, noise, prior, SHORT)


@pytest.fixture(scope="module")
def prior():
    torch.manual_seed(0)
    return fitted(layers(), latent_std=2.0, residual_steps=64)


@pytest.fixture
def theirs(tmp_path, monkeypatch):
    """A working folder with `prior.ckpt`, whose class is in a module that is not imported."""
    (tmp_path / "their_decoder.py").write_text(THEIR_CODE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    own = fitted(importlib.import_module("their_decoder").Net())
    li.save_posterior(posterior(own, own.examples[:1]), tmp_path)
    del sys.modules["their_decoder"]
    (tmp_path / "imported").unlink()
    yield own
    sys.modules.pop("their_decoder", None)


def test_the_prior_decodes_as_the_decoder_did_when_it_was_fitted():
    decoder, z = layers(), torch.randn(5, LATENT)
    own, expected = fitted(decoder, latent_std=2.0), decoder(z).detach().view(-1, *SHAPE)
    assert decoder.training and decoder[0].weight.requires_grad
    nn.init.zeros_(decoder[0].weight)
    torch.testing.assert_close(own.decode(z), expected)


@pytest.mark.parametrize("covariance", ["local", "global", None])
def test_a_loaded_prior_gives_the_same_posterior(prior, covariance, tmp_path):
    own = prior.with_covariance(covariance)
    own.save(tmp_path / "prior.ckpt", examples=True)
    loaded = li.load_prior(tmp_path / "prior.ckpt")
    assert (loaded.digest, loaded.covariance) == (prior.digest, covariance)
    assert loaded.widening_examples == prior.widening_examples == 5
    here, there = (posterior(each, prior.examples[:1]) for each in (own, loaded))
    assert torch.equal(here.mean, there.mean) and torch.equal(here.std, there.std)


def test_a_saved_posterior_draws_the_same_images(prior, tmp_path):
    post = posterior(prior, prior.examples[:1])
    li.save_posterior(post, tmp_path)
    torch.testing.assert_close(li.load_posterior(tmp_path).sample(4), post.sample(4))


def test_examples_are_saved_only_if_asked_and_only_the_reserved_ones(prior, tmp_path):
    prior.save(tmp_path / "prior.ckpt")
    assert [path.name for path in tmp_path.iterdir()] == ["prior.ckpt"]
    image = prior.unit_examples()[0][0].numpy().tobytes()
    assert image not in (tmp_path / "prior.ckpt").read_bytes()
    for bare in li.load_prior(tmp_path / "prior.ckpt"), prior.without_examples():
        assert (len(bare.examples), bare.digest) == (0, prior.digest)
    prior.save(tmp_path / "prior.ckpt", examples=True)
    stored = torch.load(tmp_path / "prior.examples.pt")["examples"]
    assert stored.untyped_storage().nbytes() == prior.examples.nbytes


def test_the_command_takes_the_checkpoint(prior, tmp_path):
    prior.save(tmp_path / "own.ckpt", examples=True)
    operator, noise = li.operators.Identity(SHAPE), li.GaussianNoise(0.05)
    y = li.simulate(prior.examples[:2], operator, noise)
    np.save(tmp_path / "y.npy", y.numpy())
    folder = run_job(
        tmp_path / "run",
        *(*QUICK, f"checkpoint={tmp_path}/own.ckpt", f"cache={tmp_path}/cache"),
        *("operator=identity", "noise.std=0.05", "baselines=[gaussian,autoencoder]"),
        *("observations=file", f"observations.path={tmp_path}/y.npy"),
    )
    assert metrics(folder)["prior"]["weights"] == prior.digest
    assert "no encoder" in metrics(folder)["baselines_skipped"]["autoencoder"]
    expected = li.invert(y, operator, noise, prior, li.samplers.Langevin(chains=8, max_draws=8))
    torch.testing.assert_close(li.load_posterior(folder).mean, expected.mean)


def test_a_class_is_imported_only_if_it_is_trusted(theirs, tmp_path):
    job = [*QUICK, "checkpoint=prior.ckpt", "cache=cache", "dataset.size=8", "dataset.count=100"]
    for load in (
        lambda: li.load_prior("prior.ckpt"),
        lambda: li.load_prior("prior.ckpt", trust=["their", "their_decoder.Other", "torch"]),
        lambda: li.load_posterior("."),
        lambda: run_job("refused", *job, train_only=True),
    ):
        with pytest.raises(li.InputError, match=r"trust=\['their_decoder\.Net'\]"):
            load()
    assert not (tmp_path / "imported").exists()
    assert torch.equal(li.load_prior("prior.ckpt", ["their_decoder"]).sample(3), theirs.sample(3))
    assert li.load_posterior(".", [sys.modules["their_decoder"].Net]).prior.digest == theirs.digest
    run_job("trusted", *job, "trust=[their_decoder]", train_only=True)


@pytest.mark.parametrize(
    "name",
    [
        "builtins.print",
        "torch.load",
        "torch.nn.modules.module.register_module_forward_hook",
        "torch.nn.modules.container.OrderedDict",
        "torch.nn.modules.container.ParameterDict",
        "latentinv.priors.checkpoint.save_private_part",
    ],
)
def test_only_layers_and_activations_need_no_trust(name):
    with pytest.raises(li.InputError, match="if you trust it"):
        restored_module(("name", name), (), "file")


@pytest.mark.parametrize(
    "stored",
    [
        3,
        ("unknown", 1),
        ("object", "torch.relu", ("dict",)),
        ("object", "torch.nn.modules.linear.Identity", ("dict", ("forward", 1))),
    ],
)
def test_a_damaged_decoder_is_refused(stored):
    with pytest.raises(li.InputError, match="the decoder in file"):
        restored_module(stored, (), "file")


def local_class():
    class Local(nn.Identity):
        pass

    return Local()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lambda x: x, r"0\.extra needs .*<lambda>"),
        (local_class, "needs local_class.<locals>.Local"),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)), "refuses to be copied"),
        (lambda: torch.jit.trace(nn.Linear(2, 2), torch.ones(2)), "refuses to be copied"),
        (lambda: range(3), "is of the type range"),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_decoder_that_cannot_be_stored_is_fitted_but_not_saved(make, message, tmp_path):
    decoder = layers()
    decoder[0].extra = make()
    own = fitted(decoder)
    with pytest.raises(li.InputError, match=f"cannot be saved.*{message}"):
        own.save(tmp_path / "prior.ckpt", examples=True)
    assert not list(tmp_path.iterdir())


def weight_normalised():
    with warnings.catch_warnings(action="ignore"):
        return nn.utils.weight_norm(nn.Linear(LATENT, 4))


@pytest.mark.parametrize(
    ("make", "trust"),
    [
        (lambda: Pyramid((1, 16, 16), LATENT).decoder, ()),
        (lambda: nn.TransformerEncoderLayer(LATENT, 1, 8, activation="gelu"), ()),
        (
            lambda: nn.Sequential(
                *(nn.Unflatten(1, (LATENT, 1, 1)), nn.ConvTranspose2d(LATENT, 2, 4)),
                *(nn.BatchNorm2d(2), nn.LeakyReLU(0.2), nn.Upsample(scale_factor=2)),
            ),
            (),
        ),
        (weight_normalised, ["torch.nn.utils"]),
    ],
)
def test_a_module_comes_back_from_a_file_as_it_was(make, trust, tmp_path):
    module, z = make().eval().requires_grad_(False), torch.randn(4, LATENT)
    torch.save(stored_module(module), tmp_path / "file")
    restored = restored_module(torch.load(tmp_path / "file", weights_only=True), trust, "file")
    assert torch.equal(restored(z), module(z))


def test_attributes_keep_their_types():
    module = nn.Identity()
    values = {"width": np.prod([2, 3]), "grid": np.eye(2), "sizes": [torch.Size([2]), {1}, None]}
    values |= {"options": argparse.Namespace(depth=2), "norm": nn.LayerNorm, "kind": torch.int8}
    vars(module).update(values)
    restored = restored_module(stored_module(module), ["argparse.Namespace"], "file")
    assert repr([getattr(restored, name) for name in values]) == repr(list(values.values()))


def test_the_digest_sees_more_than_the_weights():
    slopes = 0.1, 0.1, 0.2
    one, same, other = (b"".join(stored_bytes(stored_module(nn.LeakyReLU(s)))) for s in slopes)
    assert one == same != other


class Detached(nn.Linear):
    def forward(self, z):
        return super().forward(z).detach()


@pytest.mark.parametrize(
    ("decoder", "message"),
    [(nn.Linear(LATENT, 60), "gives images of shape"), (Detached(LATENT, 64), "autograd")],
)
def test_an_unsuitable_decoder_is_refused(decoder, message):
    with pytest.raises(li.InputError, match=message):
        li.fit_prior(decoder, LATENT, torch.rand(20, *SHAPE))


@pytest.mark.parametrize("chunk", [2, 1000])
@torch.no_grad()
def test_a_linear_decoder_has_the_latents_of_the_closed_form(chunk, monkeypatch):
    monkeypatch.setattr(projection, "chunk_size", lambda values, device: chunk)
    layer = nn.Linear(LATENT, 200)
    images = layer(torch.randn(7, LATENT)) + 0.1 * torch.randn(7, 200)
    decode = Decoder(layer, images.device)
    modes, roots = projection.laplace_latents(decode, LATENT, images, stream(0), False)
    variance = (layer(modes) - images).square().mean()
    covariance = (layer.weight.T @ layer.weight / variance + torch.eye(LATENT)).inverse()
    expected = (images - layer.bias) @ layer.weight @ covariance / variance
    # A twentieth of a posterior standard deviation, and a hundredth of a variance.
    assert (modes - expected).abs().max() < 0.05 * covariance.diagonal().min().sqrt()
    assert (roots @ roots.mT - covariance).abs().max() < 0.01 * covariance.diagonal().min()


def test_large_images_get_their_residual_from_fewer_examples(tmp_path, monkeypatch):
    shape, std, count = (1, 96, 96), 0.05, fitting.ENOUGH_LARGE_EXAMPLES
    monkeypatch.setattr(fitting, "MOST_LARGE_VALUES", 1)
    decoder = nn.Linear(LATENT, 96**2).requires_grad_(False)
    images = decoder(torch.randn(100, LATENT)).view(-1, *shape) + std * torch.randn(100, *shape)
    own = li.fit_prior(decoder, LATENT, images, residual_steps=20, progress=False)
    assert len(own.examples) == count // 5
    # The model adds ten images' worth to each pixel's variance, and a jitter to both of its
    # components. The fit and these draws each have a Monte Carlo error of 0.2%.
    expected = std**2 * (1 + 10 / (count - count // 5)) + 2 * JITTER * own.units.scale**2
    variance = own.residual.sample(64, stream(0)).square().mean()
    assert float(variance) == pytest.approx(expected, rel=0.012)
    own.save(tmp_path / "prior.ckpt", examples=True)
    loaded = li.load_prior(tmp_path / "prior.ckpt")
    here, there = (posterior(each.with_covariance("global"), images[:1]) for each in (own, loaded))
    assert torch.equal(here.mean, there.mean)
