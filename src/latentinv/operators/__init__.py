"""Forward maps from images to measurements."""

from latentinv.operators.adapters import adapt
from latentinv.operators.base import ForwardMap, LinearOperator, dot_test
from latentinv.operators.blur import Blur
from latentinv.operators.coils import CoilMRI
from latentinv.operators.combined import compose, stack
from latentinv.operators.downsampling import Downsampling
from latentinv.operators.matrix import Matrix, Sensing
from latentinv.operators.mri import MRI
from latentinv.operators.nonlinear import FourierMagnitude, Function, Transmission
from latentinv.operators.psf import MeasuredBlur
from latentinv.operators.subsampling import Identity, Subsampling
from latentinv.operators.tomography import FanBeam, Tomography
from latentinv.operators.uncertain import Parameter, Uncertain

__all__ = [
    "MRI",
    "Blur",
    "CoilMRI",
    "Downsampling",
    "FanBeam",
    "ForwardMap",
    "FourierMagnitude",
    "Function",
    "Identity",
    "LinearOperator",
    "Matrix",
    "MeasuredBlur",
    "Parameter",
    "Sensing",
    "Subsampling",
    "Tomography",
    "Transmission",
    "Uncertain",
    "adapt",
    "compose",
    "dot_test",
    "stack",
]
