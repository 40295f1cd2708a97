"""Measure every speed target, and write the results in docs/benchmarks.md."""

import argparse
import io
import json
import platform
from contextlib import redirect_stdout
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from bench import denoising, features, kernels, release, sampling
from bench.own import LATENT, own_decoder
from problems import header, images, row

import latentinv as li
from latentinv.system.memory import retain_freed_memory

PAGE, HEADING = Path(__file__).parents[1] / "docs/benchmarks.md", "## Results\n"
PARTS = {
    "inversions": release.inversions,
    "bare_command": release.bare_command,
    "default_training": release.default_training,
    "sampling": sampling.measure,
    "denoising": denoising.measure,
    "runs": features.runs,
    "gradients": kernels.gradients,
    "training": kernels.training,
    "tomography": kernels.tomography,
    "start_up": features.start_up,
    "readers": features.readers_and_operators,
}


class Inputs:
    def __init__(self, args):
        self.args, self.work, self.deepinv = args, args.work / version("latentinv"), args.deepinv
        self.work.mkdir(parents=True, exist_ok=True)
        self.prior, self.digits = li.load_prior(args.checkpoint), images("mnist", args.root, "test")
        self.head = args.head and li.load_prior(args.head)

    def training_digits(self):
        return images("mnist", self.args.root, "train")

    @cached_property
    def own(self):
        decoder = own_decoder(self.work / "own.pt", self.training_digits)
        return li.Prior(decoder, LATENT, self.prior.shape, residual=None)

    @cached_property
    def slices(self):
        return torch.from_numpy(np.load(self.args.slices)["images"][:, None]).float()


def absolute(text):
    return Path(text).absolute()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=absolute, help="the default MNIST prior")
    parser.add_argument("--root", type=absolute, default="outputs/data/mnist")
    parser.add_argument("--head", type=absolute, help="the prior of experiment=head_ct")
    parser.add_argument("--slices", type=absolute, help="its test.npz")
    parser.add_argument("--photo-prior", type=absolute, help="the default prior of Train400")
    parser.add_argument("--photos", type=absolute, help="the folder of set12 and kernels.npz")
    parser.add_argument("--count", type=int, default=100, help="the digits in a batch")
    parser.add_argument("--peers", default="", help="only the peers whose names begin with this")
    parser.add_argument("--deepinv", help="a Python that has deepinv, scipy and psutil")
    parser.add_argument(
        "--work", type=Path, default="outputs/benchmark", help="keeps the references; one per prior"
    )
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, default=PARTS, help="the others keep their results"
    )
    args = parser.parse_args()
    retain_freed_memory()
    inputs = Inputs(args)
    files = {name: inputs.work / f"{name}.json" for name in PARTS}
    for name in args.only:
        with torch.no_grad(), redirect_stdout(io.StringIO()) as tables:
            targets = PARTS[name](inputs)
        files[name].write_text(json.dumps({"targets": targets, "tables": tables.getvalue()}))
        print(tables.getvalue(), flush=True)
    if all(file.exists() for file in files.values()):
        write_page([json.loads(file.read_text()) for file in files.values()])


def write_page(parts):
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "jax", "blackjax"))
    method = PAGE.read_text("utf-8").partition(HEADING)[0]
    with PAGE.open("w", encoding="utf-8") as page, redirect_stdout(page):
        print(method + HEADING)
        print(f"{torch.get_num_threads()} threads on {platform.machine()}, with {versions}.\n")
        header("What", "Against", "Target", "Measured")
        for part in parts:
            for line in part["targets"]:
                row(*line)
        print(*(part["tables"] for part in parts), sep="", end="")


if __name__ == "__main__":
    main()
