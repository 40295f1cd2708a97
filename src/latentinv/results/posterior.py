"""A posterior as the files of a run folder."""

import zipfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from latentinv.atomic import atomic_path
from latentinv.errors import InputError
from latentinv.inference.measurement import Measurements
from latentinv.inference.posterior import IMAGES, VALUES, Posterior
from latentinv.inference.solver import stacked
from latentinv.inference.summary import LEVELS
from latentinv.noise import GaussianNoise
from latentinv.priors.trained import load_plain, load_prior
from latentinv.results.arrays import write_arrays
from latentinv.results.netcdf import read_draws, write_draws

FORMAT = 2


def save_posterior(posterior: Posterior, folder: Path, truth: Tensor | None = None) -> None:
    """Write `prior.ckpt`, `estimates.npz`, `posterior.nc` and, last, `model.pt`."""
    measurements, (lower, upper) = posterior.measurements, posterior.interval(0.9)
    arrays = {name: getattr(posterior, name) for name in IMAGES + VALUES}
    arrays |= {"lower": lower, "upper": upper, "observation": posterior.y, "levels": LEVELS}
    arrays |= {"converged": posterior.converged, "misfit": posterior.misfit}
    arrays |= {} if truth is None else {"truth": truth}
    posterior.prior.save(folder / "prior.ckpt")
    write_arrays(arrays, folder / "estimates.npz")
    write_draws(posterior, folder / "posterior.nc")
    model = {
        "format": FORMAT,
        "details": posterior.details,
        "adjusted": posterior.adjusted,
        "seed": posterior.seed,
        "seconds": posterior.seconds,
    }
    if measurements is not None:
        root, full = measurements.noise.root, measurements.noise.full
        model["noise"] = {"covariance": root @ root.T} if full else {"std": root}
        model["matrix"] = measurements.matrix
    with atomic_path(folder / "model.pt") as partial, partial.open("wb") as file:
        torch.save(model, file)


def load_posterior(folder: str | Path) -> Posterior:
    """Open the posterior in a run folder. It needs nothing from outside that folder."""
    folder = Path(folder)
    model = load_plain(folder / "model.pt", "file of a finished inversion", FORMAT)
    try:
        with np.load(folder / "estimates.npz") as file:
            arrays = {
                name: torch.from_numpy(file[name]) for name in (*IMAGES, *VALUES, "observation")
            }
        arrays |= read_draws(folder / "posterior.nc")
    except (OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"the run folder {folder} is damaged: {error}") from None
    y, measurements = arrays.pop("observation"), None
    if "matrix" in model:
        measurements = Measurements(y, model["matrix"], GaussianNoise(**model["noise"]))
    return Posterior.of(
        arrays | (stacked(model["localities"]) if model["format"] == 1 else model["details"]),
        y=y,
        prior=load_prior(folder / "prior.ckpt"),
        measurements=measurements,
        adjusted=model["adjusted"],
        seed=model["seed"],
        seconds=model["seconds"],
    )
