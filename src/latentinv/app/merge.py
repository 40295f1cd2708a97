"""`latentinv-merge`: one run folder from the shards of an inversion."""

import argparse
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from latentinv.app.launch import launch
from latentinv.app.record import Request, inputs
from latentinv.app.schema import Choice
from latentinv.data import DataSet
from latentinv.errors import InputError
from latentinv.noise import Noise
from latentinv.operators import ForwardMap
from latentinv.priors.networks import Networks
from latentinv.results.nested import read_json, read_yaml
from latentinv.results.shards import find_shards
from latentinv.samplers import Sampler
from latentinv.system.progress import display
from latentinv.system.trust import imported

COMBINATIONS = ("latentinv.app.factories.composed", "latentinv.app.factories.stacked")
COMPONENTS = (DataSet, ForwardMap, Networks, Noise, Sampler)


def main() -> None:
    parser = argparse.ArgumentParser("latentinv-merge", description=__doc__)
    parser.add_argument("sweep", type=Path, help="the folder of the sweep over observations.shard")
    parser.add_argument("--out", type=Path, help="the new run folder (default: SWEEP/merged)")
    parser.add_argument(
        "--trust",
        action="append",
        default=[],
        metavar="NAME",
        help="a package, module or class outside latentinv that the shards may import (repeatable)",
    )
    args = parser.parse_args()
    first = find_shards(args.sweep)[0]
    values = read_yaml(first / ".hydra/config.yaml")
    for target in _targets(values):
        if not _is_ours(target):
            imported(target, args.trust, str(first / ".hydra/config.yaml"), "--trust {}")
    # The shards' own list is their author's word, and not the user's.
    values["trust"] = args.trust
    values["trainer"]["keep_examples"] = (first / "prior.examples.pt").exists()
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
    request = Request(values, folder, choices=choices, name="merged", sweep=sweep)
    with display():
        launch(request, shards=args.sweep)


def _targets(values: Any) -> Iterator[str]:
    """Every `_target_` in a config, at any depth."""
    if isinstance(values, dict):
        if "_target_" in values:
            yield str(values["_target_"])
        values = list(values.values())
    for value in values if isinstance(values, list) else ():
        yield from _targets(value)


def _is_ours(target: str) -> bool:
    """A name that starts with `latentinv.` is not enough: it can reach what we import."""
    if target in Choice.known or target in COMBINATIONS:
        return True
    with suppress(InputError):
        found = imported(target, "latentinv", "", "")
        return isinstance(found, type) and issubclass(found, COMPONENTS)
    return False
