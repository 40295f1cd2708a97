"""Quality, coverage, convergence and time on the suite, for the first test images."""

import time

import torch
from problems import header, images, parser, row, solve, suite

import latentinv as li
from latentinv import operators


def unseen(shape):
    """Operators and noise that played no part in choosing any default."""
    half = torch.ones(shape[1:])
    half[:, shape[2] // 2 :] = 0
    lag = torch.arange(shape[1] * shape[2])
    streaks = li.GaussianNoise(covariance=0.15**2 * 0.8 ** (lag - lag[:, None]).abs().double())
    motion = operators.Blur(shape, kernel=torch.eye(7) / 7, boundary="periodic")
    coarse = operators.Blur(shape, kernel=torch.ones(3, 3) / 9, boundary="reflect", stride=3)
    return {
        "motion blur": (motion, li.GaussianNoise(0.02)),
        "3x coarser": (coarse, li.GaussianNoise(0.01)),
        "half missing": (operators.Subsampling(shape, mask=half), li.GaussianNoise(0.05)),
        "60° arc": (operators.Tomography(shape, list(range(0, 61, 5))), li.GaussianNoise(0.2)),
        "correlated noise": (operators.Identity(shape), streaks),
    }


def main():
    arguments = parser(__doc__, count=100)
    kinds = ["local", "global", "manifold"]
    arguments.add_argument("--priors", nargs="+", choices=kinds, default=kinds)
    arguments.add_argument("--problems", nargs="+", help="only those of these names")
    arguments.add_argument("--noise-factor", type=float, default=1.0)
    arguments.add_argument("--unseen", action="store_true", help=unseen.__doc__)
    arguments.add_argument("--algebra", default="auto")
    arguments.add_argument("--split", choices=["test", "validation"], default="test")
    args = arguments.parse_args()
    prior = li.load_prior(args.checkpoint)
    x = images(args.dataset, args.root, args.split)[: args.count]
    problems = unseen(prior.shape) if args.unseen else suite(prior.shape, args.noise_factor)
    problems = {name: problems[name] for name in args.problems or problems}
    columns = {"psnr": ".2f", "coverage": ".3f", "interval_score": ".3f", "gross_misses": ".4f"}
    header("prior", "problem", *columns, "converged", "misfits", "s an image")
    for kind in args.priors:
        chosen = prior.with_covariance(None if kind == "manifold" else kind)
        for name, problem in problems.items():
            start = time.perf_counter()
            post = solve(x, *problem, chosen, algebra=args.algebra)
            seconds, found = time.perf_counter() - start, li.score(post, x).overall
            scores = [format(found[key], style) for key, style in columns.items()]
            counts = f"{post.converged.sum()}/{len(x)}", int(post.misfit.sum())
            row(kind, name, *scores, *counts, f"{seconds / len(x):.2f}")


if __name__ == "__main__":
    main()
