"""Covariances over all the pixels of an image."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from latentinv.arrays.tensors import Array, Shape, finite_tensor, image_shape
from latentinv.errors import InputError
from latentinv.limits import DENSE_PIXELS
from latentinv.linalg.covariance import Modulated, padded_size, stationary
from latentinv.noise.gaussian import check_symmetric

JITTER = 1e-5
STATIONARY_IMAGES = 5000
MOST_VALUES = 2**25
WRAP = 32


def _lags(residuals: Tensor, size: tuple[int, int]) -> Tensor:
    """The autocovariance (channel, channel, *size) on a periodic grid, lag zero first."""
    spectra = (torch.fft.rfft2(part, size) for part in residuals.split(64))
    cross = sum(torch.einsum("nahw,nbhw->abhw", own, own.conj()) for own in spectra)
    return torch.fft.irfft2(cross, size) / residuals[:, 0].numel()


def _spread(variance: Tensor, count: int) -> Tensor:
    """A pixel that was still in these few images need not be still in the next."""
    return (variance + 10 * variance.mean() / count + JITTER).sqrt()


def stationary_covariance(residuals: Tensor) -> Tensor:
    """A covariance (pixel, pixel) that depends on the lag alone, from (image, *shape)."""
    _, channels, height, width = residuals.shape
    table = _lags(residuals, (2 * height, 2 * width))
    channel, row, column = torch.unravel_index(
        torch.arange(channels * height * width, device=residuals.device), residuals.shape[1:]
    )
    return table[channel[:, None], channel, row[:, None] - row, column[:, None] - column]


def _blends(residuals: Tensor, shares: list[float]) -> list[Tensor]:
    """The sample covariance, moved by each share towards a stationary one of the same variances."""
    flat = residuals.flatten(1)
    sample = flat.T @ flat / len(flat)
    variance = sample.diagonal()
    spread = _spread(variance, len(flat))
    smooth = stationary_covariance(residuals[:STATIONARY_IMAGES] / spread.view(residuals.shape[1:]))
    unit = smooth.diagonal().clamp_min(1e-12).rsqrt() * spread
    smooth = unit[:, None] * smooth * unit
    jitter = torch.full_like(variance, JITTER).diag()
    return [sample.lerp(smooth, share) + jitter for share in shares]


def fit_covariance(residuals: Tensor) -> Tensor:
    """The second moment (pixel, pixel) of `residuals` (image, *shape), shrunk as far as pays.

    The amount of shrinkage is the one under which a fifth of the images, set aside, is likeliest.
    """
    residuals = residuals.double()
    shares = [1.0, 0.8, 0.5, 0.3, 0.15, 0.05, 0.01]
    aside = len(residuals) // 5
    if not aside:
        return _blends(residuals, shares[:1])[0].float()

    def score(covariance: Tensor) -> float:
        root = torch.linalg.cholesky(covariance)
        white = torch.linalg.solve_triangular(root, residuals[:aside].flatten(1).T, upper=False)
        return float(white.square().sum() / (2 * aside) + root.diagonal().log().sum())

    scores = [score(blend) for blend in _blends(residuals[aside:], shares)]
    return _blends(residuals, [shares[scores.index(min(scores))]])[0].float()


def fit_global(residuals: Tensor) -> Tensor | dict[str, Tensor]:
    """The global residual's covariance as a checkpoint holds it.

    Where a matrix is too large, each pixel's `spread` modulates a stationary correlation, `lags`.
    """
    if residuals[0].numel() <= DENSE_PIXELS:
        return fit_covariance(residuals).cpu()
    spread = _spread(residuals.square().mean(0), len(residuals))
    lags = _lags(residuals / spread, padded_size(spread.shape, WRAP))
    unit = lags[..., 0, 0].diagonal().clamp_min(1e-12).rsqrt()
    return {"spread": spread.cpu(), "lags": (lags * unit.outer(unit)[..., None, None]).cpu()}


def global_residual(stored: Tensor | dict[str, Tensor], scale: float) -> Tensor | Modulated:
    """What `fit_global` gave, for images that are `scale` times as large."""
    if isinstance(stored, Tensor):
        return stored.double() * scale**2
    shape, spread = image_shape(stored["spread"].shape), stored["spread"].flatten()
    return stationary(shape, torch.full_like(spread, JITTER), spread, stored["lags"]).scaled(scale)


def moment_images(shape: Sequence[int]) -> int:
    """How many images `fit_moments` uses at most."""
    return max(MOST_VALUES // math.prod(shape), 1000)


def fit_moments(images: Tensor) -> tuple[Tensor, Tensor]:
    """The mean (pixel,) and the covariance of images (image, *shape) in any unit, in float64."""
    images = images[: moment_images(images.shape[1:])].double()
    mean = images.mean(0)
    scale = 4 * float((images - mean).std()) or 1.0
    return mean.flatten(), fit_covariance((images - mean) / scale).double() * scale**2


def checked_residual(values: Array, shape: Shape) -> Tensor | Modulated:
    """A user's residual: a covariance (pixel, pixel), or the variances (pixel,) on its diagonal."""
    residual, pixels = finite_tensor(values, "residual").cpu(), math.prod(shape)
    if residual.shape != (pixels,):
        return checked_covariance(residual, pixels, "residual")
    if (residual < 0).any():
        raise InputError("residual has negative variances")
    if pixels <= DENSE_PIXELS:
        return residual.diag()
    return Modulated(shape, residual, residual.new_zeros(0, pixels), [])


def checked_covariance(values: Array, pixels: int, name: str) -> Tensor:
    """A user's covariance (pixel, pixel), which may be singular."""
    matrix = finite_tensor(values, name).cpu()
    if matrix.shape != (pixels, pixels):
        raise InputError(f"{name} must be {pixels} x {pixels}, got {tuple(matrix.shape)}")
    check_symmetric(matrix, name)
    slack = 1e-5 * matrix.double().abs().max() + 1e-300
    if torch.linalg.cholesky_ex(matrix.double() + slack * torch.eye(pixels)).info:
        raise InputError(f"{name} is not positive semidefinite")
    return matrix
