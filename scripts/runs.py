"""The manual's tables that come from run folders, a row for each."""

import argparse
import json
from pathlib import Path
from statistics import median

import numpy as np
from problems import header, row

from latentinv.results.nested import read_json


def head(folder, found):
    with np.load(folder / "estimates.npz") as file:
        inside = (file["mean"] > 40) & (file["mean"] < 242)
        covered = (file["lower"] <= file["truth"]) & (file["truth"] <= file["upper"])
    each, methods = found["observations"], {"latentinv": found} | found["baselines"]
    return {k: f"{own['psnr']:.2f}, {own['psnr_median']:.2f}" for k, own in methods.items()} | {
        "coverage": f"{found['coverage']:.3f}",
        "in the head": f"{covered[inside].mean():.3f}",
        "converged": f"{sum(each['converged'])}/{len(each['converged'])}",
        # A chain that never moved has an infinite R-hat, which JSON stores as null.
        "stuck": each["rhat"].count(None),
        "median R-hat": f"{median(own or np.inf for own in each['rhat']):.3f}",
        "median ESS": f"{median(each['ess']):.0f}",
    }


def arcs(folder, found):
    each, calibration = found["observations"], found["htc2022"]
    scores = {"latentinv": found["mcc"], "worst": min(each["mcc"])}
    scores |= {name: own["mcc"] for name, own in found["baselines"].items()}
    scores |= {name: calibration[name] for name in ("brier", "error", "doubtful")}
    return {name: f"{value:.3f}" for name, value in scores.items()} | {
        "found at 0.85": f"{calibration['found'][8]:.2f}",
        "wrong when sure": f"{calibration['wrong_when_sure']:.4f}",
        "converged": sum(each["converged"]),
    }


def noise(folder, found):
    level = {"level": f"{found['noise']['std']:.4f}", "determined": found["noise"]["determined"]}
    return level | {"psnr": f"{found['psnr']:.2f}", "coverage": f"{found['coverage']:.3f}"}


def time(folder, found):
    return {stage: f"{seconds:.1f}" for stage, seconds in found["timings"].items()}


def study(folder, found):
    name = read_json(folder / "run.json")["choices"]["experiment"]
    return {name: json.dumps(found[name])}


def main():
    tables = {table.__name__: table for table in (head, arcs, noise, time, study)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("folders", nargs="+", type=Path)
    args = parser.parse_args()
    rows = [tables[args.table](own, read_json(own / "metrics.json")) for own in args.folders]
    header("run", *rows[0])
    for folder, cells in zip(args.folders, rows, strict=True):
        row(folder.name, *cells.values())


if __name__ == "__main__":
    main()
