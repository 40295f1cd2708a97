"""S = Γ + A C A', the covariance of the data around a decoded image. Data are (batch, row)."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor, nn

from latentinv.dense import product
from latentinv.inference.free.krylov import Product, block_solve, log_quadratic, orthonormaliser
from latentinv.inference.free.sensor import Sensor
from latentinv.memory import capacity, chunk_size
from latentinv.priors.structured import Covariance
from latentinv.tensors import normal

MOST_FACTORED = 4096
# Past this eigenvalue of S, float32 would lose the noise beside the residual.
SINGLE_PRECISION = 1e5
PROBES = 128
BLOCK = 128
# Of the noise, for what a solve leaves unexplained in each datum.
SOLVED = 0.02
# Of their length, for the directions along which `precision` is made exact.
FOCUSED = 0.03


class Marginal(ABC):
    """With no `covariance`, S is that of the noise. Its algebra is in the type of `like`."""

    exact = True
    """Whether `precision` is that of S itself."""
    solved = True
    """Whether every solve so far has reached its tolerance."""

    def __init__(
        self, sensor: Sensor, covariance: Covariance | None, generator: torch.Generator
    ) -> None:
        self.sensor, self.covariance = sensor, covariance
        self.pixels = torch.Size(sensor.operator.shape).numel()
        self.like = torch.empty(0, dtype=torch.float32, device=sensor.device)
        probe = normal(self.like, generator, 1, sensor.size)
        for _ in range(4):
            probe = self.spread(nn.functional.normalize(probe))
        self.top = float(probe.norm())
        """Roughly the largest eigenvalue of A C A'."""
        self.like = self.like if self.top < SINGLE_PRECISION else self.like.double()

    def chunked(self, function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
        """Each row passes through an image, and few of those fit the processor's cache."""
        size = chunk_size(2 * self.pixels, rows.device)
        return torch.cat([function(part) for part in rows.split(size)])

    def gain(self, weights: Tensor) -> Tensor:
        """C A' `weights`: the change of the image, if these are S⁻¹ times a misfit."""
        if self.covariance is None:
            return weights.new_zeros(len(weights), self.pixels)
        return self.covariance.times(self.sensor.back(weights))

    def spread(self, data: Tensor) -> Tensor:
        """A C A' `data`."""
        return self.chunked(lambda part: self.sensor.forward(self.gain(part)), data)

    @abstractmethod
    def precision(self, misfit: Tensor) -> Tensor:
        """S⁻¹ `misfit`, or a fixed approximation, cheap enough for every gradient."""

    @abstractmethod
    def blended(self, share: float) -> Product:
        """The `precision` of `share` S + (1 - `share`) s I, with s a typical eigenvalue of S."""

    def solve(self, misfit: Tensor) -> Tensor:
        """S⁻¹ `misfit`."""
        return self.precision(misfit)

    @abstractmethod
    def log_volume(self, generator: torch.Generator) -> tuple[float, float]:
        """log det(S) / 2, and its standard error."""


class Factored(Marginal):
    """S is formed and inverted, which takes a product with C for each measured value."""

    def __init__(
        self, sensor: Sensor, covariance: Covariance | None, generator: torch.Generator
    ) -> None:
        super().__init__(sensor, covariance, generator)
        identity = torch.eye(sensor.size, dtype=self.like.dtype, device=sensor.device)
        total = self.spread(identity).double()
        total += identity if sensor.root is None else sensor.root @ sensor.root.T
        total.diagonal().mul_(1 + 4 * torch.finfo(self.like.dtype).eps)
        root = torch.linalg.cholesky(total.lerp(total.T, 0.5))
        self._volume = float(root.diagonal().log().sum())
        self._inverse = torch.cholesky_inverse(root).to(self.like).contiguous()

    def precision(self, misfit: Tensor) -> Tensor:
        return product(misfit, self._inverse)

    @cached_property
    def _spectrum(self) -> tuple[Tensor, Tensor, Tensor]:
        values, vectors = torch.linalg.eigh(self._inverse)
        least = torch.finfo(values.dtype).eps * values[-1]
        return 1 / values.clamp_min(least), vectors.contiguous(), vectors.T.contiguous()

    def blended(self, share: float) -> Product:
        values, vectors, transposed = self._spectrum
        values = values.median().lerp(values, share)
        return lambda misfit: product(product(misfit, transposed) / values, vectors)

    def log_volume(self, generator: torch.Generator) -> tuple[float, float]:
        return self._volume, 0.0


class Iterative(Marginal):
    """S is only ever multiplied with. The noise is uncorrelated.

    A stand-in, diagonal times Fourier-diagonal, is fitted to draws of the data. It preconditions
    the solves, and serves as the `precision` away from the directions that it has a `focus` on.
    """

    def __init__(
        self, sensor: Sensor, covariance: Covariance | None, generator: torch.Generator
    ) -> None:
        super().__init__(sensor, covariance, generator)
        self.exact, self._shape = covariance is None, sensor.operator.output_shape
        self._axes = tuple(range(1, len(self._shape) + 1))
        self._basis = self._images = self.like.new_zeros(0, sensor.size)
        if covariance is not None:
            draws = self.chunked(
                lambda part: sensor.forward(covariance.sample(len(part), generator).to(self.like)),
                self.like.new_empty(PROBES),
            )
            self._unit = (1 + draws.square().mean(0)).rsqrt()
            spectra = torch.fft.rfftn((draws * self._unit).view(-1, *self._shape), dim=self._axes)
            self._power = spectra.abs().square().mean(0) / sensor.size + self._unit.square().mean()

    def _filtered(self, data: Tensor, response: Tensor) -> Tensor:
        spectra = torch.fft.rfftn(data.view(-1, *self._shape), dim=self._axes) * response
        return torch.fft.irfftn(spectra, self._shape, self._axes).flatten(1)

    def _times(self, data: Tensor) -> Tensor:
        return self.spread(data) + data

    def precision(self, misfit: Tensor) -> Tensor:
        if self.covariance is None:
            return misfit
        along = misfit @ self._basis.T
        rest = misfit.addmm(along, self._images, alpha=-1)
        rest = self._unit * self._filtered(rest * self._unit, 1 / self._power)
        return rest.addmm(along - rest @ self._images.T, self._basis)

    def blended(self, share: float) -> Product:
        if self.covariance is None:
            return self.precision
        unit = (1 + share * (self._unit**-2 - 1)).rsqrt()
        response = 1 / (1 + share * (self._power - 1))
        return lambda misfit: unit * self._filtered(misfit * unit, response)

    def focus(self, directions: Tensor) -> None:
        """Make `precision` exact on the span of `directions` (count, row) too."""
        for part in directions.split(BLOCK):
            found, images, _ = block_solve(self._times, self.precision, part, _in_focus)
            basis, images = torch.cat([self._basis, found]), torch.cat([self._images, images])
            mixing = orthonormaliser(basis, images)
            self._basis, self._images = mixing @ basis, mixing @ images

    def solve(self, misfit: Tensor) -> Tensor:
        if self.exact:
            return misfit
        weights = []
        for part in misfit.split(BLOCK):
            found, _, solved = block_solve(self._times, self.precision, part, _in_noise)
            self.solved &= solved
            weights.append(found)
        return torch.cat(weights)

    def log_volume(self, generator: torch.Generator) -> tuple[float, float]:
        """That of the stand-in, and a random estimate of the rest."""
        if self.exact:
            return 0.0, 0.0
        root = self._power.rsqrt()

        def whitened(data: Tensor) -> Tensor:
            spread = self._times(self._unit * self._filtered(data, root))
            return self._filtered(spread * self._unit, root)

        signs = normal(self.like, generator, 16, self.sensor.size).sign()
        rest = log_quadratic(whitened, signs, steps=24) / 2
        mean_log = torch.fft.irfftn(self._power.log(), self._shape).flatten()[0]
        own = self.sensor.size * mean_log.double() / 2 - self._unit.double().log().sum()
        return float(own + rest.mean()), float(rest.std() / len(rest) ** 0.5)


def _in_focus(x: Tensor, residual: Tensor, guess: Tensor, right: Tensor) -> Tensor:
    return (residual * guess).sum(1) <= FOCUSED**2 * (x * right).sum(1)


def _in_noise(x: Tensor, residual: Tensor, guess: Tensor, right: Tensor) -> Tensor:
    return residual.square().mean(1) <= SOLVED**2


def factored_bytes(rows: int) -> int:
    return 36 * rows**2


def is_factored(rows: int, device: torch.device) -> bool:
    """Whether forming S is cheaper than iterating, and fits with room to spare."""
    return rows <= MOST_FACTORED and 3 * factored_bytes(rows) < capacity(device)
