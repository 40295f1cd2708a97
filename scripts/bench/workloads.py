"""Whole calls of the public API, timed. Any version of latentinv since 0.4.1 can run this file."""

import json
import sys
import time
import warnings
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).parents[1]))

from problems import suite

import latentinv as li

SINGLES = 2


def _timed(x, operator, noise, prior, *sampler):
    y = li.simulate(x, operator, noise)
    start = time.perf_counter()
    post = li.invert(y, operator, noise, prior, *sampler)
    seconds, scores = time.perf_counter() - start, li.score(post, x).overall
    found = {name: float(scores[name]) for name in ("psnr", "coverage")}
    return found | {"seconds": seconds, "converged": int(post.converged.sum())}


def _one_by_one(x, *problem):
    each = [_timed(own, *problem) for own in x.split(1)]
    totals = {name: sum(own[name] for own in each) for name in each[0]}
    return {name: value / (1 if name == "converged" else len(x)) for name, value in totals.items()}


def _shared_and_own(x, prior):
    """The suite's inpainting with a mask for each digit, and its denoising with a level each."""
    generator, (_, noise) = torch.Generator().manual_seed(0), suite(prior.shape)["inpaint"]
    masks = torch.rand(len(x), *prior.shape[1:], generator=generator) < 0.2
    levels = li.GaussianNoise(torch.linspace(0.08, 0.12, len(x)).view(-1, 1, 1, 1))
    return {
        "inpaint": _timed(x, li.operators.Subsampling(prior.shape, mask=masks), noise, prior),
        "denoise": _timed(x, li.operators.Identity(prior.shape), levels, prior),
    }


def main(folder, own_settings):
    """Read the priors and the images in `folder`, and print the figures as JSON."""
    warnings.simplefilter("ignore")
    images, prior = torch.load(folder / "images.pt"), li.load_prior(folder / "digits.ckpt")
    digits, problems = images["digits"], suite(prior.shape)
    found = {
        "many": {name: _timed(digits, *own, prior) for name, own in problems.items()},
        "one": {name: _one_by_one(digits[:SINGLES], *own, prior) for name, own in problems.items()},
    }
    if "slices" in images:
        head = li.load_prior(folder / "head.ckpt")
        problem = li.operators.Tomography(head.shape, 8), li.GaussianNoise(63.75)
        sampler = li.samplers.Langevin(chains=16, max_draws=128)
        found["head"] = {"8 angles": _one_by_one(images["slices"], *problem, head, sampler)}
    if own_settings:
        found["own"] = _shared_and_own(digits, prior)
    print(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]), own_settings="--own-settings" in sys.argv)
