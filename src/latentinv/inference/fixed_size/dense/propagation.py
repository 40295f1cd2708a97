"""Expectation propagation (Minka, 2001) for y = A clip(u) + N(0, I) with a Gaussian prior on u.

Clipping is replaced, pixel by pixel, by Gaussian `Sites` that reproduce its effect on the
posterior's means and variances. Everything is float64, for one observation.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from latentinv.inference.clipping import Cavity, Sites, Tilted
from latentinv.priors.saturation import Saturation

# Sweeps stop at a change well below the Monte Carlo error that the verdict allows.
TOLERANCE = 0.04
# They usually take about six. Undamped parallel updates of neighbouring pixels would oscillate.
MOST_SWEEPS, DAMPING = 25, 0.7
# Sweeps are diverging once one moves the mean this many times as far as an earlier one did.
DIVERGING = 3.0


def inverse(matrix: Tensor) -> Tensor:
    """The inverse of a positive definite matrix."""
    return torch.cholesky_inverse(torch.linalg.cholesky(matrix))


class Joint:
    """The Gaussian posterior of (u, e), where x = offset + slope u + spread e.

    u has the prior precision `precision`; its prior mean enters `means` as `precision @ mean`.
    """

    def __init__(self, matrix: Tensor, y: Tensor, precision: Tensor, sites: Sites) -> None:
        self.sites = sites
        self.covariance = inverse(precision + sites.precision.diag())
        cross = (matrix * sites.slope) @ self.covariance
        gram = (cross * sites.slope + matrix * sites.spread.square()) @ matrix.T
        gram.diagonal().add_(1)
        self.root = torch.linalg.cholesky(gram)
        gap = y - matrix @ sites.offset
        white = torch.linalg.solve_triangular(
            self.root, torch.cat([cross, matrix, gap[:, None]], 1), upper=False
        )
        self.gain, self.rows = white[:, :-1].chunk(2, 1)
        self.data = white[:, -1]

    def means(self, information: Tensor) -> tuple[Tensor, Tensor]:
        """The means of u and e, for prior information (..., pixel)."""
        u = (information + self.sites.pull) @ self.covariance
        misfit = self.data - (u * self.sites.slope) @ self.rows.T
        return u + misfit @ self.gain, misfit @ self.rows * self.sites.spread

    def cavity(self, u: Tensor, e: Tensor) -> Cavity:
        """Each pixel's marginal at the means `u` and `e`, with its own site divided out."""
        offset, slope, spread, precision, pull = self.sites
        # These are per unit of spread, so that they stay accurate as it goes to zero.
        seen, tie = self.rows.square().sum(0), (self.gain * self.rows).sum(0)
        u_variance = self.covariance.diagonal() - self.gain.square().sum(0)
        e_variance = (1 - spread.square() * seen).clamp_min(1e-12)
        given_e = (u_variance - (spread * tie).square() / e_variance).clamp_min(1e-12 * spread**2)
        lean = tie / e_variance
        centred = (u + lean * spread * e) / given_e
        xx = seen / e_variance + lean.square() / given_e
        mixed = lean / given_e
        x_ = e / (spread * e_variance) + lean * centred + offset * xx
        uu = 1 / given_e - precision - 2 * slope * mixed + slope.square() * xx
        return Cavity(uu, mixed - slope * xx, xx, centred - pull + offset * mixed - slope * x_, x_)


def propagate(
    matrix: Tensor,
    y: Tensor,
    mean: Tensor,
    covariance: Tensor,
    guess: tuple[Tensor, Tensor],
    saturation: Saturation,
    floor: float,
) -> tuple[Sites, bool]:
    """The sites for the prior u ~ N(`mean`, `covariance`), and whether they settled.

    `guess` is a first mean and variance of u, and no site is tighter than about `floor`.

    A site that is held at its floor still matches the mean, which gives the sharpest images. But
    where the measurement is more precise than the floor, that overshoots and the sweeps diverge.
    They then start again with exact sites that are widened afterwards, which cannot overshoot.
    """
    precision, start = inverse(covariance), Tilted(Cavity.gaussian(*guess), saturation)

    def tilted_by(sites: Sites) -> Tilted:
        joint = Joint(matrix, y, precision, sites)
        return Tilted(joint.cavity(*joint.means(precision @ mean)), saturation)

    sites, settled = _sweeps(start, tilted_by, lambda tilted: tilted.sites(floor))
    if settled:
        return sites, True
    # Widened sites blur more than matched ones, so half the floor is as cautious.
    return _sweeps(start, tilted_by, lambda tilted: tilted.widened_sites(floor / 2))


def _sweeps(
    tilted: Tilted, tilted_by: Callable[[Sites], Tilted], sites_of: Callable[[Tilted], Sites]
) -> tuple[Sites, bool]:
    """Damped parallel updates of all sites, until they settle or diverge.

    They have settled when a sweep moves the mean of x by less than `TOLERANCE` of its standard
    deviation.
    """
    sites, shortest = sites_of(tilted), torch.inf
    for _ in range(MOST_SWEEPS):
        before, tilted = tilted.mean, tilted_by(sites)
        move = float((tilted.mean - before).norm())
        if not move <= DIVERGING * shortest:
            break
        sites, shortest = sites.towards(sites_of(tilted), DAMPING), min(shortest, move)
        if move <= TOLERANCE * tilted.variance.sum().sqrt():
            return sites, True
    return sites, False
