"""`posterior.nc`: latent draws and sampler statistics, laid out as ArviZ expects."""

from pathlib import Path

import h5netcdf
import numpy as np
import torch
from torch import Tensor

from latentinv.diagnostics.convergence import chain_groups
from latentinv.errors import InputError
from latentinv.inference.posterior import Posterior
from latentinv.system.atomic import atomic_buffer

AXES = ("chain", "draw", "observation", "latent")


def write_draws(posterior: Posterior, path: Path) -> None:
    groups = {
        "posterior": {"z": posterior.z},
        "sample_stats": {"lp": -posterior.potential, "acceptance_rate": posterior.acceptance},
    }
    with atomic_buffer(path) as partial, h5netcdf.File(partial, "w") as file:
        for title, variables in groups.items():
            group = file.create_group(title)
            group.attrs["inference_library"] = "latentinv"
            group.attrs["adjusted"] = int(bool(posterior.adjusted))
            for name, values in variables.items():
                ordered = values.movedim(0, 2)
                axes = AXES[: ordered.ndim]
                for axis, size in zip(axes, ordered.shape, strict=True):
                    if axis not in group.dimensions:
                        group.dimensions[axis] = size
                        group.create_variable(axis, (axis,), data=np.arange(size))
                variable = group.create_variable(name, axes, np.float32)
                variable.attrs["coordinates"] = "group"
                # A chain at a time, so that reordering the axes never copies all of the draws.
                for chain, draws in enumerate(ordered):
                    variable[chain] = draws.numpy()
            group.create_variable("group", ("chain",), data=chain_groups(len(ordered)).numpy())


def check_draws(path: Path) -> None:
    """Refuse a file that `write_draws` did not write."""
    with h5netcdf.File(path, "r", phony_dims="sort") as file:
        group = file.groups.get("posterior")
        if group is None or group.attrs.get("inference_library") != "latentinv":
            raise InputError(f"{path} does not hold latentinv's draws")


def read_draws(path: Path) -> dict[str, Tensor]:
    """A `Posterior`'s `z`, `potential` and `acceptance`."""
    with h5netcdf.File(path, "r") as file:
        z, lp, acceptance = (
            torch.from_numpy(file[name][...]).movedim(2, 0).contiguous()
            for name in ("posterior/z", "sample_stats/lp", "sample_stats/acceptance_rate")
        )
    return {"z": z, "potential": -lp, "acceptance": acceptance}
