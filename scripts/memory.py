"""Peak memory of inverting `--count` tomography measurements, less the stored results.

Run it once for each count. Chains make few draws and keep all of them, to save time.
"""

import resource
import sys

from problems import header, images, parser, row, solve, suite

import latentinv as li


def main():
    args = parser(__doc__, count=100).parse_args()
    prior = li.load_prior(args.checkpoint)
    x = images(args.dataset, args.root, "validation")[: args.count].clone()
    sampler = li.samplers.Langevin(chains=4, max_draws=8)
    post = solve(x, *suite(prior.shape)["tomography"], prior, sampler=sampler)
    parts = post.results.tensors().values()
    stored = sum(part.nbytes for part in parts) / 2**20
    unit = 2**20 if sys.platform == "darwin" else 2**10
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
    header("observations", "peak (MiB)", "stored", "working")
    row(len(x), f"{peak:.0f}", f"{stored:.0f}", f"{peak - stored:.0f}")


if __name__ == "__main__":
    main()
