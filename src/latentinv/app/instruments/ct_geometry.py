"""The settings of an X-ray operator that have to be looked up before it can be built."""

import math
from pathlib import Path
from typing import Any

from latentinv import operators
from latentinv.app.schema import Choice, FanBeam, Measured, Tomography
from latentinv.arrays.tensors import Shape
from latentinv.data.scans import Scan, read_angles, read_scan
from latentinv.errors import InputError
from latentinv.operators.rotation_axis import find_centre

# A job builds its operator again for each trial of a parameter, so the last scan is kept.
_last: list[tuple[Measured, Scan]] = []


def with_geometry(choice: Choice, measured: Measured | None, shape: Shape) -> Choice:
    """The same with its angles as a list, and a raw scan's detectors and, if unset, its axis."""
    if not isinstance(choice, Tomography):
        return choice
    changes: dict[str, Any] = {"centre": choice.centre or 0.0}
    radians = bool(measured and measured.radians)
    if measured and measured.flat is not None:
        scan = scan_of(measured, choice)
        changes |= {"angles": scan.angles.tolist(), "detectors": scan.detectors}
        if choice.centre is None:
            changes["centre"] = found_centre(scan, choice, shape)
    elif isinstance(choice.angles, str):
        beside = Path(measured.path).expanduser() if measured else None
        changes["angles"] = read_angles(choice.angles, beside, radians).tolist()
    elif isinstance(choice.angles, list) and radians:
        changes["angles"] = list(map(math.degrees, choice.angles))
    return choice.model_copy(update=changes)


def scan_of(settings: Measured, choice: Tomography) -> Scan:
    """The scan that a job's `settings` name, with the angles of its operator."""
    if not _last or _last[0][0] is not settings:
        _last[:] = [(settings, _read(settings, choice))]
    return _last[0][1]


def found_centre(scan: Scan, choice: Tomography, shape: Shape) -> float:
    """The axis that the views show. Building an operator is quick, until something is projected."""
    known: dict[str, Any] = {"angles": scan.angles, "detectors": scan.detectors, "centre": 0.0}
    if isinstance(choice, FanBeam):
        return find_centre(operators.FanBeam(shape, **choice.arguments | known), scan.y)
    return find_centre(operators.Tomography(shape, **known), scan.y)


def _read(settings: Measured, choice: Tomography) -> Scan:
    fan = isinstance(choice, FanBeam)
    if isinstance(choice, FanBeam) and not (choice.source_origin and choice.source_detector):
        raise InputError(
            "a scan with a fan beam needs operator.source_origin and operator.source_detector"
        )
    if settings.batch_axis == "last":
        raise InputError("observations.batch_axis cannot be last, where a scan has its detectors")
    try:
        scan = read_scan(
            settings.path,
            settings.flat,
            settings.dark,
            choice.angles,
            key=settings.key,
            rows=settings.rows,
            angle_step=settings.angle_step,
            rows_first=settings.batch_axis == "first",
            radians=settings.radians,
            span=360 if fan else 180,
        )
    except InputError as error:
        text = str(error).replace("give angles", "give operator.angles")
        raise InputError(f"observations: {text.replace(' angles=', ' operator.angles=')}") from None
    if choice.detectors not in (None, scan.detectors):
        raise InputError(
            f"operator.detectors is {choice.detectors}, and {settings.path} has {scan.detectors}"
        )
    return scan
