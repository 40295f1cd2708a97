"""Two ways to solve S = Γ + A C A' that need no matrix over the pixels. Data are (batch, row)."""

from abc import abstractmethod
from functools import cached_property

import torch
from torch import Tensor, nn

from latentinv.arrays.tensors import normal, stream
from latentinv.errors import InputError
from latentinv.inference.fixed_size.linear_gaussian import LinearGaussian
from latentinv.linalg.covariance import Covariance
from latentinv.linalg.krylov import (
    Product,
    Solution,
    Stop,
    conjugate_gradients,
    log_quadratic,
    orthonormaliser,
)
from latentinv.linalg.products import product
from latentinv.problem.whitening import WeightedOperator
from latentinv.system.memory import in_chunks

# Past this ratio of a typical eigenvalue of S to its least, float32 would lose the latter.
SINGLE_PRECISION = 1e4
# Past this one, products that are themselves made in float32 leave S indefinite.
SINGLE_PRECISION_PRODUCTS = 1e6
# Past this one, as in tomography, S is stiff: iterating with it costs more than forming it.
STIFF = 100.0
# The preconditioner is fitted to so many draws of the data, which gives its variances to 12%.
PROBES = 128
# So many vectors are solved for together, in at most so many steps.
BLOCK, MOST_STEPS = 128, 400
# A solve stops when it leaves this share of the noise unexplained in each datum.
SOLVED = 0.02
# The relative error that is left along the directions where `precision` is made exact.
EXACT_ENOUGH = 0.05


class MatrixFreeSystem(LinearGaussian[WeightedOperator]):
    exact = True
    """Whether `precision` is that of S itself."""

    def __init__(
        self, operator: WeightedOperator, residual: Covariance | None, generator: torch.Generator
    ) -> None:
        super().__init__(operator, residual)
        self.like = torch.empty(0, dtype=torch.float32, device=operator.device)
        probe = nn.functional.normalize(normal(self.like, generator, 1, operator.rows))
        self.stiffness = float(self.residual_part(probe).norm())
        """Roughly the root mean square of the eigenvalues of A C A'."""
        root = operator.whitening.root
        least = 1.0 if root is None else float(root.diagonal().min()) ** 2
        if (1 + self.stiffness) / least > SINGLE_PRECISION:
            self.like = self.like.double()
        if self.stiffness > SINGLE_PRECISION_PRODUCTS and hasattr(
            operator.operator, "float32_only"
        ):
            factor = (self.stiffness / SINGLE_PRECISION_PRODUCTS) ** 0.5
            raise InputError(
                "a non-linear map is differentiated in float32, which cannot resolve so little "
                f"noise; state a level at least {factor:.2g} times as large, or use algebra=dense"
            )

    @abstractmethod
    def blended(self, share: float) -> Product:
        """The `precision` of `share` S + (1 - `share`) s I, with s a typical eigenvalue of S."""

    @property
    @abstractmethod
    def half_log_det(self) -> tuple[float, float]:
        """log det(S) / 2, and its standard error."""

    def log_normaliser(self) -> tuple[float, float]:
        value, error = self.half_log_det
        return self.operator.whitening.log_normaliser(decorrelated=False) - value, error


class Factored(MatrixFreeSystem):
    """S is formed and inverted, which takes a product with C for each measured value."""

    def __init__(
        self, operator: WeightedOperator, residual: Covariance | None, generator: torch.Generator
    ) -> None:
        super().__init__(operator, residual, generator)
        rows, noise_root = operator.rows, operator.whitening.root
        # In the order that LAPACK uses, so that it works in place.
        total = self.like.new_empty(rows, rows).T
        for index in torch.arange(rows, device=operator.device).split(BLOCK):
            total.T[index] = self.residual_part(nn.functional.one_hot(index, rows).to(total))
        if noise_root is None:
            total.diagonal().add_(1)
        else:
            total += noise_root @ noise_root.T
        total.diagonal().mul_(1 + 4 * torch.finfo(total.dtype).eps)
        root = torch.linalg.cholesky(total, out=total)
        self._half_log_det = float(root.diagonal().double().log().sum())
        self._inverse = torch.cholesky_inverse(root, out=root).T

    @property
    def half_log_det(self) -> tuple[float, float]:
        return self._half_log_det, 0.0

    def solve(self, data: Tensor) -> Tensor:
        """C A' magnifies the rounding of a stiff inverse, so a step of refinement removes that."""
        weights = self.precision(data)
        if self.stiffness < STIFF:
            return weights
        return weights + self.precision(data - self.covariance_times(weights))

    def precision(self, data: Tensor) -> Tensor:
        return product(data, self._inverse)

    @cached_property
    def _spectrum(self) -> tuple[Tensor, Tensor, Tensor]:
        values, vectors = torch.linalg.eigh(self._inverse)
        least = torch.finfo(values.dtype).eps * values[-1]
        return 1 / values.clamp_min(least), vectors.contiguous(), vectors.T.contiguous()

    def blended(self, share: float) -> Product:
        values, vectors, transposed = self._spectrum
        values = values.median().lerp(values, share)
        return lambda data: product(product(data, transposed) / values, vectors)


