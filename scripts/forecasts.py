"""The time that `li.forecast` expects for each problem of the suite, beside the time it takes."""

import time

from problems import header, images, parser, row, suite

import latentinv as li


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def main():
    arguments = parser(__doc__, count=8)
    arguments.add_argument("--problems", nargs="+", help="only those of these names")
    args = arguments.parse_args()
    prior = li.load_prior(args.checkpoint)
    x = images(args.dataset, args.root, "validation")[: args.count]
    problems = suite(x.shape[1:])
    header("problem", "forecast (s)", "taken (s)", "forecasting (s)")
    for name in args.problems or problems:
        operator, noise = problems[name]
        given = li.simulate(x, operator, noise), operator, noise, prior
        expected, cost = timed(li.forecast, *given)
        row(name, f"{expected.seconds:.1f}", f"{timed(li.invert, *given)[1]:.1f}", f"{cost:.2f}")


if __name__ == "__main__":
    main()
