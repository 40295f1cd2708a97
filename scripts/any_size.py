"""Quality and calibration of a denoising prior on photographs, with DPIR beside it."""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from problems import header, row

import latentinv as li
from latentinv import operators
from latentinv.data.examples import source
from latentinv.data.mixed import mosaics
from latentinv.diagnostics.calibration import uncertain_pixels

NOISE = 2.55
RESTORED_IMAGES = 7


def problems(kernels):
    """Each name's operator, as a function of the image's shape, and its noise level out of 255."""
    found = {f"denoise{std}": (operators.Identity, std) for std in (15, 25, 50)}
    for name, kernel in kernels.items():
        found[name] = lambda shape, k=kernel: operators.Blur(shape, None, k, "periodic"), NOISE
    return found | {
        "gaussian": (lambda shape: operators.Blur(shape, 1.6, boundary="periodic"), NOISE),
        "missing": (lambda shape: operators.Subsampling(shape, 0.3), NOISE),
        "downsampled": (lambda shape: operators.Downsampling(shape, 2), NOISE),
    }


def pixelwise(post, x):
    """Flat tensors over the pixels of one image, or over its regions of 16 x 16."""

    def regions(images):
        return torch.nn.functional.avg_pool2d(images, 16)

    def inside(values, bounds):
        return (bounds[0] <= values) & (values <= bounds[1])

    down, right = torch.gradient(post.mean, dim=(2, 3))
    found = {
        "covered": inside(x, post.interval(0.9)),
        "counted": uncertain_pixels(post.mean, (0, 255)),
        "std": post.std,
        "mean": post.mean,
        "slope": down.hypot(right),
        "far": (post.mean - x).abs() > 4 * post.std,
        "region": inside(regions(x), post.interval(0.9, of=regions)),
    }
    return {name: values.flatten() for name, values in found.items()}


def calibration(parts):
    """Coverage overall, in the worst fifth by std, on edges and bright pixels, and of regions."""
    pooled = {name: torch.cat([own[name] for own in parts]) for name in parts[0]}
    covered, counted = pooled["covered"].double(), pooled["counted"]
    fifths = pooled["std"][counted].argsort().tensor_split(5)
    shares = [covered[counted].mean(), min(covered[counted][own].mean() for own in fifths)]
    for name, share in ("slope", 0.05), ("mean", 0.01):
        shares.append(covered[pooled[name].topk(int(share * len(covered))).indices].mean())
    shares.append(pooled["region"].double().mean())
    return [f"{share:.3f}" for share in shares] + [f"{pooled['far'].double().mean():.2%}"]


def dpir_psnr(y, x, operator, noise, prior):
    examples = mosaics(prior.examples_or_draws(), operator.shape, 1)
    found = li.baselines.dpir(li.baselines.Problem(y, operator, noise, examples, (0, 255)), prior)
    return f"{-10 * ((found.mean - x) / 255).square().mean((1, 2, 3)).log10().mean():.2f}"


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("checkpoint", type=Path, help="a denoising prior")
    arguments.add_argument("images", type=Path, help="a folder of 8-bit pictures, such as Set12")
    arguments.add_argument("--kernels", type=Path, help="an .npz file of blur kernels")
    arguments.add_argument("--problems", nargs="+", help="only those of these names")
    arguments.add_argument("--dpir", action="store_true", help="tune and run DPIR too")
    arguments.add_argument("--cache", default="outputs/priors", help="where DPIR finds examples")
    args = arguments.parse_args()
    prior = li.load_prior(args.checkpoint).with_cached_examples(args.cache).in_range(0, 255)

    images = [
        source(path, None, "none")(torch.tensor([0])) for path in sorted(args.images.iterdir())
    ]
    known = problems(np.load(args.kernels) if args.kernels else {})
    header(
        *("problem", "psnr", "dpir", "coverage", "worst fifth", "edges", "bright", "regions"),
        *("past 4 std", "converged", "misfits", "s an image"),
    )
    for name in args.problems or known:
        (make, std), found = known[name], defaultdict(list)
        chosen, noise = (
            images if "denoise" in name else images[:RESTORED_IMAGES],
            li.GaussianNoise(std),
        )
        for seed, x in enumerate(chosen):
            operator = make(x.shape[1:])
            y, start = li.simulate(x, operator, noise, seed), time.perf_counter()
            post = li.invert(y, operator, noise, prior, seed=seed)
            found["seconds"].append(time.perf_counter() - start)
            found["psnr"].append(li.score(post, x).overall["psnr"])
            found["pixels"].append(pixelwise(post, x))
            found["flags"].append([int(post.converged), int(post.misfit)])
            found["y"].append(y)
        rival = ""
        if args.dpir and "denoise" not in name:
            rival = dpir_psnr(torch.cat(found["y"]), torch.cat(chosen), operator, noise, prior)
        converged, misfits = np.sum(found["flags"], 0)
        counts = f"{converged}/{len(chosen)}", misfits, f"{np.mean(found['seconds']):.1f}"
        row(name, f"{np.mean(found['psnr']):.2f}", rival, *calibration(found["pixels"]), *counts)


if __name__ == "__main__":
    main()
