"""The denoising family against deepinv's samplers: the time to 100 effective draws in deblurring.

deepinv has an environment of its own, whose Python runs this file. To tune the peers again:

    PYTHONPATH=src:scripts PYTHON -m bench.denoising PRIOR PHOTOS --tune ULA SK-ROCK DiffPIR DPS
"""

import argparse
import json
import math
import os
import subprocess
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
from PIL import Image
from problems import header, row

import latentinv as li
from latentinv.diagnostics.accuracy import monte_carlo_error
from latentinv.priors.denoising.network import Denoiser
from latentinv.system.memory import retain_freed_memory

STD, WANTED, RUNS = 2.55 / 255, 100, 2
# Set12's first seven images are 256 x 256.
IMAGES = 7
# Each peer's settings, and how many of the images it gets. The last setting of a name is the tuned
# one, and any before it are cheaper and lose PSNR on the validation crops.
PEERS = [
    ("ULA", {"sigma": 0.03, "alpha": 1, "step": 0.9}, 1),
    ("SK-ROCK", {"sigma": 0.014, "alpha": 1, "step": 0.45, "stages": 5}, 1),
    ("DPS", {"steps": 40, "weight": 8, "start": 0.15}, 1),
    ("DiffPIR", {"steps": 5, "weight": 5.16, "start": 0.15, "zeta": 1}, IMAGES),
    ("DiffPIR", {"steps": 10, "weight": 2.49, "start": 0.1, "zeta": 1}, IMAGES),
    ("DiffPIR", {"steps": 20, "weight": 1.73, "start": 0.1, "zeta": 1}, IMAGES),
    ("DiffPIR", {"steps": 40, "weight": 1.44, "start": 0.15, "zeta": 1}, IMAGES),
]

CROPS, CROP_SIDE = 3, 48
# A setting is as good as the best if it comes within so many decibels.
SLACK = 0.05
# The values to try for each setting. The search starts in the middle.
LEVELS, STARTS = (0.01, 0.014, 0.02, 0.03, 0.045, 0.07), (0.035, 0.05, 0.07, 0.1, 0.15, 0.25, 0.5)
CHAIN_GRID = {"sigma": LEVELS, "alpha": (0.5, 0.7, 1, 1.4, 2), "step": (0.2, 0.45, 0.9)}
GRIDS = {
    "ULA": CHAIN_GRID,
    "SK-ROCK": CHAIN_GRID | {"stages": (2, 5, 10)},
    "DiffPIR": {
        "weight": tuple(round(1.2**power, 2) for power in range(-4, 21)),
        "start": STARTS,
        "zeta": (0.8, 1),
    },
    "DPS": {"weight": (1, 2, 4, 8, 16, 32, 64), "start": STARTS},
}
STEPS = {"DiffPIR": (5, 10, 20, 40, 80), "DPS": (20, 40)}


class Figures(NamedTuple):
    """The `effective` draws that were made of one image, and what `WANTED` of them would take.

    `psnr` is that of their mean, and `spread` the posterior's variance over its squared error.
    """

    effective: float
    seconds: float
    passes: float
    psnr: float
    spread: float


def averaged(figures):
    return Figures(*np.mean(figures, 0).tolist())


def deblurring(x, photos):
    """The operator and the measurements of images `x`."""
    kernel = np.load(photos / "kernels.npz")["k1"]
    operator = li.operators.Blur(x.shape[1:], kernel=kernel, boundary="periodic")
    return operator, li.simulate(x, operator, li.GaussianNoise(STD))


def set12(photos):
    paths = sorted((photos / "set12").iterdir())[:IMAGES]
    return torch.stack([torch.tensor(np.array(Image.open(path)))[None] for path in paths]) / 255


def ours(prior, operator, x, y):
    """One whole call with the defaults. It makes more effective draws than are wanted, unscaled."""
    with mock.patch.object(Denoiser, "forward", autospec=True, side_effect=Denoiser.forward) as net:
        start = time.perf_counter()
        post = li.invert(y, operator, li.GaussianNoise(STD), prior)
        seconds = time.perf_counter() - start
    assert post.converged.all()
    passes = sum(len(call.args[1]) for call in net.call_args_list)
    error = float((post.mean - x).square().mean())
    spread = float(post.std.square().mean()) / error
    return Figures(float(post.mc_error) ** -2, seconds, passes, -10 * math.log10(error), spread)


def peer(name, settings, prior, operator, x, y):
    """The `Figures` of each image, scaled from a few independent runs."""
    from bench.deepinv_samplers import timed

    given = prior, operator, y.repeat_interleave(RUNS, 0), STD
    run, seconds, passes = timed(name, settings, *given)
    within = (run.variances + 0 * run.means).split(RUNS)
    figures = []
    for truth, means, variances in zip(x, run.means.split(RUNS), within, strict=True):
        variance = variances.mean(0) + means.var(0)
        effective = 1 / float(monte_carlo_error(means, variance).square().mean())
        # One chain would be burnt in once, and then run for as long as it takes.
        runs = run.burn_in + (1 - run.burn_in) * RUNS * WANTED / effective
        # The mean's squared error is its squared bias plus a variance that falls with the draws.
        chance = float(means.var(0).mean()) / RUNS
        error = float((means.mean(0) - truth).square().mean()) - chance * (1 - effective / WANTED)
        psnr = -10 * math.log10(error) if error > 0 else -math.inf
        cost = runs * seconds / len(run.means), runs * passes
        figures.append(Figures(effective, *cost, psnr, float(variance.mean()) / error))
    return figures


