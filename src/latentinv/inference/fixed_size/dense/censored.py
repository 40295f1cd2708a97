"""The image given the latent and the measurement, when the residual is clipped to [0, 1]."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.special import ndtr

from latentinv.arrays.tensors import normal, uniform
from latentinv.diagnostics.accuracy import Moments
from latentinv.inference.clipping import Cavity, Sites, Tilted
from latentinv.inference.fixed_size.conditional import Conditional, averaged
from latentinv.inference.fixed_size.dense.propagation import Joint, inverse
from latentinv.linalg.products import PADDING, product, square_root
from latentinv.priors.saturation import Saturation

# Draws are moved back towards the data in so many steps, with this share of each pixel's variance.
RESTORING_STEPS = 4
RESTORING_FREEDOM = 0.3
# So many latents are worked on at a time. Each takes about a hundred images' worth of memory.
TOGETHER = 64


class CensoredConditional(Conditional):
    """x = clip(`field`(z) + `offset` + r), with `sites` for the clipping of the `active` pixels.

    `covariance` is that of r at those pixels, and `matrix` and `y` measure those pixels alone.
    The others are all but surely at an end of the range; r has the `variance` (pixel,) there.
    """

    exact_moments = within_range = costly = True

    def __init__(
        self,
        matrix: Tensor,
        y: Tensor,
        field: Callable[[Tensor], Tensor],
        offset: Tensor,
        variance: Tensor,
        active: Tensor,
        covariance: Tensor,
        sites: Sites,
        saturation: Saturation,
    ) -> None:
        self.y, self.field, self.saturation = y, field, saturation
        self.matrix, self.offset, self.variance, self.active = matrix, offset, variance, active
        self.precision = inverse(covariance)
        self.joint = Joint(matrix, y, self.precision, sites)

    def likelihood_rows(self) -> tuple[Tensor, Tensor]:
        """M and d of the field's log likelihood -|d - M f|² / 2, over the active pixels."""
        joint, precision = self.joint, self.precision
        posterior = joint.covariance - joint.gain.T @ joint.gain
        prior = precision @ self.offset[self.active]
        slope = precision @ joint.means(prior)[0] - prior
        values, vectors = torch.linalg.eigh(precision - precision @ posterior @ precision)
        # A site can pull on a pixel without any curvature. The floor keeps that pull, in `d`.
        scale = values.clamp_min(1e-12 * values[-1].clamp_min(1)).sqrt()
        return (vectors * scale).T, slope @ vectors / scale

    def factor(self) -> tuple[Tensor, Tensor]:
        """Q and q of q'u - u'Q u / 2, the sites' stand-in for the log likelihood of u."""
        sites = self.joint.sites
        gram = self.matrix * sites.spread.square() @ self.matrix.T
        gram.diagonal().add_(1)
        rows = self.matrix * sites.slope
        solved = inverse(gram) @ rows
        gap = self.y - self.matrix @ sites.offset
        return rows.T @ solved + sites.precision.diag(), gap @ solved + sites.pull

    def _active(self, z: Tensor) -> tuple[Tilted, Tensor]:
        """The active pixels' exact clipped marginals, and their Gaussian posterior's mean."""
        centre, sites = (self.field(z).double() + self.offset)[:, self.active], self.joint.sites
        u, e = self.joint.means(centre @ self.precision)
        gaussian_mean = sites.offset + sites.slope * u + sites.spread * e
        return Tilted(self.joint.cavity(u, e), self.saturation), gaussian_mean

    def _resting(self, z: Tensor) -> Tilted:
        """The other pixels' marginals. They hardly depend on z, so its part counts as Gaussian."""
        field = (self.field(z).double() + self.offset)[:, ~self.active]
        centre = field.mean(0)
        variance = self.variance[~self.active] + (field - centre).square().mean(0)
        return Tilted(Cavity.gaussian(centre, variance), self.saturation)

    def _joined(self, active: Tensor, resting: Tensor) -> Tensor:
        images = active.new_empty(*active.shape[:-1], len(self.active))
        images[..., self.active], images[..., ~self.active] = active, resting
        return images

    def mean(self, z: Tensor) -> Tensor:
        return self._joined(self._active(z)[0].mean, self._resting(z).mean)

    def moments(self, z: Tensor) -> Moments:
        flat, means, variances = z.flatten(0, 1), [], []
        for part in flat.split(TOGETHER):
            pixels = self._active(part)[0]
            means.append(pixels.mean)
            variances.append(pixels.variance.sum(0) / len(flat))
        resting = self._resting(flat)
        return averaged(
            self._joined(torch.cat(means), resting.mean).unflatten(0, z.shape[:2]),
            self._joined(torch.stack(variances).sum(0), resting.variance),
            self._covariance.sum().clamp_min(0),
        )

    def draws(self, z: Tensor, repeats: int, generator: torch.Generator) -> Tensor:
        """Each pixel has its exact clipped marginal, and the Gaussian posterior is their copula.

        The resting pixels are independent.
        """
        spread = self._covariance.diagonal().clamp_min(1e-24).sqrt()
        root = square_root(self._covariance / spread / spread[:, None]).float()
        draws, gaussian = [], []
        for part in z.split(TOGETHER):
            pixels, mean = self._active(part)
            white = (normal(root, generator, repeats, *mean.shape) @ root.T).double()
            draws.append(pixels.quantile(ndtr(white)))
            gaussian.append(mean + spread * white)
        found, tied = (torch.cat(parts, 1).flatten(0, 1) for parts in (draws, gaussian))
        resting = self._resting(z)
        others = resting.quantile(uniform(resting.mean, generator, len(found), len(resting.mean)))
        return self._joined(self._restore(found, tied, spread), others)

    @cached_property
    def _covariance(self) -> Tensor:
        """That of x at the active pixels, under the Gaussian posterior."""
        joint, sites = self.joint, self.joint.sites
        covariance = sites.slope[:, None] * joint.covariance * sites.slope
        covariance.diagonal().add_(sites.spread.square())
        update = joint.gain * sites.slope + joint.rows * sites.spread.square()
        return covariance - update.T @ update

    def _restore(self, draws: Tensor, gaussian: Tensor, spread: Tensor) -> Tensor:
        """Nudge the draws' unclipped pixels until they fit the data as the Gaussian draws do.

        Bending each pixel to its own marginal adds a little independent noise. Left in, it would
        widen the intervals of sums that the measurement pins down.
        """
        freedom = RESTORING_FREEDOM * spread.square()
        gram = self.matrix * freedom @ self.matrix.T
        gram.diagonal().add_(1)
        spare = -len(freedom) % PADDING

        def padded(values: Tensor) -> Tensor:
            return nn.functional.pad(values.float(), (0, spare))

        solve, matrix = inverse(gram).float().contiguous(), padded(self.matrix)
        back = padded(self.matrix * freedom).T.contiguous()
        free, moved = (draws > self.saturation.edge[0]) & (draws < self.saturation.edge[1]), draws
        force = matrix.new_zeros(len(draws), len(matrix))
        for _ in range(RESTORING_STEPS):
            force += product(product(padded(moved - gaussian), matrix) - force, solve)
            moved = (draws - free * product(force, back)[:, : len(freedom)]).clamp(0, 1)
        return moved
