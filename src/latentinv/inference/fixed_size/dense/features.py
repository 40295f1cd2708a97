"""A Gaussian likelihood of the image, rewritten with as few products as possible."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from latentinv.decoding import Decoder
from latentinv.inference.fixed_size.dense.target import QuadraticTarget
from latentinv.linalg.products import PADDING

# In standard deviations of the noise. A row that changes less than this cannot move the posterior.
NEGLIGIBLE = 0.05


class Features:
    """What the rows of a likelihood act on: the image or, where the decoder ends in a linear map,
    its last hidden layer. `probes` (batch, latent) are draws from the prior."""

    def __init__(self, decode: Decoder, probes: Tensor) -> None:
        (self.decode, self._head), self.dim = decode.split(), probes.shape[1]
        seen = self.decode(probes).nan_to_num(0, 0, 0)
        self.usual, self.reach = seen.mean(0).double(), float(seen.var(0).sum().sqrt())
        """How far features lie from their mean, as a Euclidean distance."""

    def informative(
        self, curvature: Tensor, slope: Tensor, active: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """W, b and c for which the log likelihood slope'f - f' curvature f / 2 of the image f is
        -|b - c - W h|² / 2 of the features h, up to a constant and without the rows that idle.

        `slope` is (..., pixel), over the `active` pixels alone. A row is dropped if moving across
        the whole prior would change its whitened misfit by less than `NEGLIGIBLE`.
        """
        pixels = slice(None) if active is None else active.to(slope.device)
        shift = torch.zeros_like(curvature[0])
        if self._head is not None:
            weight, bias = (part[pixels] for part in self._head)
            times = torch.matmul if self._head.dense else torch.mul
            weighted = times(curvature, weight)
            curvature, slope, shift = (
                times(weighted.T, weight),
                times(slope, weight),
                bias @ weighted,
            )
            pixels = slice(None) if self._head.dense else pixels
        values, vectors = torch.linalg.eigh(curvature)
        kept = (values * self.reach**2 > NEGLIGIBLE**2) & (values > 1e-14 * values[-1])
        scale, axes = values[kept].sqrt(), vectors[:, kept]
        rows = axes.new_zeros(len(scale), len(self.usual))
        rows[:, pixels] = (axes * scale).T
        return rows, slope @ axes / scale, shift @ axes / scale

    def target(self, rows: Sequence[Tensor], data: Sequence[Tensor]) -> QuadraticTarget:
        """The posteriors with each observation's b - c, and one W for each or for all."""
        matrices, values = (pad_sequence(list(part), batch_first=True) for part in (rows, data))
        spare = -values.shape[1] % PADDING if values.shape[1] else PADDING
        pad = nn.functional.pad
        matrices, values = pad(matrices, (0, 0, 0, spare)), pad(values, (0, spare))
        # The rows are orthogonal, so this is the posterior mean of independent features.
        stiffness = matrices.square().sum(-1) + len(self.usual) / max(self.reach, 1e-30) ** 2
        origin = self.usual + ((values - matrices @ self.usual) / stiffness)[:, None] @ matrices
        return QuadraticTarget(self.decode, self.dim, matrices, values, origin)
