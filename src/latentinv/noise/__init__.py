"""Likelihoods of a measurement given its noise-free value."""

from latentinv.noise.base import Noise
from latentinv.noise.gaussian import GaussianNoise

__all__ = ["GaussianNoise", "Noise"]
