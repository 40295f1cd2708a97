"""What the measuring scripts share: the suite's problems, arguments and table rows."""

import argparse
import warnings
from pathlib import Path

import latentinv as li
from latentinv import operators

# Tables count unconverged and misfitting observations themselves.
warnings.simplefilter("ignore", li.TrustWarning)


def suite(shape, noise_factor=1.0):
    """The five problems, as name: (operator, noise)."""
    problems = {
        "denoise": (operators.Identity(shape), 0.1),
        "blur": (operators.Blur(shape, sigma=2.0), 0.025),
        "inpaint": (operators.Subsampling(shape, keep=0.2), 0.025),
        "tomography": (operators.Tomography(shape, angles=6), 0.1),
        "sensing": (operators.Sensing(shape, measurements=100), 0.01),
    }
    return {name: (A, li.GaussianNoise(std * noise_factor)) for name, (A, std) in problems.items()}


def parser(description, count):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("checkpoint", type=Path, help="a prior.ckpt from latentinv-train")
    arguments.add_argument(
        "--dataset", choices=["mnist", "fashion_mnist", "phantoms"], default="mnist"
    )
    arguments.add_argument("--root", type=Path, help="the folder of the idx files")
    arguments.add_argument("--count", type=int, default=count, help="images for each problem")
    return arguments


def images(name, root, split):
    if name == "phantoms":
        return li.data.Phantoms().images(split)
    kind = li.data.MNIST if name == "mnist" else li.data.FashionMNIST
    return kind(root or f"outputs/data/{name}").images(split)


def solve(x, operator, noise, prior, seed=0, **options):
    y = li.simulate(x, operator, noise, seed)
    return li.invert(y, operator, noise, prior, seed=seed, **options)


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    row(*cells)
    row(*["---"] * len(cells))
