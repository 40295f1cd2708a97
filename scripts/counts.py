"""Photon counts at a large size, beside the Gaussian problem with as much noise on average.

The images are test phantoms of the prior's size or, under a denoising prior, a picture's.
"""

import argparse
import math
import time

import numpy as np
import torch
from PIL import Image
from problems import header, row, solve

import latentinv as li
from latentinv import operators

# The counts of a pixel at the top of the value range, and of a ray through air.
BLUR_PHOTONS, RAY_PHOTONS = 200, 10_000
# The attenuation along a whole side of the image, at the top of the value range.
DEPTH = 5.0


def problems(x, top):
    """For each name, the Gaussian problem and the one with counts."""
    shape, length = x.shape[1:], DEPTH / top / x.shape[-1]
    blur, lines = operators.Blur(shape, sigma=2.0), operators.Tomography(shape, 30)
    rays = operators.Transmission(shape, 30, pixel_size=length)
    counts = li.PoissonNoise(BLUR_PHOTONS / top)
    blur_std = math.sqrt(counts.rate(blur(x)).mean()) / counts.peak
    ray_std = 1 / (length * math.sqrt(RAY_PHOTONS * rays(x).mean()))
    return {
        "blur": ((blur, li.GaussianNoise(blur_std)), (blur, counts)),
        "tomography": ((lines, li.GaussianNoise(ray_std)), (rays, li.PoissonNoise(RAY_PHOTONS))),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("pictures", nargs="*", help="grey pictures of one size")
    parser.add_argument("--count", type=int, default=1, help="of phantoms")
    parser.add_argument("--problems", nargs="+", default=["blur", "tomography"])
    args = parser.parse_args()
    prior = li.load_prior(args.checkpoint)
    if args.pictures:
        x = torch.tensor(np.stack([Image.open(own) for own in args.pictures]))[:, None].float()
    else:
        x = li.data.Phantoms(size=prior.shape[1]).images("test")[: args.count]
    header("problem", "noise", "PSNR", "coverage", "converged", "misfits", "CPU s an image")
    for name in args.problems:
        pair = problems(x, prior.value_range[1])[name]
        for kind, problem in zip(("Gaussian", "counts"), pair, strict=True):
            start = time.process_time()
            post = solve(x, *problem, prior)
            seconds, found = time.process_time() - start, li.score(post, x).overall
            scores = f"{found['psnr']:.2f}", f"{found['coverage']:.3f}"
            verdicts = f"{int(post.converged.sum())}/{len(x)}", int(post.misfit.sum())
            row(name, kind, *scores, *verdicts, f"{seconds / len(x):.0f}")


if __name__ == "__main__":
    main()