class Iterative(MatrixFreeSystem):
    """S is only ever multiplied with, in block conjugate gradients. The noise is uncorrelated.

    The preconditioner is a diagonal times a matrix that is diagonal in Fourier space, fitted to
    draws of the data. It also serves as the `precision`, outside a subspace on which that has been
    made exact. This is the balancing preconditioner of Mandel (1993).
    """

    def __init__(
        self, operator: WeightedOperator, residual: Covariance | None, generator: torch.Generator
    ) -> None:
        super().__init__(operator, residual, generator)
        self.exact, self._shape = residual is None, operator.operator.output_shape
        self._axes = tuple(range(1, len(self._shape) + 1))
        # A basis of the subspace that is orthonormal under S, and its products with S.
        self._basis = self._images = self.like.new_zeros(0, operator.rows)
        self._weight_outside = 1.0
        if residual is not None:
            draws = in_chunks(
                lambda part: operator.forward(residual.sample(len(part), generator).to(self.like)),
                self.like.new_empty(PROBES),
                2 * operator.pixels,
            )
            self._unit = (1 + draws.square().mean(0)).rsqrt()
            spectra = torch.fft.rfftn((draws * self._unit).view(-1, *self._shape), dim=self._axes)
            self._power = (
                spectra.abs().square().mean(0) / operator.rows + self._unit.square().mean()
            )

    def _filtered(self, data: Tensor, response: Tensor) -> Tensor:
        spectra = torch.fft.rfftn(data.view(-1, *self._shape), dim=self._axes) * response
        return torch.fft.irfftn(spectra, self._shape, self._axes).flatten(1)

    def _preconditioned(self, data: Tensor, weight: float = 1.0) -> Tensor:
        """S⁻¹ within the subspace, and `weight` times the fitted inverse on what is left."""
        if not len(self._basis):
            return self._unit * self._filtered(data * self._unit, 1 / self._power)
        along = product(data, self._basis)
        rest = (data - product(along, self._transposed[1])) * self._unit
        rest = self._unit * self._filtered(rest, weight / self._power)
        return rest + product(along - product(rest, self._images), self._transposed[0])

    def _solution(self, data: Tensor, stop: Stop) -> Solution:
        times, guess = self.covariance_times, self._preconditioned
        return conjugate_gradients(times, data, MOST_STEPS, None, guess, stop, block=True)

    def precision(self, data: Tensor) -> Tensor:
        return data if self.exact else self._preconditioned(data, self._weight_outside)

    def blended(self, share: float) -> Product:
        if self.exact:
            return self.precision
        unit = (1 + share * (self._unit**-2 - 1)).rsqrt()
        response = 1 / (1 + share * (self._power - 1))
        return lambda data: unit * self._filtered(data * unit, response)

    def make_exact_along(self, directions: Tensor, tolerance: float = EXACT_ENOUGH) -> None:
        """Add the span of `directions` (count, row) to the subspace where `precision` is exact.

        The ratio of their exact to their approximate quadratic form also rescales `precision` on
        the rest of the space, where later misfits will be of the same kind.
        """

        def stop(x: Tensor, residual: Tensor, right: Tensor) -> Tensor:
            """S is at least the identity, so this bounds the error of x'right."""
            return residual.square().sum(1) <= tolerance**2 * (x * right).sum(1)

        for part in directions.split(BLOCK):
            rest = part - part @ self._basis.T @ self._images
            # What the subspace holds already would leave only rounding.
            rest = rest[rest.norm(dim=1) > 1e-3 * part.norm(dim=1)]
            if not len(rest):
                continue
            found, left, _ = self._solution(rest, stop)
            guessed = self._preconditioned(rest)
            self._weight_outside = float((rest * found).sum() / (rest * guessed).sum())
            basis, images = torch.cat([self._basis, found]), torch.cat([self._images, rest - left])
            mixing = orthonormaliser(basis, images)
            self._basis, self._images = mixing @ basis, mixing @ images
            self._transposed = self._basis.T.contiguous(), self._images.T.contiguous()

    def solve(self, data: Tensor) -> Tensor:
        """Vectors may share most of their value. Their differences are then solved for apart, and
        keep their accuracy."""
        if self.exact:
            return data
        weights = []
        for part in data.split(BLOCK):
            centre = part.mean(0, keepdim=True)
            size = (part - centre).square().mean().sqrt().clamp(1e-12, 1)
            found = self._solution(torch.cat([centre, (part - centre) / size]), _within_noise)
            self.solved &= found.solved
            weights.append(found.x[:1] + found.x[1:] * size)
        return torch.cat(weights)

    @cached_property
    def half_log_det(self) -> tuple[float, float]:
        """That of the preconditioner, and the rest by stochastic Lanczos quadrature (Ubaru, Chen
        and Saad, 2017)."""
        if self.exact:
            return 0.0, 0.0
        root, rows = self._power.rsqrt(), self.operator.rows

        def preconditioned(data: Tensor) -> Tensor:
            spread = self.covariance_times(self._unit * self._filtered(data, root))
            return self._filtered(spread * self._unit, root)

        signs = normal(self.like, stream(0, "volume", device=root.device), 16, rows).sign()
        rest = log_quadratic(preconditioned, signs, steps=24) / 2
        mean_log = torch.fft.irfftn(self._power.log(), self._shape).flatten()[0]
        own = rows * mean_log.double() / 2 - self._unit.double().log().sum()
        return float(own + rest.mean()), float(rest.std() / len(rest) ** 0.5)


def _within_noise(x: Tensor, residual: Tensor, right: Tensor) -> Tensor:
    return residual.square().mean(1) <= SOLVED**2
