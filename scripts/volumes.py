"""Deconvolve simulated filaments and spots through a measured PSF, against Richardson-Lucy.

python scripts/volumes.py PSF.tif prior.ckpt [--count 1] [--max-draws 64] [--split test]

The brightest voxel of each measurement has 100 photons, and the read noise is 2.
"""

import argparse
import time
from itertools import islice

import tifffile

import latentinv as li
from latentinv.baselines.lucy import MOST_ITERATIONS, iterates
from latentinv.data import Filaments
from latentinv.diagnostics.images import psnr

parser = argparse.ArgumentParser()
parser.add_argument("psf")
parser.add_argument("checkpoint")
parser.add_argument("--count", type=int, default=1)
parser.add_argument("--max-draws", type=int, default=64)
parser.add_argument("--split", default="test")
given = parser.parse_args()

prior, sampler = li.load_prior(given.checkpoint), li.samplers.Langevin(max_draws=given.max_draws)
volumes = Filaments(size=40, depth=24).images(given.split)[: given.count]
blur = li.operators.MeasuredBlur(volumes.shape[1:], tifffile.imread(given.psf), "periodic")
for seed, truth in enumerate(volumes.split(1)):
    photon = float(blur(truth).max()) / 100
    noise = li.CameraNoise(gain=photon, read_std=2 * photon)
    y = li.simulate(truth, blur, noise, seed)
    # Richardson-Lucy is stopped with a look at the truth, with negative values cut off and kept.
    for name, data in ("cut off", y.clamp_min(0)), ("kept", y):
        images = islice(iterates(data, blur), MOST_ITERATIONS)
        best = max((float(psnr(x.clamp(0, 1), truth, 1.0)), n) for n, x in enumerate(images, 1))
        print("Richardson-Lucy, negative values {}: {:.2f} dB at {}".format(name, *best))
    start = time.process_time()
    posterior = li.invert(y, blur, noise, prior, sampler, seed)
    found = li.score(posterior, truth).overall
    print(
        f"latentinv: {found['psnr']:.2f} dB, coverage {found['coverage']:.3f}, "
        f"Monte Carlo error {float(posterior.mc_error):.2f}, "
        f"{time.process_time() - start:.0f} s of CPU",
        flush=True,
    )
