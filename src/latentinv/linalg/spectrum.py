"""Functions of a positive semidefinite matrix H over images, which is known by its products.

A function is given by its values at the `nodes`. Images are (batch, channel, height, width), and
volumes (batch, channel, depth, height, width).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from latentinv.linalg.krylov import Product, lanczos

Terms: TypeAlias = Sequence[tuple[Tensor, Tensor]]
"""Pairs of a function's values and the images that it is applied to."""

# Two products agree if they differ by less than this share, which float32 can just tell.
AGREEMENT = 2e-5
LANCZOS_STEPS = 24
# Up to so many distinct eigenvalues are found exactly, as in the means of blocks.
FEW = 5


class Spectrum(ABC):
    """The eigenvalues of H lie between `least` and `most`."""

    least: float
    most: float
    nodes: Tensor
    exact: bool = True
    """Whether the `nodes` are the eigenvalues themselves."""
    local: bool = False
    """Whether functions of H are cheap, and H measures some pixels or blocks and not others."""

    @abstractmethod
    def apply(self, terms: Terms) -> Tensor:
        """The sum of f(H) x over the `terms` (f, x)."""

    def resolve(self, width: float) -> None:  # noqa: B027
        """Prepare for functions that change over eigenvalues up to `width`, and slowly above."""


class Diagonal(Spectrum):
    """H is diagonal in the pixels, as for a mask, or in waves, as for a periodic blur."""

    def __init__(self, eigenvalues: Tensor, fourier: bool) -> None:
        self.nodes, self.local = eigenvalues.clamp_min(0), not fourier
        self.least, self.most = map(float, self.nodes.aminmax())

    def apply(self, terms: Terms) -> Tensor:
        if self.local:
            first, *others = (values * x for values, x in terms)
            return sum(others, first)
        sides = terms[0][1].shape[2:]
        first, *others = (values * torch.fft.rfftn(x, sides) for values, x in terms)
        return torch.fft.irfftn(sum(others, first), sides)


class Polynomial(Spectrum):
    """Any H. A function is replaced by a sum of Chebyshev polynomials on [0, `most`].

    The sum is exact if the `eigenvalues` are few and known. Otherwise it is fitted.
    """

    def __init__(self, times: Product, most: float, eigenvalues: Tensor | None = None) -> None:
        self.times, self.most = times, most
        self.exact = self.local = eigenvalues is not None
        self.least = 0.0 if eigenvalues is None else float(eigenvalues.min())
        if eigenvalues is not None:
            self._fit(eigenvalues, len(eigenvalues) - 1, torch.ones_like(eigenvalues))

    def resolve(self, width: float) -> None:
        if self.exact:
            return
        # This many terms keep the sampler's functions within 2% of a posterior standard deviation.
        ratio = self.most / width
        degree = math.ceil(math.sqrt(ratio) * (2 + math.log1p(ratio) / 4)) + 3
        angles = torch.linspace(0, math.pi, 3 * degree, dtype=torch.float64)
        nodes = self.most * (1 + angles.cos()) / 2
        # Where H is large, the images that it acts on are large too, and the posterior narrow.
        self._fit(nodes, degree, (1 + nodes / width) ** 1.5)

    def _fit(self, nodes: Tensor, degree: int, weights: Tensor) -> None:
        angles = (2 * nodes / self.most - 1).clamp(-1, 1).acos()
        basis = (angles[:, None] * torch.arange(degree + 1)).cos()
        self.nodes, self._to_coefficients = (
            nodes,
            torch.linalg.pinv(weights[:, None] * basis) * weights,
        )

    def apply(self, terms: Terms) -> Tensor:
        """Clenshaw's recurrence, which takes one product a degree for all the terms together."""
        coefficients = self._to_coefficients @ torch.stack([values for values, _ in terms], 1)
        total = later = None
        for order, row in reversed(list(enumerate(coefficients.tolist()))):
            new = terms[0][1] * row[0]
            for factor, (_, x) in zip(row[1:], terms[1:], strict=True):
                new.add_(x, alpha=factor)
            if total is not None:
                twice = 2 if order else 1
                new.add_(self.times(total), alpha=2 * twice / self.most).sub_(total, alpha=twice)
            total, later = new if later is None else new.sub_(later), total
        assert total is not None
        return total


def spectrum_of(times: Product, probe: Tensor) -> Spectrum:
    """The cheapest form that gives H's product with `probe`, a random image (1, *shape)."""
    wanted = times(probe)
    impulse = torch.zeros_like(probe)
    impulse.flatten(2)[..., 0] = 1
    for form in (
        Diagonal(times(torch.ones_like(probe)), fourier=False),
        Diagonal(torch.fft.rfftn(times(impulse), probe.shape[2:]).real, fourier=True),
    ):
        if (form.apply([(form.nodes, probe)]) - wanted).norm() <= AGREEMENT * wanted.norm():
            return form

    def flat(x: Tensor) -> Tensor:
        return times(x.view_as(probe)).flatten(1)

    small = lanczos(flat, probe.flatten(1).double(), LANCZOS_STEPS)[0].cpu()
    most = float(torch.linalg.eigvalsh(small)[-1])
    # The iteration breaks down once it has met every distinct eigenvalue.
    ended = (small.diagonal(-1)[:FEW] < 1e-7 * most).nonzero()
    if len(ended):
        count = int(ended[0]) + 1
        eigenvalues = torch.linalg.eigvalsh(small[:count, :count])
        eigenvalues = eigenvalues.where(eigenvalues > 1e-9 * most, 0)
        return Polynomial(times, float(eigenvalues[-1]), eigenvalues)
    # Lanczos' estimate is from below, and a polynomial explodes outside its interval.
    return Polynomial(times, 1.03 * most)
