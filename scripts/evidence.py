"""The spread of the log evidence over 20 seeds, beside its reported standard error."""

import torch
from problems import header, images, parser, row, suite

import latentinv as li


def main():
    arguments = parser(__doc__, count=1)
    arguments.add_argument("--seeds", type=int, default=20)
    args = arguments.parse_args()
    prior = li.load_prior(args.checkpoint).with_covariance("global")
    x = images(args.dataset, args.root, "test")[: args.count]
    header("problem", "spread", "reported error")
    for name, (operator, noise) in suite(prior.shape).items():
        y = li.simulate(x, operator, noise)
        posts = [li.invert(y, operator, noise, prior, seed=seed) for seed in range(args.seeds)]
        spread = torch.stack([post.log_evidence for post in posts]).var(0).mean().sqrt()
        reported = torch.stack([post.log_evidence_error for post in posts]).square().mean().sqrt()
        row(name, f"{spread:.3f}", f"{reported:.3f}")


if __name__ == "__main__":
    main()
