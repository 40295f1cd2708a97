"""Us against every rival, on the MNIST suite, head CT and Set12, as rows of one table.

Each problem's `unet` trains for as many seconds as the one prior did, times `--training`. Run it on
an idle machine. The priors and the networks are kept in `--out`, so a second run only measures.
"""

import argparse
import json
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from problems import header, images, row, suite

import latentinv as li
from latentinv import baselines, operators
from latentinv.data.files import all_images

CLASSICAL = ("tikhonov", "tv", "fbp", "gaussian")
METHODS = ("latentinv", "unet", "dpir", *CLASSICAL)
# After one that warms up, two short trainings tell the seconds of a step from those of setting up.
TRIAL_STEPS = 1, 10, 110


def digits(args):
    """The training images, their value range, and problems as name: (truths, operator, noise)."""
    x = images("mnist", args.root, args.split)[: args.count]
    problems = {name: (x, *given) for name, given in suite(x.shape[1:]).items()}
    return images("mnist", args.root, "train"), (0, 1), problems


def head_ct(args):
    data = li.data.Files(args.head_ct / "train.npz", args.head_ct / "test.npz")
    x = data.images(args.split)[::4][: args.count]
    given = operators.Tomography(x.shape[1:], 8), li.GaussianNoise(63.75)
    return data.images("train"), (0, 255), {"head CT, 8 angles": (x, *given)}


def photos(args):
    """Set12's images 01 to 07, which have one size."""
    x = torch.stack(all_images(args.photos / "set12", None)[: min(args.count, 7)])
    kernel = np.load(args.photos / "kernels.npz")["k1"]
    problems = {
        "Set12, denoise": (x, operators.Identity(x.shape[1:]), li.GaussianNoise(25)),
        "Set12, k1": (
            x,
            operators.Blur(x.shape[1:], None, kernel, "periodic"),
            li.GaussianNoise(2.55),
        ),
    }
    return li.data.Files(args.photos / "train.npz").images("train"), (0, 255), problems


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def kept_prior(path, examples, value_range, **settings):
    """A prior, and the seconds that it took to train."""
    times = path.with_suffix(".json")
    if not times.exists():
        prior, seconds = timed(lambda: li.train(examples, value_range=value_range, **settings))
        prior.save(path, examples=True)
        times.write_text(json.dumps(seconds))
    return li.load_prior(path), json.loads(times.read_text())


def kept_unet(path, examples, problem, seconds, steps):
    """A unet that trained for so many `steps`, or else for about so many `seconds`."""
    if not path.exists():
        train = partial(li.train_unet, examples, problem)
        if not steps:
            _, few, more = (train(max_steps=n).report["seconds"] for n in TRIAL_STEPS)
            steps = max(round(seconds * (TRIAL_STEPS[2] - TRIAL_STEPS[1]) / (more - few)), 1)
        train(max_steps=steps).save(path)
    trained = baselines.UNet.load(path)
    return trained, trained.report["seconds"]


def compare(args, source):
    examples, value_range, problems = source(args)
    stem = args.out / source.__name__
    ours = cache(lambda: kept_prior(stem.with_suffix(".ckpt"), examples, value_range))

    @cache
    def denoiser():
        if source is photos:
            return ours()
        settings = {"model": "denoising", "flips": False, "rotations": False}
        return kept_prior(Path(f"{stem}-denoiser.ckpt"), examples, value_range, **settings)

    for name, (x, operator, noise) in problems.items():
        if args.problems and name not in args.problems:
            continue
        y, (prior, budget) = li.simulate(x, operator, noise), ours()
        tuning = (prior.at(operator.shape) if source is photos else prior).examples
        for method in args.methods:
            problem = baselines.Problem(y, operator, noise, tuning, value_range)
            if method == "latentinv":
                run, training = partial(li.invert, y, operator, noise, prior), budget
            elif method == "unet":
                amount = f"{args.steps}-steps" if args.steps else f"{args.training:g}x"
                path = args.out / f"unet {name} {amount}.pt"
                network, training = kept_unet(
                    path, examples, problem, args.training * budget, args.steps
                )
                run = partial(baselines.unet, problem, network)
            elif method == "dpir":
                network, training = denoiser()
                run = partial(baselines.dpir, problem, network)
            elif method == "gaussian" and source is photos:
                continue
            else:
                moments = prior.moments or () if method == "gaussian" else ()
                run, training = partial(getattr(baselines, method), problem, *moments), 0
            try:
                found, seconds = timed(run)
            except baselines.NotApplicable:
                continue
            scored = li.score(found, x) if method == "latentinv" else found.score(x, value_range)
            figures = {"psnr": ".2f", "coverage": ".3f", "interval_score": ".3g"}
            overall = scored.overall
            cells = [
                format(overall[k], style) if k in overall else "" for k, style in figures.items()
            ]
            row(name, method, *cells, f"{training / 60:.1f}", f"{seconds / len(x):.3g}")


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--out", type=Path, default=Path("outputs/rivals"))
    arguments.add_argument("--root", type=Path, help="the folder of MNIST's idx files")
    arguments.add_argument("--head-ct", type=Path, help="a folder with train.npz and test.npz")
    arguments.add_argument("--photos", type=Path, help="one with train.npz, kernels.npz and set12")
    arguments.add_argument("--count", type=int, default=100, help="images for each problem")
    arguments.add_argument("--split", choices=["test", "validation"], default="test")
    arguments.add_argument("--problems", nargs="+", help="only those of these names")
    arguments.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    arguments.add_argument("--training", type=float, default=1, help="unet's, over the prior's")
    arguments.add_argument("--steps", type=int, help="unet's steps, in place of --training")
    args = arguments.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    header(
        *("problem", "method", "psnr", "coverage", "interval score"),
        *("minutes of training", "s an image, with tuning"),
    )
    for source, given in (digits, True), (head_ct, args.head_ct), (photos, args.photos):
        if given:
            compare(args, source)


if __name__ == "__main__":
    main()
