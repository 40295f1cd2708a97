"""The spectrum of a matrix H that couples each line of an image only with itself.

Cartesian MRI that samples whole columns of k-space is such a case, whatever its coils. H is then
block diagonal, and one small eigendecomposition for each line gives its functions exactly.
"""

import torch
from torch import Tensor

from latentinv.linalg.krylov import Product
from latentinv.linalg.spectrum import AGREEMENT, Spectrum, Terms

# The eigenvectors then take 1 GiB, as for complex images of 400 x 400 or real ones of 640 x 640.
MOST_ENTRIES = 2**28


class Lines(Spectrum):
    """H is block diagonal over the lines that run along `axis`, each with all its channels."""

    def __init__(self, times: Product, like: Tensor, axis: int) -> None:
        self.axis = axis
        lines, length = self._as_lines(like).shape[:2]
        self.vectors, self.nodes = (
            like.new_empty(lines, length, length),
            like.new_empty(lines, length),
        )
        # An impulse in every line at once gives one row of every block.
        for place, impulse in enumerate(torch.eye(length).to(like)):
            image = self._as_images(impulse[None, :, None].expand(lines, -1, 1), like)
            self.vectors[:, place] = self._as_lines(times(image))[..., 0]
        for block, nodes in zip(self.vectors.split(16), self.nodes.split(16), strict=True):
            values, vectors = torch.linalg.eigh(block)
            nodes.copy_(values.clamp_min(0))
            block.copy_(vectors)
        self.least, self.most = map(float, self.nodes.aminmax())

    def _as_lines(self, x: Tensor) -> Tensor:
        """Images (batch, channel, *spatial) as (line, value, batch)."""
        moved = x.movedim((1, self.axis, 0), (-3, -2, -1))
        return moved.reshape(-1, x.shape[1] * x.shape[self.axis], len(x))

    def _as_images(self, lines: Tensor, like: Tensor) -> Tensor:
        moved = lines.reshape(like.movedim((1, self.axis, 0), (-3, -2, -1)).shape)
        return moved.movedim((-3, -2, -1), (1, self.axis, 0)).contiguous()

    def apply(self, terms: Terms) -> Tensor:
        # The eigenvectors are read once for all the terms, since memory limits the speed.
        along = self._as_lines(torch.cat([x for _, x in terms])).mT @ self.vectors
        parts = zip(terms, along.chunk(len(terms), 1), strict=True)
        first, *others = (values[:, None] * own for (values, _), own in parts)
        return self._as_images((sum(others, first) @ self.vectors.mT).mT, terms[0][1])


def by_lines(times: Product, probe: Tensor) -> Lines | None:
    """H's spectrum, if it keeps rows or columns apart. `probe` is a random image (1, *shape)."""
    if min(probe.shape[-2:]) == 1:
        return None
    wanted = times(probe)
    for axis in -1, -2:
        # Just such a matrix commutes with giving each line a factor of its own.
        factors = probe[:, :1].narrow(axis, 0, 1)
        apart = (times(factors * probe) - factors * wanted).norm() <= AGREEMENT * wanted.norm()
        if apart and probe.numel() * probe.shape[1] * probe.shape[axis] <= MOST_ENTRIES:
            return Lines(times, probe, axis)
    return None
