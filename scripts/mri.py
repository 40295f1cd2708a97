"""MRI with eight coils against SigPy's L1-wavelet reconstruction: the figures of docs/mri.md.

FOLDER has t1_slices.npz, the slices of one head in order, and the k-space eight_coils.npy.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from sigpy.mri.app import EspiritCalib, L1WaveletRecon

import latentinv as li
from latentinv.mri.sensitivities import centre
from latentinv.operators.mri import fourier

TEST, VALIDATION = (72, 80), (50, 102)
# No training slice is nearer than this to a test slice, or than half of it to a validation slice.
GAP = 8
# Pixels above this share of the brightest tissue count as the head.
HEAD = 0.1


def trained(slices, steps):
    def apart(number):
        return all(abs(number - own) > GAP for own in TEST) and all(
            abs(number - own) > GAP // 2 for own in VALIDATION
        )

    examples = slices[[number for number in range(len(slices)) if apart(number)], None]
    options = {"widths": [32, 48, 64], "blocks": 1}
    return li.train(examples, model="denoising", options=options, max_steps=steps)


def wavelet(kspace, maps, weight):
    found = L1WaveletRecon(kspace.numpy(), np.asarray(maps), weight, show_pbar=False).run()
    return torch.tensor(found)


def inverted(kspace, prior):
    start = time.process_time()
    scan = li.mri.prepare(kspace)
    post = li.invert(scan.y, scan.operator, scan.noise, prior)
    return scan, post, f"{time.process_time() - start:.0f}"


def simulated(slices, prior, numbers):
    """SigPy is given the true maps, and the weight that is best on each slice."""
    print(
        "| Slice | PSNR (dB) | SigPy | Its weight | Coverage | In the head | Converged | Seconds |"
    )
    for number in numbers:
        x = slices[number]
        bright = float(x.quantile(0.999))
        scanner = li.mri.simulated_scanner((1, *x.shape), coils=8, keep=0.25, seed=number)
        y = li.simulate(x[None, None], scanner, li.GaussianNoise(0.01 * bright), number)
        kspace, maps = scanner.zero_filled(y)[0], li.mri.ring_of_coils(8, *x.shape).cfloat()

        def psnr(image, x=x):
            return float(20 * (x.max() / (image - x).square().mean().sqrt()).log10())

        best, weight = max(
            (psnr(wavelet(kspace, maps, own * bright).abs()), own) for own in (3e-4, 1e-3, 3e-3)
        )
        _, post, seconds = inverted(kspace, prior)
        lower, upper = post.interval(0.9)
        inside = ((lower <= x) & (x <= upper))[0, 0].float()
        figures = f"{psnr(post.mean[0, 0]):.2f} | {best:.2f} | {weight:g} | {inside.mean():.3f}"
        rest = f"{inside[x > HEAD * bright].mean():.3f} | {bool(post.converged)} | {seconds}"
        print(f"| {number} | {figures} | {rest} |", flush=True)


def measured(kspace, prior):
    """A tenth of the samples is left out, all outside the calibration region that SigPy needs."""
    sampled = (kspace != 0).any(0)
    lots = torch.rand(sampled.shape, generator=torch.Generator().manual_seed(0))
    centre(lots, 24).fill_(1)
    left_out = sampled & (lots <= lots[sampled].quantile(0.1))
    given = kspace * ~left_out

    def error(predicted):
        return float((predicted - kspace)[:, left_out].norm() / kspace[:, left_out].norm())

    maps = torch.tensor(EspiritCalib(given.numpy(), show_pbar=False).run().copy())
    best, weight = min(
        (error(fourier(maps * wavelet(given, maps, own))), own) for own in (1e-3, 2e-3, 3e-3, 5e-3)
    )
    scan, post, seconds = inverted(given, prior)
    own = error(scan.operator.kspace(post.mean)[0])
    print("| Relative error | SigPy | Its weight | Converged | Seconds |")
    print(f"| {own:.4f} | {best:.4f} | {weight:g} | {bool(post.converged)} | {seconds} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--checkpoint", help="a prior that an earlier run of this script trained")
    parser.add_argument("--steps", type=int, default=2500)
    parser.add_argument("--slices", type=int, nargs="*", default=TEST)
    parser.add_argument("--no-scan", action="store_true", help="leave out eight_coils.npy")
    given = parser.parse_args()
    slices = torch.tensor(np.load(given.folder / "t1_slices.npz")["images"]).float()
    prior = li.load_prior(given.checkpoint) if given.checkpoint else trained(slices, given.steps)
    if not given.checkpoint:
        prior.save("t1.ckpt")
    simulated(slices, prior, given.slices)
    if not given.no_scan:
        measured(torch.tensor(np.load(given.folder / "eight_coils.npy")), prior)
