"""Langevin dynamics in the latent of the denoising VAE. docs/any-size.md derives each formula.

The latent is z = x + τ ε, and the decoder gives p(x | z) = N(μ(z), C(z)). With whitened noise η,
the measurement is y = A x + η. Let K = τ² A'A, with eigenvalues t.

ε is free to be correlated with η, so it is taken to have the covariance τ m(K) A' with it. Then

    z | x, y ~ N(x + m(K) τ² A'(y - A x),  τ² q(K)),        q = 1 - m² t.

If all t ≤ 1 then m = 1, z holds all that y says of x, and the chain needs no approximation. Where
t is larger, m falls as 1 / t. The part of the measurement that z then lacks updates the decoder's
Gaussian instead. Images are (chain, channel, height, width), in the prior's internal unit.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal
from latentinv.linalg.krylov import conjugate_gradients
from latentinv.linalg.spectrum import Spectrum, Terms
from latentinv.priors.denoising.bands import BandResidual, band_shares, unit_band_power

# The share of its velocity that a chain keeps at each step.
MEMORY = math.exp(-0.3)
# A descent keeps less, or it would swing around the mode for a dozen steps.
DESCENT_MEMORY = 0.2
# Steps of conjugate gradients that carry a measured pixel's update to its neighbours.
SPREADING_STEPS = 4


class State(NamedTuple):
    """The latents `z`, their last `move` in units of τ, and the white `noise` that drove it."""

    z: Tensor
    move: Tensor
    noise: Tensor


class Estimate(NamedTuple):
    """What one pass of the decoder gives: its `mean` μ, and its `residual` with the covariance C.

    `pull` is τ² A'(y - A μ), and `image` is E[x | z, y].
    """

    mean: Tensor
    residual: BandResidual
    pull: Tensor
    image: Tensor


class LatentLangevin:
    """The dynamics for the `spectrum` of A'A, at the final noise level `tau`.

    `probe` (1, *shape) is white noise. While the chains cool, their τ is larger and the
    measurement's noise counts as larger by the same factor, which leaves K as it is. If all t ≥ 1,
    z can be made `independent` of x given y, with m = 1 / t exactly.
    """

    def __init__(
        self, spectrum: Spectrum, tau: float, probe: Tensor, independent: bool = False
    ) -> None:
        spectrum.resolve(tau**-2)
        self.spectrum, self.tau = spectrum, tau
        self.t = t = tau**2 * spectrum.nodes
        largest = max(tau**2 * spectrum.most, 1)
        # A smooth form of min(1, 1 / t), which polynomials can follow. It is exact at both ends.
        self.m = 1 / t if independent else (1 + (1 - largest**-2) * t.square()).rsqrt()
        self.q = (1 - self.m.square() * t).clamp_min(1e-6)
        self.hidden = t * (1 - self.m).square() / self.q
        """τ² times the precision of the measurement that z lacks."""
        self.exact = largest < 1.001
        # The update depends on C only where the hidden measurement is about as precise as C⁻¹.
        self._band_shares = band_shares(
            spectrum.apply([(self.hidden.sqrt() / (1 + self.hidden), probe)])
        )
        # Independent draws lean on the update over all frequencies, so there C keeps its spectrum.
        self._waves: Tensor | None = None
        if independent:
            power = unit_band_power(probe.shape[-2], probe.shape[-1], probe)
            self._waves = power[:, 0].movedim(0, -1)

    def latent(self, x: Tensor, score: Tensor) -> Tensor:
        """E[z | x, y], from the `score` A'(y - A x)."""
        return x + self.spectrum.apply([(self.tau**2 * self.m, score)])

    def estimate(
        self, z: Tensor, mean: Tensor, residual: BandResidual, score: Tensor, tau: float
    ) -> Estimate:
        """Join the decoder's output at `z` and the level `tau` with the `score` A'(y - A μ)."""
        pull, share = self.tau**2 * score, (1 - self.m) / self.q
        gradient = [(share, pull), (-share * self.m * self.t, z - mean)]
        return Estimate(mean, residual, pull, mean + self._update(gradient, residual, tau))

    def step(
        self, state: State, found: Estimate, tau: float, generator: torch.Generator | None
    ) -> State:
        """One BAOAB step of length τ (Leimkuhler and Matthews, 2013), written in positions alone.

        The force is (E[z | x, y] - z) / τ at x = `found.image`, which is Tweedie's formula for the
        gradient of log π(z | y), preconditioned by τ² q(K). With no `generator`, it only descends.
        """
        memory = DESCENT_MEMORY if generator is None else MEMORY
        noise = torch.zeros_like(state.z) if generator is None else normal(state.z, generator)
        kick, shake = (1 + memory) / (2 * tau), math.sqrt(1 - memory**2) / 2
        move = memory * state.move + kick * (found.image - state.z)
        move += self.spectrum.apply(
            [
                (kick * self.m, found.pull),
                (-kick * self.m * self.t, found.image - found.mean),
                (shake * self.q.sqrt(), state.noise + noise),
            ]
        )
        return State(state.z + tau * move, move, noise)

    def deviation(self, residual: BandResidual, generator: torch.Generator) -> Tensor:
        """A draw of x - E[x | z, y], by perturbing and solving (Papandreou and Yuille, 2010)."""
        draw = residual.sample(len(residual.scales), generator)
        gradient = [(-self.hidden, draw), (self.tau * self.hidden.sqrt(), normal(draw, generator))]
        return draw + self._update(gradient, residual, self.tau)

    def _update(self, gradient: Terms, residual: BandResidual, tau: float) -> Tensor:
        """(τ² C⁻¹ + `hidden`)⁻¹ g, for τ² times the hidden measurement's log-likelihood gradient g.

        C's correlations matter where only some pixels are measured. Elsewhere, and for what the few
        steps of conjugate gradients leave, C counts as white, at its level in the bands concerned.
        """
        if self.exact:
            return torch.zeros_like(gradient[0][1])
        apply, hidden, root = self.spectrum.apply, self.hidden, self.hidden.sqrt()
        change: Tensor | float = 0.0
        if self.spectrum.local:

            def spread(weights: Tensor) -> Tensor:
                return residual.times(apply([(root, weights)])) / tau**2

            usual = 1 + residual.variance * (float(hidden.max()) / tau**2)
            data = apply([((values / root).where(root > 0, 0), x) for values, x in gradient])
            weights = conjugate_gradients(
                lambda own: own + apply([(root, spread(own))]),
                data,
                SPREADING_STEPS,
                precondition=lambda own: own / usual,
            ).x
            change = spread(weights)
            gradient = [*gradient, (-hidden, change), (-root, weights)]
        each = residual.band_variances / tau**2
        level = each @ self._band_shares if self._waves is None else self._waves @ each
        gain = level / (1 + level * hidden)
        return change + apply([(gain * values, x) for values, x in gradient])
