"""The tables of docs/ct.md: a measured tooth from every sixth view, and simulated scans of a head.

Total variation gets the best of its weights on the very values that it is scored on.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pydicom
import torch
from matplotlib.figure import Figure
from problems import header, row
from torch.special import ndtr

import latentinv as li
from latentinv.baselines.differences import gradient, gradient_adjoint
from latentinv.baselines.fbp import FILTERS

STEP = 6
ANGLES, PHOTONS = 60, 10_000
# The attenuation of water for each mm at about 60 keV, and the top of the range in its units.
WATER, DENSEST = 0.02, 3.2
TRAINING = [*range(7), *range(15, 28)]
SMALL = {"max_steps": 2500, "options": {"widths": [32, 48, 64], "blocks": 1}}


def total_variation(y, operator, std, weights, ends=(None, None), steps=300):
    """The minimiser that `baselines.tv` finds, for several `weights` at once and in float32.

    This is FISTA (Beck and Teboulle, 2009), whose proximal step goes on from its last dual field.
    """
    precision, y = y.isfinite() / std**2, y.nan_to_num(0)
    curvature = operator.adjoint(precision * operator(torch.ones(operator.shape)))
    reach = torch.tensor(weights).view(-1, 1, 1, 1) / curvature
    start = li.baselines.fbp(li.baselines.Problem(y, operator, li.GaussianNoise(1)), "hann").mean
    x = ahead = start.expand(len(weights), -1, -1, -1)
    field = 0 * gradient(x)
    for step in range(steps):
        descended = ahead - operator.adjoint(precision * (operator(ahead) - y)) / curvature
        for _ in range(2):
            new = descended - reach * gradient_adjoint(field)
            new = new if ends[0] is None else new.clamp(*ends)
            field += gradient(new) / (8 * reach)
            field /= field[0].hypot(field[1]).clamp_min(1)
        new = descended - reach * gradient_adjoint(field)
        new = new if ends[0] is None else new.clamp(*ends)
        x, ahead = new, new + step / (step + 3) * (new - x)
    return x


def rivals(y, operator, std, weights, ends=(None, None)):
    """Each baseline's images, by their setting."""
    problem = li.baselines.Problem(y, operator, li.GaussianNoise(1))
    filtered = {name: li.baselines.fbp(problem, name).mean[0] for name in FILTERS}
    if ends[0] is not None:
        filtered = {name: image.clamp(*ends) for name, image in filtered.items()}
    smooth = total_variation(y, operator, std, weights, ends)
    return {"fbp": filtered, "tv": dict(zip(weights, smooth, strict=True))}


def inverted(scan, operator, prior, args):
    start, sampler = time.process_time(), li.samplers.Langevin(max_draws=args.max_draws)
    post = li.invert(scan.y, operator, scan.noise, prior, sampler)
    print(post.seconds, f"τ {post.details['tau']}, Monte Carlo error {post.mc_error}, {post.made}")
    return post, f"{time.process_time() - start:.0f}"


def tooth(args):
    scan, whole = (li.read_scan(args.path, rows=[args.row], angle_step=n) for n in (STEP, 1))
    operator, unused = scan.operator(args.side), torch.arange(len(whole.angles)) % STEP > 0
    print(*scan.notes, f"Axis at {operator.centre + (scan.detectors - 1) / 2:.2f}", sep="\n")
    prior = li.scaled_to_scan(li.load_prior(args.checkpoint), scan.y, operator)
    post, seconds = inverted(scan, operator, prior, args)
    others = li.operators.Tomography(
        operator.shape, whole.angles[unused], scan.detectors, operator.centre
    )
    y, std = whole.y[0, :, unused], whole.std[0, :, unused]
    shadow = y > 0.05

    def errors(image):
        squares = (others(image) - y).square()
        return [round(float(own.nanmean().sqrt()), 5) for own in (squares, squares[shadow])]

    # The share of the predictive distribution, draws plus noise, that lies below each value.
    below = ndtr((y - torch.cat([others(part) for part in post.draws[0].split(8)])) / std).mean(0)
    inside = ((below - 0.5).abs() < 0.45).float()
    header("method", "RMS error", "in the shadow", "coverage", "in the shadow", "CPU seconds")
    covered = f"{inside.mean():.3f}", f"{inside[shadow].mean():.3f}"
    row("latentinv", *errors(post.mean[0]), *covered, seconds)
    shown = {}
    for name, found in rivals(scan.y, operator, scan.std, args.weights).items():
        print(name, scores := {setting: errors(image) for setting, image in found.items()})
        row(name, *min(scores.values()), "", "", "")
        shown[name] = found[min(scores, key=scores.get)]
    if args.picture:
        draw(shown | {"latentinv": post.mean[0], "Its std, times 5": 5 * post.std[0]}, args.picture)


