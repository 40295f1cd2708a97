"""Splitting the observations of one inversion over jobs, and finding those jobs again."""

from pathlib import Path

from latentinv.errors import InputError
from latentinv.results.nested import read_json

ALIGNMENT = 16


def shard_range(count: int, shard: int, shards: int) -> range:
    """A shard's observations. Where there are enough, it starts where a block would start."""
    if shards > count:
        raise InputError(f"observations.shards is {shards}, and there are {count} observations")
    unit = ALIGNMENT if count >= ALIGNMENT * shards else 1
    units = -(-count // unit)
    return range(units * shard // shards * unit, min(units * (shard + 1) // shards * unit, count))


def find_shards(sweep: Path) -> list[Path]:
    """The run folders of all the shards under `sweep`, in order."""
    found = {}
    for path in sweep.glob("*/run.json"):
        if (record := read_json(path)).get("shard") and record["status"] == "finished":
            found[path.parent] = record["shard"]
    if not found:
        raise InputError(f"{sweep} holds no finished inversion, and no finished shard of one")
    if len({shard["whole"] for shard in found.values()}) > 1:
        raise InputError(f"the shards in {sweep} belong to different inversions")
    folders, total = {s["index"]: f for f, s in found.items()}, next(iter(found.values()))["of"]
    if missing := sorted(set(range(total)) - set(folders)):
        raise InputError(f"{sweep} lacks the finished shards {missing} of {total}")
    return [folders[index] for index in range(total)]
