"""S = Γ + A C A', the covariance of the data around a decoded image. Data are (batch, row)."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor, nn

from latentinv.arrays.tensors import normal, stream
from latentinv.linalg.covariance import Covariance
from latentinv.linalg.krylov import Product, block_solve, log_quadratic, orthonormaliser
from latentinv.linalg.products import product
from latentinv.problem.whitened import Sensor
from latentinv.system.memory import chunk_size

# Past this ratio of a typical eigenvalue of S to its least, float32 would lose the latter.
SINGLE_PRECISION = 1e4
PROBES = 128
BLOCK = 128
# Of the noise, for what a solve leaves unexplained in each datum.
SOLVED = 0.02
# Of their length, for the directions along which `precision` is made exact.
FOCUSED = 0.05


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
        probe = nn.functional.normalize(normal(self.like, generator, 1, sensor.size))
        self.stiffness = float(self.spread(probe).norm())
        """Roughly the root mean square of the eigenvalues of A C A'."""
        least = 1.0 if sensor.root is None else float(sensor.root.diagonal().min()) ** 2
        if (1 + self.stiffness) / least > SINGLE_PRECISION:
            self.like = self.like.double()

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

    def times(self, data: Tensor) -> Tensor:
        """S `data`."""
        root = self.sensor.root
        return self.spread(data) + (
            data if root is None else data @ root.to(data) @ root.T.to(data)
        )

    @abstractmethod
    def precision(self, misfit: Tensor) -> Tensor:
        """S⁻¹ `misfit`, or a fixed approximation, cheap enough for every gradient."""

    @abstractmethod
    def blended(self, share: float) -> Product:
        """The `precision` of `share` S + (1 - `share`) s I, with s a typical eigenvalue of S."""

    @abstractmethod
    def solve(self, misfit: Tensor) -> Tensor:
        """S⁻¹ `misfit`."""

    log_volume: tuple[float, float]
    """log det(S) / 2, and its standard error."""


class Factored(Marginal):
    """S is formed and inverted, which takes a product with C for each measured value."""

    def __init__(
        self, sensor: Sensor, covariance: Covariance | None, generator: torch.Generator
    ) -> None:
        super().__init__(sensor, covariance, generator)
        # In the order that LAPACK uses, so that it works in place.
        total = self.like.new_empty(sensor.size, sensor.size).T
        for index in torch.arange(sensor.size, device=sensor.device).split(BLOCK):
            total.T[index] = self.spread(nn.functional.one_hot(index, sensor.size).to(total))
        if sensor.root is None:
            total.diagonal().add_(1)
        else:
            total += sensor.root @ sensor.root.T
        total.diagonal().mul_(1 + 4 * torch.finfo(total.dtype).eps)
        root = torch.linalg.cholesky(total, out=total)
        self.log_volume = float(root.diagonal().double().log().sum()), 0.0
        self._inverse = torch.cholesky_inverse(root, out=root).T

    def solve(self, misfit: Tensor) -> Tensor:
        """The gain magnifies the rounding of a stiff inverse, so that is solved for too."""
        weights = self.precision(misfit)
        if self.stiffness < 100:
            return weights
        return weights + self.precision(misfit - self.times(weights))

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
        self._weight = 1.0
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

    def _guess(self, misfit: Tensor, weight: float = 1.0) -> Tensor:
        """S⁻¹ within the focus, and `weight` times the stand-in's inverse on what is left."""
        if not len(self._basis):
            return self._unit * self._filtered(misfit * self._unit, 1 / self._power)
        along = product(misfit, self._basis)
        rest = (misfit - product(along, self._transposed[1])) * self._unit
        rest = self._unit * self._filtered(rest, weight / self._power)
        return rest + product(along - product(rest, self._images), self._transposed[0])

    def precision(self, misfit: Tensor) -> Tensor:
        return misfit if self.covariance is None else self._guess(misfit, self._weight)

    def blended(self, share: float) -> Product:
        if self.covariance is None:
            return self.precision
        unit = (1 + share * (self._unit**-2 - 1)).rsqrt()
        response = 1 / (1 + share * (self._power - 1))
        return lambda misfit: unit * self._filtered(misfit * unit, response)

    def focus(self, directions: Tensor, tolerance: float = FOCUSED) -> None:
        """Make `precision` exact on the span of `directions` (count, row) too.

        What they had outside the focus shows how to weigh others of their kind there.
        """

        def done(x: Tensor, residual: Tensor, right: Tensor) -> Tensor:
            """S is at least the identity, so this bounds the error of x'right."""
            return residual.square().sum(1) <= tolerance**2 * (x * right).sum(1)

        for part in directions.split(BLOCK):
            rest = part - part @ self._basis.T @ self._images
            # What the focus holds already would leave only rounding.
            rest = rest[rest.norm(dim=1) > 1e-3 * part.norm(dim=1)]
            if not len(rest):
                continue
            found, images, _ = block_solve(self.times, self._guess, rest, done)
            self._weight = float((rest * found).sum() / (rest * self._guess(rest)).sum())
            basis, images = torch.cat([self._basis, found]), torch.cat([self._images, images])
            mixing = orthonormaliser(basis, images)
            self._basis, self._images = mixing @ basis, mixing @ images
            self._transposed = self._basis.T.contiguous(), self._images.T.contiguous()

    def solve(self, misfit: Tensor) -> Tensor:
        if self.exact:
            return misfit
        weights = []
        for part in misfit.split(BLOCK):
            found, _, solved = block_solve(self.times, self._guess, part, _in_noise)
            self.solved &= solved
            weights.append(found)
        return torch.cat(weights)

    @cached_property
    def log_volume(self) -> tuple[float, float]:  # type: ignore[override]
        """That of the stand-in, and a random estimate of the rest."""
        if self.exact:
            return 0.0, 0.0
        root = self._power.rsqrt()

        def whitened(data: Tensor) -> Tensor:
            spread = self.times(self._unit * self._filtered(data, root))
            return self._filtered(spread * self._unit, root)

        signs = normal(
            self.like, stream(0, "volume", device=root.device), 16, self.sensor.size
        ).sign()
        rest = log_quadratic(whitened, signs, steps=24) / 2
        mean_log = torch.fft.irfftn(self._power.log(), self._shape).flatten()[0]
        own = self.sensor.size * mean_log.double() / 2 - self._unit.double().log().sum()
        return float(own + rest.mean()), float(rest.std() / len(rest) ** 0.5)


def _in_noise(x: Tensor, residual: Tensor, right: Tensor) -> Tensor:
    return residual.square().mean(1) <= SOLVED**2
