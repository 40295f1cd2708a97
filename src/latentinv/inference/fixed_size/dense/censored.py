"""The image given the latent and the measurement, when the residual is clipped to [0, 1]."""

import torch
from torch import Tensor, nn
from torch.special import ndtr

from latentinv.arrays.tensors import normal
from latentinv.inference.clipping import Cavity, Sites, Tilted
from latentinv.inference.fixed_size.conditional import Conditional, Moments
from latentinv.inference.fixed_size.dense.propagation import Joint, inverse
from latentinv.linalg.products import PADDING, product, square_root
from latentinv.priors.saturation import Saturation

RESTORING_STEPS = 4
RESTORING_FREEDOM = 0.3


class CensoredConditional(Conditional):
    """x = clip(f + offset + r), with the `sites` in place of clipping at the `active` pixels.

    `covariance` is that of r at those pixels, and `matrix` and `y` measure those pixels alone.
    The others are all but surely at an end of the range; r has the `variance` (pixel,) there.
    """

    def __init__(
        self,
        matrix: Tensor,
        y: Tensor,
        offset: Tensor,
        variance: Tensor,
        active: Tensor,
        covariance: Tensor,
        sites: Sites,
        saturation: Saturation,
    ) -> None:
        self.y, self.saturation = y, saturation
        self.matrix, self.offset, self.variance, self.active = matrix, offset, variance, active
        self.precision = inverse(covariance)
        self.joint = Joint(matrix, y, self.precision, sites)

    def information(self) -> tuple[Tensor, Tensor]:
        """H and h of the log likelihood h'f - f'H f / 2, over the active pixels."""
        joint, precision = self.joint, self.precision
        posterior = joint.covariance - joint.gain.T @ joint.gain
        prior = precision @ self.offset[self.active]
        return precision - precision @ posterior @ precision, precision @ joint.means(prior)[
            0
        ] - prior

    def factor(self) -> tuple[Tensor, Tensor]:
        """Q and q of q'u - u'Q u / 2, the sites' stand-in for the log likelihood of u."""
        sites = self.joint.sites
        gram = self.matrix * sites.spread.square() @ self.matrix.T
        gram.diagonal().add_(1)
        rows = self.matrix * sites.slope
        solved = inverse(gram) @ rows
        gap = self.y - self.matrix @ sites.offset
        return rows.T @ solved + sites.precision.diag(), gap @ solved + sites.pull

    def moments(self, decoded: Tensor, repeats: int, generator: torch.Generator) -> Moments:
        """Each pixel has its exact clipped marginal, and the Gaussian posterior ties them."""
        centre, active, sites = decoded.double() + self.offset, self.active, self.joint.sites
        u, e = self.joint.means(centre[:, active] @ self.precision)
        zero = torch.zeros_like(self.variance)
        cavity = Cavity(
            1 / self.variance, zero, zero.clone(), centre / self.variance, torch.zeros_like(centre)
        )
        for whole, part in zip(cavity, self.joint.cavity(u, e), strict=True):
            whole[..., active] = part
        tilted = Tilted(cavity, self.saturation)
        if not repeats:
            return Moments(tilted.mean, tilted.variance, centre[:0])
        noise, spread = self._noise(repeats * len(centre), generator)
        white = normal(centre, generator, repeats, *centre.shape)
        white[..., active] = (noise / spread).unflatten(0, (repeats, -1))
        draws = tilted.quantile(ndtr(white)).flatten(0, 1)
        gaussian = (sites.offset + sites.slope * u + sites.spread * e).repeat(repeats, 1) + noise
        draws[:, active] = self._restore(draws[:, active], gaussian, spread)
        return Moments(tilted.mean, tilted.variance, draws)

    def _noise(self, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Centred draws (count, active) of x under the Gaussian posterior, and their spread."""
        joint, sites = self.joint, self.joint.sites
        covariance = sites.slope[:, None] * joint.covariance * sites.slope
        covariance.diagonal().add_(sites.spread.square())
        update = joint.gain * sites.slope + joint.rows * sites.spread.square()
        covariance -= update.T @ update
        spread = covariance.diagonal().clamp_min(1e-24).sqrt()
        root = square_root(covariance / spread / spread[:, None]).float()
        return normal(root, generator, count, len(root)) @ root.T * spread, spread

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
