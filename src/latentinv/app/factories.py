"""Operators and noise whose settings can name a file. A file takes the place of the numbers."""

import math

import torch

from latentinv.data.arrays import read_array
from latentinv.errors import InputError
from latentinv.limits import MOST_PIXELS
from latentinv.noise import GaussianNoise
from latentinv.operators import Blur, Matrix, Subsampling
from latentinv.tensors import Shape


def blur(shape: Shape, sigma: float | None, kernel: str | None, boundary: str) -> Blur:
    if kernel is None:
        return Blur(shape, sigma=sigma, boundary=boundary)
    return Blur(shape, kernel=read_array(kernel), boundary=boundary)


def subsampling(shape: Shape, keep: float, mask: str | None, seed: int) -> Subsampling:
    return Subsampling(shape, keep, None if mask is None else read_array(mask), seed)


def matrix(shape: Shape, path: str, key: str | None) -> Matrix:
    return Matrix(read_array(path, key), shape)


def white_noise(std: float) -> GaussianNoise:
    return GaussianNoise(std)


def diagonal_noise(
    std: float | list[float] | None, path: str | None, key: str | None
) -> GaussianNoise:
    if (std is None) == (path is None):
        raise InputError("give the standard deviations in either noise.std or noise.path")
    return GaussianNoise(std if path is None else read_array(path, key))


def correlated_noise(
    shape: tuple[int, ...], std: float, length: float, path: str | None, key: str | None
) -> GaussianNoise:
    """Without a file, correlation falls as exp(-distance / length) between array positions."""
    if path is not None:
        return GaussianNoise(covariance=read_array(path, key))
    if math.prod(shape) > MOST_PIXELS:
        raise InputError(
            f"correlated noise serves at most {MOST_PIXELS} measured values, not {shape}"
        )
    places = torch.stack(torch.unravel_index(torch.arange(math.prod(shape)), shape), 1).double()
    return GaussianNoise(covariance=std**2 * (-torch.cdist(places, places) / length).exp())
