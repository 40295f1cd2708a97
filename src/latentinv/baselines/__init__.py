"""Other methods' reconstructions. Each takes a `Problem` and returns an `Estimate`."""

from latentinv.baselines.autoencoder import Autoencoder, autoencoder
from latentinv.baselines.dpir import dpir
from latentinv.baselines.external import external
from latentinv.baselines.fbp import fbp
from latentinv.baselines.gaussian import gaussian
from latentinv.baselines.lucy import richardson_lucy
from latentinv.baselines.problem import Estimate, NotApplicable, Problem
from latentinv.baselines.spectral import minimum_norm, tsvd
from latentinv.baselines.tikhonov import tikhonov
from latentinv.baselines.tv import tv
from latentinv.baselines.unet import UNet, unet

__all__ = [
    "Autoencoder",
    "Estimate",
    "NotApplicable",
    "Problem",
    "UNet",
    "autoencoder",
    "dpir",
    "external",
    "fbp",
    "gaussian",
    "minimum_norm",
    "richardson_lucy",
    "tikhonov",
    "tsvd",
    "tv",
    "unet",
]
