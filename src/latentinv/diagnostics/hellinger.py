"""The Hellinger distance between two posteriors, from draws of both."""

from typing import NamedTuple

from torch import Tensor


class Distance(NamedTuple):
    """d with d² = ½ ∫ (√p - √q)², the shift |E z - E'z|, and the bound on it that d gives."""

    hellinger: float
    shift: float
    bound: float


def distance(z: Tensor, log_ratio: Tensor) -> Distance:
    """`z` (draw, latent) holds equally many draws of p and of q, and `log_ratio` (draw,) is
    log(q / p) at them, up to a constant.

    Both are weighted on the same points, so the estimate's relative error stays bounded as q
    approaches p.
    """
    z, ratio = z.double(), log_ratio.double()
    # The constant is the one under which each has half of the pooled draws' weight.
    low, high = ratio.aminmax()
    for _ in range(100):
        middle = (low + high) / 2
        low, high = (middle, high) if (ratio - middle).sigmoid().mean() > 0.5 else (low, middle)
    p, q = (2 * (sign * (ratio - middle)).sigmoid() / len(z) for sign in (-1, 1))
    hellinger = ((p.sqrt() - q.sqrt()).square().sum() / 2).sqrt()
    bound = 2 * ((p + q) @ z.square().sum(1)).sqrt() * hellinger
    return Distance(float(hellinger), float(((p - q) @ z).norm()), float(bound))
