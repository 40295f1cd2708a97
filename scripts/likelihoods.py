"""Quality, coverage and time where the residual is sampled, for the first test images."""

import time

from problems import header, images, parser, row, solve

import latentinv as li
from latentinv import operators


def main():
    problems = {
        "poisson": (operators.Identity, li.PoissonNoise(peak=30)),
        "laplace": (operators.Identity, li.LaplaceNoise(std=0.1)),
        "transmission": (operators.Transmission, li.PoissonNoise(peak=1000)),
        "fourier_magnitude": (operators.FourierMagnitude, li.GaussianNoise(std=0.05)),
    }
    arguments = parser(__doc__, count=16)
    arguments.add_argument("--problems", nargs="+", choices=problems, default=problems)
    arguments.add_argument("--max-draws", type=int, default=2048)
    args = arguments.parse_args()
    prior = li.load_prior(args.checkpoint)
    x = images(args.dataset, args.root, "test")[: args.count]
    sampler = li.samplers.Langevin(max_draws=args.max_draws)
    header("problem", "psnr", "coverage", "interval_score", "converged", "misfits", "s an image")
    for name in args.problems:
        operator, noise = problems[name]
        start = time.perf_counter()
        post = solve(x, operator(prior.shape), noise, prior, sampler=sampler)
        seconds, found = time.perf_counter() - start, li.score(post, x).overall
        scores = (
            f"{found['psnr']:.2f}",
            f"{found['coverage']:.3f}",
            f"{found['interval_score']:.3f}",
        )
        counts = f"{post.converged.sum()}/{len(x)}", int(post.misfit.sum())
        row(name, *scores, *counts, f"{seconds / len(x):.1f}")


if __name__ == "__main__":
    main()
