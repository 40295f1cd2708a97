"""How often the check for a wrong prior fires, under a prior trained on MNIST.

Each problem gets its own test images.
"""

import gzip
from pathlib import Path

import numpy as np
from problems import header, images, parser, row, suite

import latentinv as li

CASES = ["digits", "fashion", "width", "class"]
LEFT_OUT = 4


def flagged(x, operator, noise, prior, measured_with=None):
    y = li.simulate(x, measured_with or operator, noise)
    # The statistic needs only the posterior's mode, which a few short chains find.
    sampler = li.samplers.Langevin(chains=8, max_draws=8)
    post = li.invert(y, operator, noise, prior.with_covariance("global"), sampler)
    return f"{int(post.misfit.sum())}/{len(x)}"


def labels(root, name):
    return np.frombuffer(
        gzip.decompress((root / f"{name}-labels-idx1-ubyte.gz").read_bytes()), "u1"
    )[8:]


def main():
    arguments = parser(__doc__, count=500)
    arguments.add_argument("--fashion-root", type=Path)
    arguments.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    args = arguments.parse_args()
    prior, digits = li.load_prior(args.checkpoint), images("mnist", args.root, "test")
    problems = dict(list(suite(prior.shape).items())[:3])
    header("images", *problems)

    def report(title, x, prior):
        parts = zip(x.split(min(args.count, len(x) // 3)), problems.values(), strict=False)
        row(title, *(flagged(part, *problem, prior) for part, problem in parts))

    if "digits" in args.cases:
        report("digits", digits, prior)
    if "fashion" in args.cases:
        report("Fashion-MNIST", images("fashion_mnist", args.fashion_root, "test"), prior)
    if "width" in args.cases:
        for sigma in 1.5, 2.5:
            true = li.operators.Blur(prior.shape, sigma=sigma)
            row(
                f"blurred by {sigma}, not 2",
                "",
                flagged(digits[: args.count], *problems["blur"], prior, true),
                "",
            )
    if "class" in args.cases:
        train = images("mnist", args.root, "train")
        others = train[labels(args.root, "train")[: len(train)] != LEFT_OUT]
        lacking = li.train(
            others, value_range=(0, 1), max_epochs=30, residual_steps=1, progress=False
        )
        report(
            f"{LEFT_OUT}, left out of training",
            digits[labels(args.root, "t10k") == LEFT_OUT],
            lacking,
        )


if __name__ == "__main__":
    main()
