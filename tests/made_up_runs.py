"""Run folders with chosen scores, for the tests of `latentinv-compare`."""

import csv
import io
import json

import numpy as np
import yaml
from PIL import Image

HOSTILE = '=1+1 </script><img src=x onerror="window.hit=1"> & 50%_{a}|\\'
PSNR = np.array([20.0, 24, 22, 30])
UNEVEN = np.array([3, 5, 3, 5])
WARNINGS = [f"Observation {number} has <b>not</b> converged." for number in range(5)]


def write_run(folder, dim=8, seed=0, gain=0, sampler="Langevin", status="finished", **changes):
    """A run on four images, with the PSNRs `PSNR + gain`, that took `dim` seconds.

    `config` and `record` add to those files, `baselines` gives each one's gain, and `truth`
    replaces the images. Any other keyword is a metric.
    """
    (folder / ".hydra").mkdir(parents=True)
    config = {"seed": seed, "model": {"latent_dim": dim}, "noise": {"std": 0.1}}
    config |= {"sampler": {"_target_": f"latentinv.samplers.{sampler}"}, "label": "a"}
    config |= {"operator": {"_target_": "latentinv.operators.Blur", "kernel": [1, 2]}}
    (folder / ".hydra/config.yaml").write_text(yaml.safe_dump(config | changes.pop("config", {})))
    record = {"format": 2, "status": status} | changes.pop("record", {})
    (folder / "run.json").write_text(json.dumps(record))
    if status != "finished":
        return
    truth = changes.pop("truth", np.random.default_rng(0).uniform(size=(4, 1, 6, 6)))
    gains, metrics = changes.pop("baselines", {}), _scores(gain, len(truth))
    metrics["observations"] |= changes.pop("observations", {})
    metrics |= {"converged": True, "timings": {"inference": dim}}
    metrics["baselines"] = {k: _scores(v, len(truth)) | {"seconds": 2} for k, v in gains.items()}
    metrics["calibration"] = {"levels": [0.5, 0.9], "coverage": [0.45, 0.88]}
    (folder / "metrics.json").write_text(json.dumps(metrics | changes))
    arrays = {"mean": truth + 1 / dim, "std": 0 * truth + 1 / dim}
    np.savez(folder / "estimates.npz", truth=truth, observation=truth, **arrays)
    np.savez(folder / "baselines.npz", **{name: truth + own / 50 for name, own in gains.items()})


def _scores(gain, count):
    psnr = (PSNR + gain)[:count]
    return {"psnr": psnr.mean(), "observations": {"psnr": list(psnr)}}


def write_sweep(root):
    """Two rows of three seeds, one of a single run, and three runs without results."""
    theirs = {"baselines": {"tv": -5, HOSTILE: -9}}
    write_run(root / "0", 8, 0, 0, record={"wandb_url": "https://wandb.invalid/a/b"}, **theirs)
    write_run(root / "1", 8, 1, 2, **theirs)
    write_run(root / "2", 8, 2, UNEVEN / 3, **theirs)
    bad = {"converged": False, "unconverged": [3], "warnings": WARNINGS}
    write_run(root / "3", 16, 0, UNEVEN, **bad, **theirs)
    write_run(root / "4", 16, 1, 2 * UNEVEN, **theirs)
    write_run(root / "5", 16, 2, 6, **theirs)
    write_run(root / "6", 32, 0, -1, "PCN", misfitting=[1], config={"label": HOSTILE})
    write_run(root / "7", 32, status="failed", record={"error": HOSTILE})
    write_run(root / "8", 32, status="running")
    write_run(root / "10", 32)
    (root / "10/estimates.npz").write_bytes(b"PK")
    (root / "3/figures").mkdir()
    Image.new("L", (7, 5)).save(root / "3/figures/reconstructions.png")


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


# Filters for `write_sweep`, each with the runs that it keeps or the words of its refusal.
ALL = "0 1 2 3 4 5 6 7 8 10"
FILTERS = {
    "": ALL,
    "model.latent_dim=8": "0 1 2",
    "latent_dim = 16.0": "3 4 5",
    "seconds<4": "0 1 2",
    "converged": "0 1 2 4 5 6",
    "converged=false": "3",
    "finished -unconverged": "0 1 2 4 5 6",
    "not finished": "7 8 10",
    "status=failed": "7",
    "status!=finished,failed": "8 10",
    "DAMAGED": "10",
    "seed=1, operator=blur": "1 4",
    "seed=1,latent_dim=8": "1",
    "seed=1 and latent_dim=8,32": "1",
    "seed=1, 2": "1 2 4 5",
    "seed=0, converged": "0 6",
    "sampler=pcn, langevin seed==2": "2 5",
    "operator=blur": ALL,
    "blur": ALL,
    "operator!=blur": "",
    "sampler!=Langevin": "6",
    "PSNR>30": "4",
    "psnr>=30": "4 5",
    "psnr<=24 psnr>-1e1": "0 6",
    "psnr=25.33": "2",
    "-psnr>24": "0 6 7 8 10",
    "baselines.tv.psnr<20": "0 1 2 3 4 5",
    "kernel=[1,2] run=1,10": "1 10",
    "pcn": "6",
    '"<img src=x"': "6",
    "nothing": "",
    "psrn>30": 'called "psrn"',
    "constructor=1": 'called "constructor"',
    "psnr>high": "one number",
    "psnr>30,5": "one number",
    "sampler>3": "not a number in any run",
    "psnr>": "cannot be read",
    "psnr≥30": "cannot be read",
    "20<psnr<30": "cannot be read",
    "seed=0 or seed=1": 'no "or"',
    "tv.seconds=0.5": "0 1 2 3 4 5",
    "_target_=x": "may mean operator._target_ or sampler._target_",
}
