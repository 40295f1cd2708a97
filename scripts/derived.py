"""Coverage of the 90% intervals for total intensity and for the central 5 x 5 region's mean.

Each suite problem gets its own validation images.
"""

import torch
from problems import header, images, parser, row, solve, suite

import latentinv as li


def quantities(x):
    top, left = (side // 2 - 2 for side in x.shape[-2:])
    region = x[..., top : top + 5, left : left + 5]
    return torch.stack([x.sum((-1, -2, -3)), region.mean((-1, -2, -3))], -1)


def main():
    args = parser(__doc__, count=100).parse_args()
    prior = li.load_prior(args.checkpoint)
    parts = images(args.dataset, args.root, "validation").split(args.count)
    header("problem", "total", "region", "misfits")
    hits = []
    for (name, problem), x in zip(suite(prior.shape).items(), parts, strict=False):
        post = solve(x, *problem, prior)
        lower, upper = post.interval(0.9, of=quantities)
        hits.append(((lower <= quantities(x)) & (quantities(x) <= upper)).double().mean(0))
        row(name, *(f"{share:.2f}" for share in hits[-1]), int(post.misfit.sum()))
    row("all", *(f"{share:.3f}" for share in torch.stack(hits).mean(0)), "")


if __name__ == "__main__":
    main()
