"""Bayesian inverse problems with a learned prior.

Names load on first use, so that the command can answer `--help` without importing torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from latentinv import baselines as baselines
    from latentinv import data as data
    from latentinv import mri as mri
    from latentinv import operators as operators
    from latentinv import samplers as samplers
    from latentinv.data.places import read_images as read_images
    from latentinv.data.scans import read_scan as read_scan
    from latentinv.errors import InputError as InputError
    from latentinv.inference.forecast import forecast as forecast
    from latentinv.inference.invert import TrustWarning as TrustWarning
    from latentinv.inference.invert import invert as invert
    from latentinv.inference.noise_level import estimate_noise as estimate_noise
    from latentinv.inference.parameters.estimate import estimate_operator as estimate_operator
    from latentinv.inference.posterior import Posterior as Posterior
    from latentinv.inference.scoring import calibrate as calibrate
    from latentinv.inference.scoring import score as score
    from latentinv.inference.scoring import simulate as simulate
    from latentinv.noise import AdditiveNoise as AdditiveNoise
    from latentinv.noise import CameraNoise as CameraNoise
    from latentinv.noise import GaussianNoise as GaussianNoise
    from latentinv.noise import LaplaceNoise as LaplaceNoise
    from latentinv.noise import Noise as Noise
    from latentinv.noise import PoissonNoise as PoissonNoise
    from latentinv.noise.camera_calibration import estimate_camera as estimate_camera
    from latentinv.priors.density import DensityPrior as DensityPrior
    from latentinv.priors.prior import Prior as Prior
    from latentinv.priors.trained import load_prior as load_prior
    from latentinv.reporting.dashboard.writing import compare as compare
    from latentinv.results.export import export as export
    from latentinv.results.posterior import load_posterior as load_posterior
    from latentinv.results.posterior import save_posterior as save_posterior
    from latentinv.training.decoder import fit_prior as fit_prior
    from latentinv.training.scan_units import scaled_to_scan as scaled_to_scan
    from latentinv.training.train import train as train
    from latentinv.training.train import train_autoencoder as train_autoencoder
    from latentinv.training.unet.train import train_unet as train_unet

_PACKAGES = ("baselines", "data", "mri", "operators", "samplers")
_HOMES = {
    "AdditiveNoise": "noise",
    "CameraNoise": "noise",
    "DensityPrior": "priors.density",
    "GaussianNoise": "noise",
    "InputError": "errors",
    "LaplaceNoise": "noise",
    "Noise": "noise",
    "PoissonNoise": "noise",
    "Posterior": "inference.posterior",
    "Prior": "priors.prior",
    "TrustWarning": "inference.invert",
    "calibrate": "inference.scoring",
    "compare": "reporting.dashboard.writing",
    "estimate_camera": "noise.camera_calibration",
    "estimate_noise": "inference.noise_level",
    "estimate_operator": "inference.parameters.estimate",
    "export": "results.export",
    "fit_prior": "training.decoder",
    "forecast": "inference.forecast",
    "invert": "inference.invert",
    "load_posterior": "results.posterior",
    "load_prior": "priors.trained",
    "read_images": "data.places",
    "read_scan": "data.scans",
    "save_posterior": "results.posterior",
    "scaled_to_scan": "training.scan_units",
    "score": "inference.scoring",
    "simulate": "inference.scoring",
    "train": "training.train",
    "train_autoencoder": "training.train",
    "train_unet": "training.unet.train",
}
__all__ = [*_PACKAGES, *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("latentinv")
    if name in _PACKAGES:
        return import_module(f"latentinv.{name}")
    if name in _HOMES:
        return getattr(import_module(f"latentinv.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'latentinv' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
