"""Estimating a blur's width and a rotation axis, beside the inversion with the true operator.

The images are the centres of grey pictures or, without any, test phantoms of the prior's size.
Each estimate starts once below the truth and once above it, and the worse of the two is inverted.
"""

import argparse
import time
import warnings
from functools import partial

import numpy as np
import torch
from PIL import Image
from problems import header, row

import latentinv as li
from latentinv import operators
from latentinv.operators import Parameter, Uncertain

WIDTH, CENTRE = 1.6, 0.7


def problems(shape, top):
    """For each name: what makes the operator, the truth, two starts and the noise."""
    widths = [Parameter(share * WIDTH, 0.7 * share * WIDTH, True) for share in (0.75, 1.25)]
    centres = [Parameter(CENTRE + offset, 3.0) for offset in (-3, 3)]
    blur, quiet = partial(operators.Blur, shape), li.GaussianNoise(0.01 * top)
    return {
        "blur": (lambda t: blur(t), WIDTH, widths, quiet),
        "reflect": (lambda t: blur(t, boundary="reflect"), WIDTH, widths, quiet),
        "periodic": (lambda t: blur(t, boundary="periodic"), WIDTH, widths, quiet),
        "tomography": (
            lambda t: operators.Tomography(shape, 20, centre=t),
            CENTRE,
            centres,
            li.GaussianNoise(0.005 * top * shape[-1]),
        ),
    }


def small_prior():
    return li.train(
        li.data.Phantoms(size=24, count=8000).images("train"),
        latent_dim=12,
        value_range=(0, 1),
        options={"hidden": [192, 192]},
        max_epochs=25,
        batch_size=128,
        shift=0,
        residual_steps=400,
        progress=False,
    )


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def compare(name, x, make, truth, starts, noise, prior):
    y = li.simulate(x, make(truth), noise)
    found = [timed(li.estimate_operator, y, Uncertain(make, t=s), noise, prior) for s in starts]
    worse, searching = max(found, key=lambda own: abs(own[0].estimate.values["t"] - truth))
    (known, plain), (blind, longer) = (
        timed(li.invert, y, operator, noise, prior) for operator in (make(truth), worse)
    )
    scores = [li.score(own, x).overall for own in (known, blind)]
    estimate = blind.parameters["t"]
    row(
        name,
        f"{truth:g}",
        f"{estimate.value:g} ± {estimate.std:g}",
        *(f"{own['psnr']:.2f} ({own['coverage']:.3f})" for own in scores),
        f"{plain:.0f}",
        f"{searching:.0f} + {longer:.0f}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", nargs="?", help="by default, train a small VAE on phantoms")
    parser.add_argument("pictures", nargs="*")
    parser.add_argument("--side", type=int, default=96, help="of the pictures' centres")
    parser.add_argument("--count", type=int, default=8, help="of phantoms")
    parser.add_argument("--alone", action="store_true", help="give each image its own estimate")
    parser.add_argument("--problems", nargs="+", default=["blur", "tomography"])
    args = parser.parse_args()
    warnings.simplefilter("ignore", li.TrustWarning)
    prior, side = li.load_prior(args.checkpoint) if args.checkpoint else small_prior(), args.side
    if args.pictures:
        whole = [np.array(Image.open(own), "f4") for own in args.pictures]
        cut = [own[(len(own) - side) // 2 :, (own.shape[1] - side) // 2 :] for own in whole]
        x = torch.tensor(np.stack([own[:side, :side] for own in cut]))[:, None]
    else:
        x = li.data.Phantoms(size=prior.shape[1]).images("test")[: args.count]
    header("problem", "truth", "estimate", "known: PSNR (coverage)", "estimated", "CPU s", "CPU s")
    for name in args.problems:
        for images in x.split(1 if args.alone else len(x)):
            compare(name, images, *problems(x.shape[1:], prior.value_range[1])[name], prior)


if __name__ == "__main__":
    main()
