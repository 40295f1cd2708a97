"""π(z | y) for large images, evaluated through the operator."""

from collections.abc import Callable

import torch
from torch import Tensor

from latentinv.arrays.tensors import normal, stream
from latentinv.decoding import Decoder
from latentinv.inference.fixed_size.matrix_free.systems import MatrixFreeSystem
from latentinv.samplers.target import PROBE, Target
from latentinv.system.memory import chunk_size

# With more latents than this, a full metric would cost more than the sampling that it speeds up.
FULL_METRIC = 640
RANK = 256


class MatrixFreeTarget(Target):
    """The log likelihood -e' S⁻¹ e / 2 of the misfit e = `data` - A decode(z).

    `data` is (observation, row), and the observations share the `system`.
    """

    def __init__(
        self, decode: Decoder, dim: int, system: MatrixFreeSystem, data: Tensor, power: float = 1.0
    ) -> None:
        super().__init__(len(data), dim, data.device)
        self.decode, self.system, self.data = decode, system, data.to(system.like)
        # Each chunk reads all of a large S⁻¹, so it may outgrow the processor's cache.
        cached, batched = (
            chunk_size(max(system.operator.pixels // n, 1), data.device) for n in (1, 8)
        )
        self.operator, self._chunk = system.operator, max(cached, min(batched, 16))
        self.precision = system.precision if power > 1 - 1e-6 else system.blended(power)

    def blended(self, power: float) -> "MatrixFreeTarget":
        """Annealing adds white noise, so that chains fit the coarse features first.

        The residual is smooth, so S itself would have them fit the fine ones first, and freeze.
        """
        return MatrixFreeTarget(self.decode, self.dim, self.system, self.data, power)

    def subset(self, index: Tensor) -> "MatrixFreeTarget":
        return MatrixFreeTarget(self.decode, self.dim, self.system, self.data[index])

    @torch.no_grad()
    def measured(self, z: Tensor) -> Tensor:
        """A decode(z), (point, row), for latents (point, latent)."""
        parts = z.split(self._chunk)
        return torch.cat([self.operator.forward(self.decode(own).to(self.data)) for own in parts])

    def _each(
        self, function: Callable[[Tensor, Tensor], tuple[Tensor, ...]], z: Tensor
    ) -> list[Tensor]:
        """A `function` of latents and their data, in chunks that fit."""
        flat = z.flatten(0, 1)
        owners = torch.arange(len(flat), device=z.device) // z.shape[1]
        pairs = zip(flat.split(self._chunk), owners.split(self._chunk), strict=True)
        found = zip(*(function(own, self.data[owner]) for own, owner in pairs), strict=True)
        return [torch.cat(parts).unflatten(0, z.shape[:2]) for parts in found]

    def log_likelihood(self, z: Tensor) -> Tensor:
        def value(z: Tensor, data: Tensor) -> tuple[Tensor]:
            misfit = data - self.measured(z)
            return (_value(misfit, self.precision(misfit)),)

        return self._each(value, z)[0]

    def _vjp(self, decode: Decoder, z: Tensor, data: Tensor) -> tuple[Tensor, Tensor]:
        decoded, backward = decode.vjp(z)
        assert backward is not None
        misfit = data - self.operator.forward(decoded.to(data))
        weights = self.precision(misfit)
        return _value(misfit, weights), backward(self.operator.adjoint(weights).to(decoded))

    def value_and_gradient(self, z: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = self._each(lambda *own: self._vjp(self.decode, *own), z)
        return value, gradient

    def approximate_gradient(self, z: Tensor) -> Tensor:
        return self._each(lambda *own: self._vjp(self.decode.approximate or self.decode, *own), z)[
            1
        ]

    def slopes(self, z: Tensor) -> Tensor:
        """How the data change along each axis at one latent: (latent, row)."""
        axes = torch.eye(self.dim, device=z.device)
        return self.measured(z + PROBE * axes).sub_(self.measured(z[None])).div_(PROBE)

    def metric(self, z: Tensor) -> Tensor:
        """The Gauss-Newton matrix, or its stiffest part."""
        one = self._full_metric if self.dim <= FULL_METRIC else self._sketched_metric
        return torch.stack([one(own) for own in z.flatten(0, 1)]).unflatten(0, z.shape[:2])

    def _full_metric(self, z: Tensor) -> Tensor:
        slopes = self.slopes(z)
        rows = torch.cat([self.precision(part) @ slopes.T for part in slopes.split(64)])
        return (rows + rows.T).double() / 2

    def _sketched_metric(self, z: Tensor) -> Tensor:
        """Nyström's approximation from `RANK` directions, with its least curvature for the rest."""
        axes = torch.linalg.qr(normal(z, stream(0, "sketch", device=z.device), self.dim, RANK)).Q.T
        # With data that lie a step along an axis, the gradient is the matrix times that step.
        products = [
            self._vjp(self.decode, z.expand(len(part), -1), self.measured(z + PROBE * part))[1]
            for part in axes.split(self._chunk)
        ]
        images = torch.cat(products).double() / PROBE
        core = images @ axes.double().T
        values, vectors = torch.linalg.eigh((core + core.T) / 2)
        rows = (vectors * values.clamp_min(1e-4 * values[-1] + 1e-12).rsqrt()).T @ images
        _, sizes, stiff = torch.linalg.svd(rows, full_matrices=False)
        floor = sizes[-1].square()
        return stiff.T * (sizes.square() - floor) @ stiff + floor * torch.eye(self.dim).to(rows)


def _value(misfit: Tensor, weights: Tensor) -> Tensor:
    """In float64, since a sum over many rows is large beside its changes."""
    return (misfit * weights).sum(1, dtype=torch.float64) / -2
