"""`latentinv-merge`: one run folder from the shards of an inversion."""

import argparse
from pathlib import Path

from latentinv.app.launch import launch
from latentinv.app.record import Request, inputs
from latentinv.errors import InputError
from latentinv.results.nested import read_json, read_yaml
from latentinv.results.shards import find_shards


def main() -> None:
    parser = argparse.ArgumentParser("latentinv-merge", description=__doc__)
    parser.add_argument("sweep", type=Path, help="the folder of the sweep over observations.shard")
    parser.add_argument("--out", type=Path, help="the new run folder (default: SWEEP/merged)")
    args = parser.parse_args()
    first = find_shards(args.sweep)[0]
    values = read_yaml(first / ".hydra/config.yaml")
    record = read_json(first / "run.json")
    for key, content in inputs(values).items():
        if content != record["inputs"].get(key):
            raise InputError(
                f"the {key} of the shards is missing or has changed; merge in the working folder "
                "that they ran in, with the same files"
            )
    values["observations"] |= {"shards": 1, "shard": 0}
    folder = (args.out or args.sweep / "merged").resolve()
    choices, sweep = record["choices"], args.sweep.resolve().name
    launch(Request(values, folder, choices=choices, name="merged", sweep=sweep), shards=args.sweep)