def draw(images, path):
    figure = Figure((2.4 * len(images), 2.65), layout="constrained")
    white = float(images["latentinv"].max())
    for axes, (title, image) in zip(figure.subplots(1, len(images)), images.items(), strict=True):
        axes.imshow(image[0], cmap="gray", vmin=0, vmax=white)
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(path, dpi=110)


def head(args):
    files = [pydicom.dcmread(file) for file in args.path.iterdir()]
    files.sort(key=lambda own: float(own.ImagePositionPatient[2]))
    units = np.stack([own.pixel_array * own.RescaleSlope + own.RescaleIntercept for own in files])
    # The padding becomes air, and the unit is attenuation for each pixel.
    water = WATER * float(files[0].PixelSpacing[0])
    slices = torch.tensor(water * (1 + units / 1000).clip(0), dtype=torch.float32)[:, None]
    ends = 0.0, DENSEST * water
    if not args.checkpoint.exists():
        li.train(slices[TRAINING], model="denoising", value_range=ends, **SMALL).save(
            args.checkpoint
        )
    prior = li.load_prior(args.checkpoint)
    operator = li.operators.Tomography(slices.shape[1:], ANGLES)

    def psnr(image, truth):
        return round(float(10 * (ends[1] ** 2 / (image - truth).square().mean()).log10()), 2)

    header("slice", "PSNR", "`tv`", "`fbp`", "coverage", "in the head", "converged", "CPU seconds")
    for number in args.slices:
        truth = slices[number]
        counts = np.random.default_rng(number).poisson(PHOTONS * (-operator(truth)[0]).exp())
        scan = li.read_scan(counts, flat=PHOTONS, angles=ANGLES)
        post, seconds = inverted(scan, operator, prior, args)
        inside = ((post.interval()[0][0] <= truth) & (truth <= post.interval()[1][0])).float()
        covered = li.score(post, truth[None]).overall["coverage"], inside[truth > water / 2].mean()
        print(psnr(post.mean[0], truth), covered, flush=True)
        found = rivals(scan.y, operator, scan.std, args.weights, ends)
        scores = {
            name: {setting: psnr(image, truth) for setting, image in found[name].items()}
            for name in ("tv", "fbp")
        }
        print(scores)
        best = psnr(post.mean[0], truth), *(max(own.values()) for own in scores.values())
        row(number, *best, *(f"{own:.3f}" for own in covered), bool(post.converged), seconds)


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("table", choices=["tooth", "head"])
    arguments.add_argument("path", type=Path, help="tooth.h5, or the folder of DICOM files")
    arguments.add_argument("checkpoint", type=Path, help="for the head, it is trained if absent")
    arguments.add_argument("--weights", nargs="+", type=float, default=[110, 160, 230, 320])
    arguments.add_argument("--max-draws", type=int, default=1024)
    arguments.add_argument("--row", type=int, default=0, help="of the tooth's detector")
    arguments.add_argument("--side", type=int, help="of the tooth's image")
    arguments.add_argument("--picture", type=Path, help="where to draw the tooth")
    arguments.add_argument("--slices", nargs="+", type=int, default=[10])
    args = arguments.parse_args()
    {"tooth": tooth, "head": head}[args.table](args)


if __name__ == "__main__":
    main()
