"""Seconds for the X-ray projectors at 512 x 512, beside ASTRA's strip projectors on the CPU."""

import time

import astra
import numpy as np
import torch
from bench.scaling import seconds
from problems import header, row

import latentinv as li

SIDE = 512


def main():
    shape, x = (1, SIDE, SIDE), torch.rand(1, 1, SIDE, SIDE)
    cases = {
        "Parallel, 180 angles": 180,
        "Fan, 181 angles over 90°": np.arange(181) / 2,
        "Fan, 720 angles": 720,
    }
    header(
        "Geometry",
        "First use",
        "Forward",
        "Adjoint",
        "ASTRA forward",
        "ASTRA adjoint",
        "Difference",
    )
    for name, angles in cases.items():
        fan, start = name.startswith("Fan"), time.perf_counter()
        operator = (
            li.operators.FanBeam(shape, angles, 2768, 3733, 560)
            if fan
            else li.operators.Tomography(shape, angles)
        )
        operator.adjoint(y := operator(x))
        first, radians = time.perf_counter() - start, operator.angles.deg2rad().numpy()
        geometry = (
            ("fanflat", operator.pitch, 560, radians, 2768, 965)
            if fan
            else ("parallel", 1, y.shape[-1], radians)
        )
        peer = astra.OpTomo(
            astra.create_projector(
                "strip_fanflat" if fan else "strip",
                astra.create_proj_geom(*geometry),
                astra.create_vol_geom(SIDE, SIDE),
            )
        )
        ours = seconds(lambda: operator(x)), seconds(lambda: operator.adjoint(y))  # noqa: B023
        start = time.perf_counter()
        theirs = peer.FP(x[0, 0].numpy())
        middle = time.perf_counter()
        peer.BP(theirs)
        times = first, *ours, middle - start, time.perf_counter() - middle
        gap = np.linalg.norm(y[0, 0].numpy() - theirs) / np.linalg.norm(theirs)
        row(name, *(f"{own:.2g}" for own in times), f"{gap:.0e}")


if __name__ == "__main__":
    main()
