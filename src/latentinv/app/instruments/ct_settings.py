"""Whether a config describes a raw CT scan. Like the schema, this module imports no torch."""

from pathlib import Path
from typing import Any

from latentinv.app.schema import Choice, Measured, Tomography
from latentinv.errors import InputError

FLAT_FRAMES = "exchange/data_white"
RAW_ONLY = {"flat": None, "rows": None, "angle_step": 1}


def with_flat_frames(settings: Measured, operator: Any) -> Measured:
    """The same, with the flat frames of a Data Exchange file. From then on, `flat` marks a scan.

    `operator` is that section of the config, which has not been checked yet.
    """
    target = operator.get("_target_") if isinstance(operator, dict) else None
    x_rays = issubclass(Choice.known.get(str(target), Choice), Tomography)
    if x_rays and settings.flat is None and _is_data_exchange(settings):
        settings = settings.model_copy(update={"flat": FLAT_FRAMES})
    given = [name for name, unset in RAW_ONLY.items() if getattr(settings, name) != unset]
    # A camera has dark frames too.
    given += ["dark"] * (settings.dark is not None and x_rays)
    if given and not x_rays:
        raise InputError(
            f"observations.{given[0]} is for raw CT scans, with operator=tomography, fan_beam or "
            "transmission"
        )
    if given and settings.flat is None:
        raise InputError(
            f"observations.{given[0]} is for raw counts; give their flat frames, or the count of "
            "a ray through air, as observations.flat"
        )
    return settings


def takes_noise_from_frames(settings: Measured, noise: Any) -> bool:
    """Whether the `noise` section leaves the level open, and the scan's own frames will give it."""
    if settings.flat is None or not isinstance(noise, dict):
        return False
    target = str(noise.get("_target_"))
    if target in Choice.known and any(word in target.lower() for word in ("poisson", "camera")):
        raise InputError(
            "with observations.flat the counts become line integrals, and the frames give each "
            "ray's noise; leave noise out"
        )
    return "simulated_std" in noise and noise.get("std") in (None, "auto")


def _is_data_exchange(settings: Measured) -> bool:
    path = Path(settings.path).expanduser()
    if path.suffix.lower() not in (".h5", ".hdf5", ".hdf"):
        return False
    if (settings.key or "exchange/data").strip("/") != "exchange/data":
        return False
    import h5py

    try:
        with h5py.File(path, "r", locking=False) as file:
            return FLAT_FRAMES in file
    except OSError as error:
        raise InputError(f"{path} cannot be read as an HDF5 file: {error}") from None
