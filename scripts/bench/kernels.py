"""Gradients, training and projectors, each beside its bare or usual counterpart."""

import time
from functools import partial

import astra
import numpy as np
import torch
from bench.posteriors import CPU, dense_group
from problems import header, row, suite
from skimage.transform import radon

import latentinv as li
from latentinv.linalg.products import Constant
from latentinv.priors.pyramid import Pyramid
from latentinv.priors.vae import VAE
from latentinv.system.devices import fast_bfloat16
from latentinv.training.networks import Recipe
from latentinv.training.settings import SPATIAL, Means, Settings


def in_turn(works, rounds):
    """The median seconds of each. Taking turns cancels drifts in the machine's speed."""
    times = np.empty((rounds, len(works)))
    for number, which in np.ndindex(times.shape):
        start = time.perf_counter()
        works[which]()
        times[number, which] = time.perf_counter() - start
    return np.median(times, 0)


def _gradient_seconds(prior, y, problem):
    group = dense_group(prior, y, problem)
    target, z = group.target(group.data), torch.randn(len(y), 32, prior.latent_dim)
    shapes = [part.shape for part in prior.decoder.parameters() if part.ndim == 2]
    weights = [torch.randn(shape) for shape in [*shapes, group.rows.weights.shape]]
    weights += [weight.T.contiguous() for weight in weights]
    pairs = [(torch.randn(32 * len(y), weight.shape[1]), weight) for weight in weights]
    packed = [(x, Constant(weight, torch.float32)) for x, weight in pairs]
    works = (
        lambda: [x @ weight.T for x, weight in pairs],
        lambda: [product(x) for x, product in packed],
        lambda: target.value_and_gradient(z),
        lambda: target.approximate_gradient(z),
    )
    return in_turn(works, 40) / len(y) / 32


def gradients(inputs):
    print("\n### Microseconds for a gradient\n")
    header("Deblurring", "Observations", "`torch.mm`", "oneDNN", "Ours, float32", "Ours, bfloat16")
    problem, shares = suite(inputs.prior.shape)["blur"], []
    for name, prior in ("ours", inputs.prior.with_covariance("global")), ("own", inputs.own):
        for count in 1, 16:
            found = _gradient_seconds(prior, li.simulate(inputs.digits[:count], *problem), problem)
            row(name, count, *(f"{1e6 * own:.1f}" for own in found))
            shares.append([found[0] / found[2], found[1] / found[2], min(found[:2]) / found[3]])
    low, high = np.min(shares, 0), np.max(shares, 0)
    spans = [f"{a:.0%} to {b:.0%}" for a, b in zip(low, high, strict=True)]
    measured = "Float32: {} of `torch.mm`, {} of oneDNN. Bfloat16: {} of the faster".format(*spans)
    return [("Gradient rate", "Bare float32 products", "70%", measured)]


@torch.enable_grad()
def _plain_loop(recipe, images, steps, mixed):
    vae, settings = recipe.untrained(VAE), recipe.settings
    optimiser = torch.optim.AdamW(vae.parameters(), settings.learning_rate / 10, fused=True)
    for _ in range(steps):
        x = images[torch.randint(len(images), (settings.batch_size,))]
        with torch.autocast("cpu", torch.bfloat16, mixed and fast_bfloat16(CPU)):
            loss = -vae.elbo(vae.terms(x, torch.randn(len(x), vae.latent_dim)))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()


def _training_seconds(images, settings):
    recipe = Recipe(images, settings, Means("cpu", progress=False))
    steps = settings.steps(len(recipe.data.training), recipe.shape)
    with torch.enable_grad():
        works = [partial(_plain_loop, recipe, images, steps, mixed) for mixed in (False, True)]
        return in_turn([*works, lambda: recipe.trained(VAE)], 3) / steps


def training(inputs):
    print("\n### Milliseconds for a training step\n")
    header("Networks", "Plain loop, float32", "Plain loop, our precision", "Ours")
    large = li.data.Phantoms(size=64, count=8000).images("train")[:]
    cases = {
        "MLP, 28 × 28": (inputs.training_digits(), Settings(max_epochs=3)),
        "Pyramid, 64 × 64": (large, Settings(Pyramid, max_epochs=1, **SPATIAL)),
    }
    ratios = []
    for name, case in cases.items():
        found = _training_seconds(*case)
        ratios.append(found[:2] / found[2])
        row(name, *(f"{1000 * own:.1f}" for own in found))
    measured = "At least {:.2f}x in float32, {:.2f}x in our precision".format(*np.min(ratios, 0))
    return [("Training", "A plain loop", "0.9x", measured)]


def tomography(inputs, side=256, angles=180, batch=8):
    x, operator = torch.rand(batch, 1, side, side), li.operators.Tomography((1, side, side), angles)
    y, degrees = operator(x), operator.angles.numpy()
    geometry = astra.create_proj_geom("parallel", 1, y.shape[-1], np.deg2rad(degrees))
    volume, image, sinogram = astra.create_vol_geom(side, side), x[0, 0].numpy(), y[0, 0].numpy()
    peers = [astra.OpTomo(astra.create_projector(k, geometry, volume)) for k in ("linear", "strip")]
    works = [lambda: operator(x), lambda: operator.adjoint(y), lambda: radon(image, degrees, False)]
    works += [lambda p=p: p.FP(image) for p in peers] + [lambda p=p: p.BP(sinogram) for p in peers]
    found = in_turn(works, 5) * 1000
    ours, theirs = found[:2] / batch, np.array([min(found[3:5]), min(found[5:])])
    print(f"\n### Milliseconds an image for {angles} projections of {side} × {side}\n")
    header("", f"Ours, {batch} at once", "scikit-image", "ASTRA, the faster of linear and strip")
    row("Forward", f"{ours[0]:.1f}", f"{found[2]:.0f}", f"{theirs[0]:.0f}")
    row("Adjoint", f"{ours[1]:.1f}", "", f"{theirs[1]:.0f}")
    measured = f"{found[2] / ours.max():.0f}x; {min(theirs / ours):.0f}x"
    return [("Tomography", "scikit-image; ASTRA", "10x; 2x", measured)]
