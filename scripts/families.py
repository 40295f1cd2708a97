"""Both families of prior on the same images, beside the one that `model=auto` picks for them.

The problem is a Gaussian blur of σ = 2, with noise at 2.5% of the range. Larger images are cut to
their central 64 x 64 pixels, and training is brief, so that a set takes minutes.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from problems import header, row

import latentinv as li
from latentinv.data.mixed import central_crops
from latentinv.training.family import family_for

SIDE, TESTED = 64, 3
FIXED_SIZE = {"max_steps": 2500, "residual_steps": 300, "latent_dim": 256}
DENOISING = {"max_steps": 1500, "options": {"widths": [32, 48, 64], "blocks": 1}}


def examples(name):
    if name == "phantoms":
        return li.data.Phantoms(count=10_000).images("train")[:]
    images = torch.from_numpy(np.load(name)["images"].astype("float32"))[:, None]
    return images / images.max()


def psnr(prior, x):
    operator, noise = li.operators.Blur(x.shape[1:], 2.0), li.GaussianNoise(0.025)
    sampler = li.samplers.Langevin(max_draws=32)
    post = li.invert(li.simulate(x, operator, noise), operator, noise, prior, sampler)
    return f"{li.score(post, x).overall['psnr']:.2f}"


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("sets", nargs="+", help="`phantoms`, or .npz files with `images`")
    header("images", "auto picks", "fixed-size (dB)", "denoising (dB)")
    for name in arguments.parse_args().sets:
        images = examples(name)
        picked = "denoising" if family_for(images).denoising else "fixed-size"
        x, training = central_crops(list(images[-TESTED:]), SIDE), images[: -4 * TESTED]
        common = {"value_range": (0, 1), "progress": False}
        # Each image gives the fixed-size VAE as many crops as fit into it.
        side = x.shape[-1]
        crops = training.unfold(2, side, side).unfold(3, side, side).reshape(-1, 1, side, side)
        small = {"latent_dim": 24} if side < SIDE else {"flips": True, "rotations": True}
        priors = (
            li.train(crops, **common, **FIXED_SIZE | small),
            li.train(training, model="denoising", **common, **DENOISING),
        )
        row(Path(name).stem, picked, *(psnr(prior, x) for prior in priors))


if __name__ == "__main__":
    main()
