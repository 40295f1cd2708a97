"""Likelihoods of a measurement given its noise-free value."""

from latentinv.noise.additive import AdditiveNoise, LaplaceNoise
from latentinv.noise.base import Noise
from latentinv.noise.camera import CameraNoise
from latentinv.noise.gaussian import GaussianNoise
from latentinv.noise.poisson import PoissonNoise

__all__ = ["AdditiveNoise", "CameraNoise", "GaussianNoise", "LaplaceNoise", "Noise", "PoissonNoise"]
