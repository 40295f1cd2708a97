"""This version against 0.4.1: the same priors, images and calls, each in a process of its own."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from bench.workloads import SINGLES
from problems import header, row

from latentinv.priors.checkpoint import private_part, read_checkpoint

ROOT = Path(__file__).parents[2]
RELEASE = "5335171"
"""The commit of version 0.4.1."""


def _released(work):
    """The folder with that version's source, which is taken from this repository's history."""
    if not (folder := work / RELEASE).exists():
        folder.mkdir()
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder.absolute()


def _python(source, *arguments, folder=None):
    settings = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    environment = os.environ | settings | {"PYTHONPATH": str(source / "src")}
    line = [sys.executable, *arguments]
    return subprocess.run(line, cwd=folder, env=environment, check=True, capture_output=True).stdout


def _save_for_both(checkpoint, path):
    """Format 2, which both versions read, has the examples inside the checkpoint."""
    content = read_checkpoint(checkpoint)
    torch.save(content | private_part(checkpoint, content) | {"format": 2}, path)


def inversions(inputs):
    args, script = inputs.args, Path(__file__).with_name("workloads.py")
    with tempfile.TemporaryDirectory() as folder:
        images = {"digits": inputs.digits[: args.count].clone()}
        _save_for_both(args.checkpoint, Path(folder, "digits.ckpt"))
        if args.head:
            images["slices"] = inputs.slices[:: len(inputs.slices) // SINGLES][:SINGLES].clone()
            _save_for_both(args.head, Path(folder, "head.ckpt"))
        torch.save(images, Path(folder, "images.pt"))
        then = json.loads(_python(_released(inputs.work), script, folder))
        now = json.loads(_python(ROOT, script, folder, "--own-settings"))
    (inputs.work / "inversions-raw.json").write_text(json.dumps([then, now]))
    return _report(then, now, args.count)


def _report(then, now, count):
    titles = {"many": f"{count} digits", "one": "One digit", "head": "One head slice"}
    print(
        "\n### A whole `li.invert`, beside 0.4.1\n\nEach cell has 0.4.1's figure, and then ours.\n"
    )
    header("Call", "Problem", "Seconds", "Ratio", "PSNR (dB)", "Coverage", "Converged")
    ratios = {kind: [] for kind in then}
    for kind, problems in then.items():
        for name, old in problems.items():
            new = now[kind][name]
            ratios[kind].append(old["seconds"] / new["seconds"])
            styles = {"seconds": ".1f", "psnr": ".2f", "coverage": ".3f", "converged": ".0f"}
            cells = [f"{old[key]:{style}}, {new[key]:{style}}" for key, style in styles.items()]
            row(titles[kind], name, cells[0], f"{ratios[kind][-1]:.1f}", *cells[1:])
    targets = {"many": "4x, at least 3x", "one": "2.5x", "head": "2.5x"}
    rows = [
        (
            f"`li.invert`: {titles[kind].lower()}",
            "0.4.1",
            targets[kind],
            f"{statistics.geometric_mean(own):.1f}x, at least {min(own):.1f}x",
        )
        for kind, own in ratios.items()
    ]
    slower = (own["seconds"] / now["many"][name]["seconds"] for name, own in now["own"].items())
    measured = "{:.2f} and {:.2f} times as long".format(*slower)
    return [*rows, ("A mask, or a noise level, for each digit", "A shared one", "1.5", measured)]


def _command_seconds(source, program, *overrides):
    """From an empty folder, so that nothing is cached."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        _python(source, Path(sys.executable).with_name(program), *overrides, folder=folder)
        return time.perf_counter() - start


def _against_release(inputs, title, *line):
    then, now = (_command_seconds(source, *line) for source in (_released(inputs.work), ROOT))
    return [(title, "0.4.1", "2x", f"{then / now:.1f}x: {now:.0f} s against {then:.0f} s")]


def bare_command(inputs):
    return _against_release(inputs, "`latentinv`, from an empty folder", "latentinv")


def default_training(inputs):
    line = "latentinv-train", "dataset=mnist", f"dataset.root='{inputs.args.root}'"
    return _against_release(inputs, "Training the MNIST prior", *line)
