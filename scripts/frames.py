"""Time and peak memory of one inversion under a denoising prior, for frames of growing size.

A frame is a mosaic of one picture. Sizes must rise, since the peak is that of the whole process.
"""

import argparse
import resource
import sys
import time
from pathlib import Path

import numpy as np
import torch
from any_size import problems
from problems import header, row

import latentinv as li
from latentinv.data.examples import source


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("checkpoint", type=Path, help="a denoising prior")
    arguments.add_argument("picture", type=Path, help="of 8 bits")
    arguments.add_argument("problem", help="a name that any_size.py knows")
    arguments.add_argument("--kernels", type=Path, help="an .npz file of blur kernels")
    arguments.add_argument("--sizes", nargs="+", type=int, default=[256, 512, 1024, 2048])
    arguments.add_argument("--max-draws", type=int, default=li.samplers.Langevin().max_draws)
    args = arguments.parse_args()
    prior = li.load_prior(args.checkpoint).in_range(0, 255)
    picture = source(args.picture, None, "none")(torch.tensor([0]))
    make, std = problems(np.load(args.kernels) if args.kernels else {})[args.problem]
    noise, sampler = li.GaussianNoise(std), li.samplers.Langevin(max_draws=args.max_draws)

    header("size", "seconds", "GiB", "draws a chain", "converged")
    for size in args.sizes:
        x = picture.tile(1 + size // min(picture.shape[2:]), 1 + size // min(picture.shape[2:]))
        operator = make((x.shape[1], size, size))
        y, start = li.simulate(x[..., :size, :size], operator, noise), time.perf_counter()
        post = li.invert(y, operator, noise, prior, sampler)
        seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF)
        gib = peak.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
        row(size, f"{seconds:.1f}", f"{gib:.1f}", int(post.made), bool(post.converged))


if __name__ == "__main__":
    main()
