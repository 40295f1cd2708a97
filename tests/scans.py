"""Files in the form of the Helsinki challenge's."""

from scipy import io, optimize

import latentinv as li
from latentinv.data import htc2022
from latentinv.diagnostics.segmentation import enlarged

GEOMETRY = (410.66, 553.74, 0.2, 0.148322)


def write_scan(path, disc, degrees, struct):
    operator = li.operators.FanBeam(disc.shape, degrees, *GEOMETRY[:2], 560, 0.2, GEOMETRY[3] * 4)
    a, b, c = htc2022.HARDENING
    lengths = operator(disc)[0].double().numpy()
    sinogram = optimize.newton(lambda p: a + b * p + c * p**3 - lengths, lengths / b)
    parameters = dict(zip(htc2022.GEOMETRY, GEOMETRY, strict=True)) | {"angles": degrees % 360}
    io.savemat(path, {struct: {"type": "2d", "sinogram": sinogram, "parameters": parameters}})


def write_truth(path, disc):
    io.savemat(path, {"reconFullFbpSeg": (enlarged(disc[None], 512)[0] > 0.5).numpy()})