def climb(score, grid, settings):
    """Move each setting in turn along its values in the `grid`, for as long as the `score` rises.

    The best `weight` depends sharply on the other settings, so it is found again after each move.
    """
    for key, values in grid.items():
        inner = {"weight": grid["weight"]} if "weight" in grid.keys() - {key} else {}
        for direction in 1, -1:
            while 0 <= (place := values.index(settings[key]) + direction) < len(values):
                other = climb(score, inner, settings | {key: values[place]})
                if not score(other) > score(settings):
                    break
                settings = other
    return settings


def tune(name, prior, photos):
    """Print each setting tried on held-out crops, and the cheapest that is as good as the best."""
    x = prior.at((1, CROP_SIDE, CROP_SIDE)).examples[:CROPS]
    if not len(x):
        raise SystemExit("tuning needs a prior that was trained with trainer.keep_examples=true")
    (operator, y), tried = deblurring(x, photos), {}

    def score(settings):
        if (key := described(settings)) not in tried:
            tried[key] = found = averaged(peer(name, settings, prior, operator, x, y))
            row(name, key, f"{found.passes:.0f}", f"{found.psnr:.2f}", f"{found.spread:.2f}")
        return tried[key].psnr

    settings = {key: values[len(values) // 2] for key, values in GRIDS[name].items()}
    for fixed in [{"steps": steps} for steps in STEPS.get(name, ())] or [{}]:
        settings = climb(score, GRIDS[name], settings | fixed)
    best = max(found.psnr for found in tried.values())
    good = [key for key, found in tried.items() if found.psnr >= best - SLACK]
    print(f"{name} is tuned at", min(good, key=lambda key: (tried[key].passes, -tried[key].psnr)))


def described(settings):
    return ", ".join(f"{key} {value:g}" for key, value in settings.items())


def measure(inputs):
    checkpoint, photos = inputs.args.photo_prior, inputs.args.photos
    if not (checkpoint and photos and inputs.deepinv):
        return []
    prior, x = li.load_prior(checkpoint).in_range(0, 1), set12(photos)
    operator, y = deblurring(x, photos)
    own = [ours(prior, operator, *pair) for pair in zip(x, y, strict=True)]
    root, path = Path(__file__).parents[2], inputs.work / "deepinv.json"
    environment = os.environ | {"PYTHONPATH": f"{root / 'src'}{os.pathsep}{root / 'scripts'}"}
    command = [inputs.deepinv, "-m", "bench.denoising", checkpoint, photos, "--out", path]
    subprocess.run(command, env=environment, check=True)
    return report(own, json.loads(path.read_text()))


def report(own, peers):
    """Print our `own` figures beside those of the `peers`, and return the target's row."""
    print("\n### Deblurring 256 × 256 photographs to 100 effective draws\n")
    header(
        *("Sampler", "Settings", "Images", "Effective draws made", "Network passes", "Seconds"),
        *("PSNR (dB)", "Variance over squared error", "Our speed-up", "Our lead (dB)"),
    )

    def cells(found):
        cost = f"{found.effective:.0f}", f"{found.passes:,.0f}", f"{found.seconds:,.1f}"
        return *cost, f"{found.psnr:.2f}", f"{found.spread:.2f}"

    row("Ours", "Defaults", len(own), *cells(averaged(own)), "", "")
    tuned = {}
    for name, settings, figures in peers:
        theirs, same = averaged(figures), averaged(own[: len(figures)])
        tuned[name] = ratio, lead = theirs.seconds / same.seconds, same.psnr - theirs.psnr
        row(name, settings, len(figures), *cells(theirs), f"{ratio:.1f}", f"{lead:+.2f}")
    what = "The denoising family: time to 100 effective draws"
    chosen = {
        "sharpest": min(tuned, key=lambda name: tuned[name][1]),
        "fastest": min(tuned, key=lambda name: tuned[name][0]),
    }
    target, measured = "20x, at no lower PSNR", "{:.1f}x, at {:+.2f} dB"
    return [
        (what, f"The {kind} tuned peer, {name}", target, measured.format(*tuned[name]))
        for kind, name in chosen.items()
    ]


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="a denoising prior for grey photographs")
    parser.add_argument("photos", type=Path, help="the folder of kernels.npz and set12")
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("--tune", nargs="+", choices=GRIDS, help="search these peers' settings")
    task.add_argument("--out", type=Path, help="write the peers' figures on Set12 to this file")
    args = parser.parse_args()
    retain_freed_memory()
    prior = li.load_prior(args.checkpoint).in_range(0, 1)
    if args.tune:
        header("Sampler", "Settings", "Network passes", "PSNR (dB)", "Variance over squared error")
        for name in args.tune:
            tune(name, prior, args.photos)
        return
    operator, y = deblurring(x := set12(args.photos), args.photos)
    found = [
        (name, described(settings), peer(name, settings, prior, operator, x[:count], y[:count]))
        for name, settings, count in PEERS
    ]
    args.out.write_text(json.dumps(found))


if __name__ == "__main__":
    main()
