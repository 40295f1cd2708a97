"""Denoise the raw frames of the FMD data set, with nothing known of the camera.

    python scripts/camera.py PRIOR FOLDER

The folder has NAME_raw1.png and NAME_truth.png for each scene.
"""

import argparse
import time
from pathlib import Path

import torch

import latentinv as li
from latentinv.data.arrays import read_array

# A reference is the mean of so many frames, rounded to whole grey levels.
AVERAGED = 50


def coverage(post: li.Posterior, reference: torch.Tensor, noise: li.CameraNoise) -> float:
    """That of the 90% intervals, each side widened by the reference's own noise."""
    margin = 1.645 * (noise.variance(post.mean) / AVERAGED + 1 / 12).sqrt()
    lower, upper = ((end - post.mean).hypot(margin) for end in post.interval(0.9))
    gap = reference - post.mean
    return float(((gap >= -lower) & (gap <= upper)).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prior")
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    prior, rows = li.load_prior(arguments.prior), []
    for file in sorted(arguments.folder.glob("*_raw1.png")):
        name = file.name.removesuffix("_raw1.png")
        y, reference = read_array(file), read_array(file.with_name(f"{name}_truth.png"))
        start, processor = time.perf_counter(), time.process_time()
        noise = li.estimate_camera(y)
        post = li.invert(y, li.operators.Identity((1, *y.shape)), noise, prior)
        seconds = time.perf_counter() - start, time.process_time() - processor
        psnr = float(10 * (255**2 / (post.mean - reference).square().mean()).log10())
        rows.append((psnr, coverage(post, reference, noise), *seconds))
        neighbours = max(abs(lags[0]) if lags else 0 for lags in noise.correlation)
        figures = "{:.2f} | {:.3f} | {:.1f} | {:.1f}".format(*rows[-1])
        print(f"| {name} | {noise.gain:.2f} | {neighbours:.2f} | {figures} |", post.concerns()[0])
    print("| Mean | | | {:.2f} | {:.3f} | {:.1f} | {:.1f} |".format(*torch.tensor(rows).mean(0)))


if __name__ == "__main__":
    main()
