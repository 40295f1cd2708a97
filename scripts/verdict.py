"""The verdict's own test: do runs that pass agree with independent runs of 20 times the length?

For each problem, the table has how many observations converged, and how many of those are within
twice the tolerance of the long run, as an RMS over the uncertain pixels in its standard deviations.
"""

from dataclasses import replace

import numpy as np
import torch
from problems import header, images, parser, row, suite

import latentinv as li
from latentinv.diagnostics.calibration import uncertain_pixels
from latentinv.inference.plan import default_sampler

LONGER = 20


def gaps(y, operator, noise, prior, short):
    """The RMS difference from the long run, for each observation that converged."""
    found = []
    for made in short.made[short.converged].unique().tolist():
        index = (short.converged & (short.made == made)).nonzero()[:, 0]
        # No run meets this tolerance, so each uses its whole budget.
        sampler = replace(default_sampler(prior.shape), tolerance=1e-4, max_draws=LONGER * made)
        counts = {"averaged_latents": LONGER * short.plan.averaged_latents, "image_draws": 1024}
        long = li.invert(y[index], operator, noise, prior, sampler, seed=1, plan=counts)
        counted = uncertain_pixels(long.mean, prior.scored_range)
        squares = ((short.mean[index] - long.mean) / long.std).where(counted, 0).square()
        found.append((squares.flatten(1).sum(1) / counted.flatten(1).sum(1).clamp_min(1)).sqrt())
    return torch.cat(found) if found else torch.full((1,), torch.nan)


def main():
    arguments = parser(__doc__, count=20)
    arguments.add_argument("--slices", help="a file of head slices, in place of the suite")
    args = arguments.parse_args()
    prior = li.load_prior(args.checkpoint)
    if args.slices:
        x, noise = (
            torch.from_numpy(np.load(args.slices)["images"][::4, None]).float(),
            li.GaussianNoise(63.75),
        )
        problems = {
            f"{n} angles": (li.operators.Tomography(prior.shape, n), noise) for n in (8, 16)
        }
    else:
        x, problems = images(args.dataset, args.root, "test"), suite(prior.shape)
    header("problem", "converged", "agree", "median error stated", "median gap", "largest gap")
    for name, problem in problems.items():
        y = li.simulate(x[: args.count], *problem)
        short = li.invert(y, *problem, prior)
        found = gaps(y, *problem, prior, short)
        agree = int((found <= 2 * default_sampler(prior.shape).tolerance).sum())
        figures = (f"{own:.3f}" for own in (short.mc_error.median(), found.median(), found.max()))
        row(name, f"{int(short.converged.sum())}/{len(y)}", agree, *figures)


if __name__ == "__main__":
    main()
