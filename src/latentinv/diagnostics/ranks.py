"""Rank statistics for simulation-based calibration (Talts et al., arXiv 1804.06788)."""

import torch
from torch import Tensor

from latentinv.arrays.tensors import uniform


def uniform_ranks(truth: Tensor, draws: Tensor, generator: torch.Generator) -> Tensor:
    """The rank of `truth` (observation,) among `draws` (observation, draw), spread over [0, 1].

    It is uniform if the draws are independent and from the right posterior.
    """
    below = (draws < truth[:, None]).sum(1).double()
    return (below + uniform(below, generator)) / (draws.shape[1] + 1)


def uniformity(ranks: Tensor) -> float:
    """The p-value of the Kolmogorov-Smirnov test, on the ranks and on their distance from a half.

    The first sees a shifted posterior, and the second one that is too narrow or too wide.
    """
    from scipy.stats import kstest  # Slow to import, and most runs never need it.

    found = [kstest(values.numpy(), "uniform").pvalue for values in (ranks, (2 * ranks - 1).abs())]
    return min(2 * float(min(found)), 1.0)
