"""Forward maps from images to measurements."""

from latentinv.operators.base import ForwardMap, LinearOperator, dot_test
from latentinv.operators.blur import Blur
from latentinv.operators.matrix import Matrix, Sensing
from latentinv.operators.nonlinear import FourierMagnitude, Function, Transmission
from latentinv.operators.subsampling import Identity, Subsampling
from latentinv.operators.tomography import Tomography

__all__ = [
    "Blur",
    "ForwardMap",
    "FourierMagnitude",
    "Function",
    "Identity",
    "LinearOperator",
    "Matrix",
    "Sensing",
    "Subsampling",
    "Tomography",
    "Transmission",
    "dot_test",
]
