"""Scans of the Helsinki Tomography Challenge 2022 (doi 10.5281/zenodo.6984868). Lengths are mm."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from latentinv.arrays.tensors import spread_index
from latentinv.data.arrays import read_array
from latentinv.errors import InputError
from latentinv.noise import GaussianNoise
from latentinv.operators import FanBeam

SIDE = 512
STRUCTS = ("CtDataFull", "CtDataLimited")
GEOMETRY = (
    "distanceSourceOrigin",
    "distanceSourceDetector",
    "pixelSizePost",
    "effectivePixelSizePost",
)
# The path through acrylic is a + b p + c p³ at the attenuation p. `scripts/htc2022.py calibrate`
# fits this to the solid disc, and shows the size of what is left.
HARDENING = (-0.3, 24.1, 1.66)
DIAMETER = 70.0
# What is left, as the size in air, its growth across the diameter, and its reach in degrees and in
# mm on the detector: the tube's drift, and scatter.
SMOOTH_ERRORS = ((0.15, 1.0, 40.0, 20.0), (0.15, 0.1, 20.0, 2.5))


@dataclass(frozen=True)
class Scan:
    """Attenuations (angle, detector), and the lengths that `GEOMETRY` names."""

    name: str
    sinogram: Tensor
    degrees: Tensor
    geometry: tuple[float, ...]

    @property
    def span(self) -> float:
        return float(self.degrees[-1] - self.degrees[0])

    def arc(self, start: float, span: float) -> "Scan":
        """The part of this scan from `start` degrees on."""
        along, rows = ((self.degrees - start + 1e-6) % 360).sort(stable=True)
        along, rows = along[along <= span + 2e-6], rows[along <= span + 2e-6]
        gaps = torch.cat([along.new_zeros(1), along, along.new_tensor([span])]).diff()
        if len(rows) < 2 or gaps.max() > 1.5 * self.degrees.diff().max():
            raise InputError(f"{self.name} does not cover {span:g}° from {start:g}° on")
        name, degrees = f"{self.name} {start:g}+{span:g}", start + along - 1e-6
        return replace(self, name=name, sinogram=self.sinogram[rows], degrees=degrees)

    def reduced(self, size: int, views: int) -> tuple[Tensor, FanBeam]:
        """Path lengths (1, view, detector), and the operator for images of `size` pixels a side.

        Detectors are joined to match the pixels, and each view is the mean of up to three rows.
        """
        a, b, c = HARDENING
        table = torch.cat([a + b * self.sinogram + c * self.sinogram**3, self.degrees[:, None]], 1)
        if len(table) >= 3 * views:
            table = table.unfold(0, 3, 1).mean(2)
        table = table[spread_index(len(table), views)]
        source, distance, pitch, pixel = self.geometry
        count = table.shape[1] - 1
        joined = max(n for n in range(1, max(SIDE // size, 1) + 1) if count % n == 0)
        lengths = table[:, :-1].unflatten(1, (-1, joined)).mean(2)
        operator = FanBeam(
            (1, size, size),
            table[:, -1],
            source,
            distance,
            count // joined,
            pitch * joined,
            pixel * SIDE / size,
        )
        return lengths[None].float(), operator


def model_error(y: Tensor, operator: FanBeam, std: float) -> GaussianNoise:
    """White noise of `std`, and the smooth errors that correcting the beam hardening leaves."""
    depth = (y.double().flatten() / DIAMETER).clamp(0, 1)
    places = torch.arange(y.shape[-1]).double() * operator.pitch
    covariance = torch.full_like(depth, std**2).diag()
    for air, growth, turn, reach in SMOOTH_ERRORS:
        scaled = operator.angles / turn, places / reach
        correlation = torch.kron(*((-(t[:, None] - t).square() / 2).exp() for t in scaled))
        size = air + growth * depth
        covariance += size[:, None] * correlation * size
    return GaussianNoise(covariance=covariance)


def _files(path: str | Path, segmentations: bool) -> list[Path]:
    """The challenge's folders hold reconstructions and pictures beside the scans."""
    path = Path(path).expanduser()
    if not path.is_dir():
        return [path]
    files = sorted(path.glob("[!.]*.[mM][aA][tT]"))
    wanted = [f for f in files if ("_seg" in f.stem if segmentations else "_recon" not in f.stem)]
    if not wanted:
        raise InputError(f"{path} holds no {'segmentation' if segmentations else 'scan'} (.mat)")
    return wanted


def read_scans(path: str | Path) -> list[Scan]:
    """The scan in a file, or those in a folder in the order of their names."""
    return [_scan(file) for file in _files(path, segmentations=False)]


def _scan(file: Path) -> Scan:
    failures = []
    for struct in STRUCTS:
        try:
            sinogram = read_array(file, f"{struct}.sinogram").double()
        except InputError as error:
            failures.append(error)
            continue
        degrees = read_array(file, f"{struct}.parameters.angles").double().flatten()
        if sinogram.ndim != 2 or len(sinogram) != len(degrees) or len(degrees) < 2:
            raise InputError(
                f"{file} has {len(degrees)} angles, and a sinogram {tuple(sinogram.shape)}"
            )
        # An arc may pass 360° and start again from zero.
        steps = (degrees.diff() + 180) % 360 - 180
        degrees = torch.cat([degrees[:1], steps]).cumsum(0)
        order = degrees.argsort()
        lengths = (read_array(file, f"{struct}.parameters.{key}").item() for key in GEOMETRY)
        return Scan(file.name, sinogram[order], degrees[order], tuple(lengths))
    reasons = "; ".join(dict.fromkeys(map(str, failures)))
    raise InputError(f"expected a scan, a struct {' or '.join(STRUCTS)}: {reasons}")


def read_segmentations(path: str | Path, scans: list[Scan]) -> list[Tensor]:
    """Each scan's true segmentation (512, 512), from the file with the same disc's name."""
    files = _files(path, segmentations=True)
    by_disc = {_disc(file.name): file for file in files if "limited" not in file.stem}
    found = []
    for scan in scans:
        file = by_disc.get(_disc(scan.name), None if Path(path).is_dir() else files[0])
        if file is None or (len(scans) > 1 and _disc(file.name) != _disc(scan.name)):
            raise InputError(f"{path} has no segmentation for {scan.name}")
        if (values := read_array(file)).shape != (SIDE, SIDE):
            raise InputError(f"{file} has shape {tuple(values.shape)}, not {(SIDE, SIDE)}")
        found.append(values > values.max() / 2)
    return found


def _disc(name: str) -> str:
    return re.split(r"_(?:full|limited|recon)|\.", name)[0]
