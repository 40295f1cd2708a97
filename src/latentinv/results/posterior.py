"""A posterior as the files of a run folder."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from latentinv.diagnostics.accuracy import Failure
from latentinv.errors import InputError
from latentinv.inference.plan import Plan
from latentinv.inference.posterior import Posterior
from latentinv.inference.results import KeptDraws, Results
from latentinv.inference.summary import LEVELS
from latentinv.noise import GaussianNoise
from latentinv.priors.checkpoint import load_plain, read_checkpoint, refuse_foreign, weights_digest
from latentinv.priors.trained import load_prior
from latentinv.problem.matrices import Measurements
from latentinv.results.arrays import write_arrays
from latentinv.results.joining import joined
from latentinv.results.nested import read_json
from latentinv.results.netcdf import check_draws, read_draws, write_draws
from latentinv.results.shards import find_shards
from latentinv.system.checkpointing import save_plain
from latentinv.system.trust import Trust

FORMAT = 4
# The results in `estimates.npz` that every release has written.
ESTIMATES = (
    *("mean", "map", "std", "bounds", "draws", "rhat", "ess", "made"),
    *("log_evidence", "log_evidence_error", "p_value"),
)


def save_posterior(
    posterior: Posterior, folder: str | Path, *, examples: bool = False, **extras: Any
) -> None:
    """Write `prior.ckpt`, `estimates.npz`, `posterior.nc` and `model.pt`.

    `extras` go into `estimates.npz`. The prior has to be one that has a checkpoint, and its
    example images are written only with `examples`. An earlier result of this function is replaced.
    A folder with other files of these names, or with a job's finished results, is refused.
    """
    folder = Path(folder)
    _refuse_occupied(folder, posterior)
    measurements, (lower, upper) = posterior.measurements, posterior.interval(0.9)
    arrays = {name: getattr(posterior, name) for name in (*ESTIMATES, "mc_error")}
    arrays |= {"lower": lower, "upper": upper, "observation": posterior.y, "levels": LEVELS}
    arrays |= {"converged": posterior.converged, "misfit": posterior.misfit}
    arrays |= {} if posterior.results.tau is None else {"tau": posterior.results.tau}
    arrays |= {"shapes": posterior.shapes} if posterior.unpadded else {}
    arrays |= extras | ({"names": np.array(posterior.names)} if posterior.names else {})
    posterior.prior.save(folder / "prior.ckpt", examples)
    write_arrays(arrays, folder / "estimates.npz")
    write_draws(posterior, folder / "posterior.nc")
    model = {
        "format": FORMAT,
        "details": posterior.details | {"mc_error": posterior.mc_error},
        "unpadded": [own.tensors() for own in posterior.unpadded],
        "plan": posterior.plan and vars(posterior.plan),
        "adjusted": posterior.adjusted,
        "seed": posterior.seed,
        "names": list(map(str, posterior.names)),
        "seconds": posterior.seconds,
    }
    if measurements is not None:
        root, full = measurements.noise.root, measurements.noise.full
        model["noise"] = {"covariance": root @ root.T} if full else {"std": root}
        model["matrix"], model["rows"] = measurements.matrix, measurements.rows
    save_plain(model, folder / "model.pt")


def _refuse_occupied(folder: Path, posterior: Posterior) -> None:
    """Check every file before the first is written, so that a refusal changes nothing."""
    checkpoint, status = folder / "prior.ckpt", _job_status(folder)
    if status == "finished":
        raise InputError(f"{folder} holds the results of a finished job; choose another folder")
    refuse_foreign(checkpoint, read_checkpoint)
    refuse_foreign(folder / "estimates.npz", _check_estimates)
    refuse_foreign(folder / "posterior.nc", check_draws)
    refuse_foreign(folder / "model.pt", _read_model)
    # A checkpoint that is part of no posterior may be the only copy of a trained prior.
    alone = checkpoint.exists() and not (folder / "model.pt").exists() and status != "running"
    digest = getattr(posterior.prior, "digest", None)
    if alone and weights_digest(read_checkpoint(checkpoint)) != digest:
        raise InputError(f"{checkpoint} is another prior; choose another folder, or remove it")


def _job_status(folder: Path) -> str | None:
    try:
        record = read_json(folder / "run.json")
    except (OSError, ValueError):
        return None
    return record.get("status") if isinstance(record, dict) and "format" in record else None


def _check_estimates(path: Path) -> None:
    names = set()
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as file:
            names = {name.removesuffix(".npy") for name in file.namelist()}
    if not {"mean", "map", "observation", "levels", "converged"} <= names:
        raise InputError(f"{path} does not hold latentinv's estimates")


def _read_model(path: Path) -> dict[str, Any]:
    model = load_plain(path, "file of a finished inversion", FORMAT)
    if not {"adjusted", "seed", "seconds"} <= model.keys():
        raise InputError(f"{path} is not a latentinv file of a finished inversion")
    return model


def load_posterior(folder: str | Path, trust: Trust = ()) -> Posterior:
    """Open the posterior in a run folder, or in the shards under a sweep's folder, as one.

    It needs nothing from outside that folder. `trust` names networks that are not latentinv's, as
    for `load_prior`.
    """
    folder = Path(folder)
    if not (folder / "model.pt").exists() and any(folder.glob("*/run.json")):
        return joined([_loaded(shard, trust) for shard in find_shards(folder)])
    return _loaded(folder, trust)


def _loaded(folder: Path, trust: Trust) -> Posterior:
    model = _read_model(folder / "model.pt")
    try:
        with np.load(folder / "estimates.npz") as file:
            names = *ESTIMATES, "observation", "converged"
            arrays = {name: torch.from_numpy(file[name]) for name in names}
        arrays |= read_draws(folder / "posterior.nc")
    except (OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"the run folder {folder} is damaged: {error}") from None
    y, measurements = arrays.pop("observation"), None
    if "matrix" in model:
        measurements = Measurements(
            y, model["matrix"], GaussianNoise(**model["noise"]), model.get("rows")
        )
    return Posterior(
        Results.from_tensors(arrays | _details(model, arrays["converged"])),
        y=y,
        prior=load_prior(folder / "prior.ckpt", trust),
        plan=Plan(**model["plan"]) if model.get("plan") else None,
        measurements=measurements,
        adjusted=model["adjusted"],
        seed=model["seed"],
        names=tuple(model.get("names", ())),
        seconds=model["seconds"],
        unpadded=tuple(map(KeptDraws.from_tensors, model.get("unpadded", ()))),
    )


def _details(model: dict[str, Any], converged: Tensor) -> dict[str, Tensor]:
    """The results in `model.pt`, as the newest format has them.

    Before format 4, the verdict rested on R-hat and no Monte Carlo error was measured. Such a run
    keeps the verdict that it was given.
    """
    if model["format"] == 1:
        each = model["localities"]
        details = {name: torch.stack([own[name] for own in each]) for name in (each or [{}])[0]}
    else:
        details = model["details"]
    if model["format"] < 4:
        details |= {"failure": ~converged * int(Failure.MEAN)}
        details |= {"mc_error": torch.full(converged.shape, torch.nan)}
        details |= {"missed_modes": details["rivals"]} if "rivals" in details else {}
    return details
