"""Mean PSNR of the baselines on the suite, for the first test images."""

from problems import header, images, parser, row, suite

import latentinv as li
from latentinv import baselines
from latentinv.diagnostics.images import psnr


def main():
    arguments = parser(__doc__, count=100)
    arguments.add_argument("--autoencoder", action="store_true", help="also train and try one")
    args = arguments.parse_args()
    prior = li.load_prior(args.checkpoint)
    x = images(args.dataset, args.root, "test")[: args.count]
    methods = {
        name: getattr(baselines, name) for name in ["minimum_norm", "tsvd", "tikhonov", "tv", "fbp"]
    }
    methods["gaussian"] = lambda problem: baselines.gaussian(problem, *prior.moments or ())
    if args.autoencoder:
        examples = images(args.dataset, args.root, "train")
        trained = li.train_autoencoder(examples, prior.latent_dim, value_range=prior.value_range)
        methods["autoencoder"] = lambda problem: baselines.autoencoder(problem, trained)
    tuning = prior.examples_or_draws()
    problems = {
        name: baselines.Problem(li.simulate(x, *given), *given, tuning, prior.value_range)
        for name, given in suite(prior.shape).items()
    }

    def quality(method, problem):
        try:
            return f"{psnr(method(problem).mean, x, 1.0).mean():.2f}"
        except baselines.NotApplicable:
            return ""

    header("", *problems)
    for name, method in methods.items():
        row(f"`{name}`", *(quality(method, problem) for problem in problems.values()))


if __name__ == "__main__":
    main()
