"""Bayesian inverse problems with a learned prior.

Names load on first use, so that the command can answer `--help` without importing torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from latentinv import data as data
    from latentinv import operators as operators
    from latentinv import samplers as samplers
    from latentinv.errors import InputError as InputError
    from latentinv.inference.invert import TrustWarning as TrustWarning
    from latentinv.inference.invert import invert as invert
    from latentinv.inference.posterior import Posterior as Posterior
    from latentinv.inference.scoring import calibrate as calibrate
    from latentinv.inference.scoring import score as score
    from latentinv.inference.scoring import simulate as simulate
    from latentinv.noise import GaussianNoise as GaussianNoise
    from latentinv.priors.prior import Prior as Prior
    from latentinv.priors.trained import load_prior as load_prior
    from latentinv.results.posterior import load_posterior as load_posterior
    from latentinv.training.train import train as train

_PACKAGES = ("data", "operators", "samplers")
_HOMES = {
    "GaussianNoise": "noise",
    "InputError": "errors",
    "Posterior": "inference.posterior",
    "Prior": "priors.prior",
    "TrustWarning": "inference.invert",
    "calibrate": "inference.scoring",
    "invert": "inference.invert",
    "load_posterior": "results.posterior",
    "load_prior": "priors.trained",
    "score": "inference.scoring",
    "simulate": "inference.scoring",
    "train": "training.train",
}
__all__ = [*_PACKAGES, *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"latentinv.{name}")
    if name in _HOMES:
        return getattr(import_module(f"latentinv.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'latentinv' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
