"""Fit the beam hardening to the challenge's solid disc, and show the errors that remain.

It needs the disc's full scan and its segmentation. No other disc plays a part.
"""

import argparse
from pathlib import Path

import torch

from latentinv.data.htc2022 import HARDENING, SIDE, read_scans, read_segmentations


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the challenge's files")
    folder = parser.parse_args().folder
    (scan,) = read_scans(folder / "htc2022_solid_disc_full.mat")
    rows = torch.arange(0, len(scan.degrees), 5)
    scan = type(scan)(scan.name, scan.sinogram[rows], scan.degrees[rows], scan.geometry)
    (solid,) = read_segmentations(folder, [scan])
    corrected, operator = scan.reduced(SIDE, len(rows))
    lengths, p = operator(solid[None].double())[0], scan.sinogram
    terms = torch.stack([torch.ones_like(p), p, p**3], -1)
    fitted = torch.linalg.lstsq(terms.flatten(0, 1), lengths.flatten()[:, None]).solution[:, 0]
    print("fitted:", [round(value, 2) for value in fitted.tolist()], "in use:", HARDENING)
    linear = p * (p * lengths).sum() / p.square().sum()
    print(f"RMS error without the correction: {(linear - lengths).square().mean().sqrt():.2f} mm")
    error = (corrected[0] - lengths).unflatten(1, (-1, 4)).mean(2)
    print(f"With it, and four detectors joined: {error.square().mean().sqrt():.2f} mm")
    print(f"Of that, white: {error.diff().std() / 2**0.5:.2f} mm")


if __name__ == "__main__":
    main()
