"""A Gaussian likelihood of the image, rewritten with as few products as possible."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor, nn

from latentinv.decoding import Decoder
from latentinv.inference.fixed_size.dense.target import QuadraticTarget
from latentinv.linalg.products import PADDING

# In standard deviations of the noise. A row that changes less than this cannot move the posterior.
NEGLIGIBLE = 0.05
# Leaving out the pixels that are not measured pays if they are at least this share.
UNMEASURED_SHARE = 0.25


class Features:
    """What the rows of a likelihood act on: the image or, where the decoder ends in a linear map,
    its last hidden layer. `probes` (batch, latent) are draws from the prior."""

    def __init__(self, decode: Decoder, probes: Tensor) -> None:
        (self.decode, self.head), self.probes = decode.split(), probes
        seen = self.decode(probes).nan_to_num(0, 0, 0)
        self.usual, self.reach = seen.mean(0).double(), float(seen.var(0).sum().sqrt())
        """How far features lie from their mean, as a Euclidean distance."""


class Rows:
    """The log likelihood -|d - M f|² / 2 of the image f, as t'h - |b - W h|² / 2 of `features` h.

    M is `matrix` (row, pixel), over the `active` pixels alone, and its faint rows should stand
    apart, as after a singular value decomposition. If moving across the whole prior would change a
    row's misfit by less than `NEGLIGIBLE`, only its linear term is kept, in t. W is `weights`.
    """

    def __init__(self, features: Features, matrix: Tensor, active: Tensor | None = None) -> None:
        self.features, head, self._rotation = features, features.head, None
        if active is not None and not (head and head.dense):
            every_pixel = matrix.new_zeros(len(matrix), len(active))
            matrix, active = every_pixel.masked_scatter_(active, matrix), None
        self._shift = matrix.new_zeros(len(matrix))
        if head is not None:
            weight, bias = head if active is None else (part[active] for part in head)
            matrix, self._shift = matrix @ weight if head.dense else matrix * weight, matrix @ bias
        if len(matrix) > matrix.shape[1]:
            self._rotation, matrix = torch.linalg.qr(matrix)
        self._kept = matrix.norm(dim=1) * features.reach > NEGLIGIBLE
        self.weights, self._faint = matrix[self._kept], matrix[~self._kept]

    def reduced(self, data: Tensor) -> tuple[Tensor, Tensor]:
        """b and t for the data d (observation, row)."""
        data = data - self._shift
        data = data if self._rotation is None else data @ self._rotation
        misfit = data[:, ~self._kept] - self._faint @ self.features.usual
        return data[:, self._kept], misfit @ self._faint

    def origin(self, reduced: Tensor) -> Tensor:
        """Features (observation, feature) that nearly fit b: their mean given b, if they were
        independent and Gaussian."""
        usual, weights = self.features.usual, self.weights
        return usual + torch.cholesky_solve((reduced - weights @ usual).T, self._root).T @ weights

    @cached_property
    def _root(self) -> Tensor:
        gram, features = self.weights @ self.weights.T, self.features
        precision = len(features.usual) / max(features.reach, 1e-30) ** 2
        gram.diagonal().mul_(1 + 1e-10).add_(precision)
        return torch.linalg.cholesky(gram)


def target_for(rows: Sequence[Rows], data: Sequence[Tensor]) -> QuadraticTarget:
    """The posteriors for `data` d (observation, row) under each of the `rows`, in their order."""
    features, count = rows[0].features, max(len(own.weights) for own in rows)
    count = max(count + -count % PADDING, PADDING)
    parts = []
    for own, given in zip(rows, data, strict=True):
        (reduced, tilt), spare = own.reduced(given), count - len(own.weights)
        weights = nn.functional.pad(own.weights, (0, 0, 0, spare))
        weights = weights.expand(1 if len(rows) == 1 else len(given), -1, -1)
        padded = nn.functional.pad(reduced, (0, spare))
        parts.append((padded, weights, tilt[:, None], own.origin(reduced)[:, None]))
    values, weights, tilt, origin = map(torch.cat, zip(*parts, strict=True))
    decode = features.decode
    # A mask leaves most pixels unmeasured, and the decoder need not compute those.
    sizes = weights.abs().amax((0, 1)) + tilt.abs().amax((0, 1))
    measured = sizes >= 1e-12 * sizes.max()
    if measured.double().mean() <= 1 - UNMEASURED_SHARE and (part := decode.restricted(measured)):
        decode = part
        weights, tilt, origin = (own[..., measured] for own in (weights, tilt, origin))
    return QuadraticTarget(decode, features.probes.shape[1], weights, values, tilt, origin)
