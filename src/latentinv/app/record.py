"""What a job is, and what it ran on."""

import hashlib
import importlib.util
import json
import os
import platform
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from latentinv.results.nested import flattened
from latentinv.system.walking import files_under

PACKAGES = ("latentinv", "torch", "pytorch-lightning", "hydra-core", "numpy", "scipy", "wandb")
HASHED_BYTES = 2**28
FILE_KEYS = (
    *("checkpoint", "path", "test_path", "truth_path", "kernel", "mask"),
    *("repeats", "coils", "noise_samples"),
)
# These name a file or a key, unless they are numbers.
SCAN_KEYS = ("flat", "dark", "angles")
# These change where a job runs or what is done with its result, and not the result.
INCIDENTAL = (
    *("logger.", "cache", "objective", "trust", "dry_run"),
    *("trainer.accelerator", "trainer.devices"),
)
# An operator has the same keys as a part of another, and in a simulation.
OPERATOR = re.compile(r"^(operator|simulation)\.(\w+\.)*")
# With these values a job is the same as one from a release that lacked the setting.
UNSET = (
    ("algebra", "auto"),
    ("baseline.dpir.max_steps", None),
    ("baseline.dpir.weight", "validation"),
    ("baseline.richardson_lucy.iterations", "validation"),
    ("baseline.unet.max_steps", None),
    ("baseline.unet.stages", None),
    ("dataset.spatial_dims", 2),
    ("dataset.test_key", None),
    ("model_error", "auto"),
    ("observations.shape", None),
    ("operator.background", "auto"),
    ("operator.kernel_voxel_size", None),
    ("operator.recentre", "auto"),
    ("operator.voxel_size", None),
    *((f"operator.{key}", None) for key in ("coils", "coils_key", "noise_samples", "noise_key")),
    ("observations.flat", None),
    ("observations.dark", None),
    ("observations.rows", None),
    ("observations.angle_step", 1),
    ("observations.radians", False),
    ("operator.centre", None),
    ("sampler.cooling", 8),
    ("sampler.tolerance", 0.1),
    ("trainer.flips", False),
    ("trainer.rotations", False),
    ("uncertain.simulated", None),
    ("uncertain.spread", None),
    ("uncertain.start", None),
)


@dataclass(frozen=True)
class Request:
    """A resolved config, to be run in `folder`. `choices` names each group's choice.

    If `model=auto` chose the family of the prior, `reason` says why.
    """

    values: dict[str, Any]
    folder: Path
    train_only: bool = False
    overrides: list[str] = field(default_factory=list)
    choices: dict[str, str] = field(default_factory=dict)
    name: str = "defaults"
    sweep: str | None = None
    reason: str | None = None


def determining(values: dict[str, Any]) -> dict[str, Any]:
    """The settings that a result depends on, with flat keys."""
    return {
        key: value
        for key, value in flattened(values).items()
        if not key.startswith(INCIDENTAL) and (OPERATOR.sub("operator.", key), value) not in UNSET
    }


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def inputs(values: dict[str, Any]) -> dict[str, str]:
    """A hash of each file or folder that the settings name, and of the user's own modules."""
    found, settings = {}, determining(values)
    for key, value in settings.items():
        group, _, last = key.rpartition(".")
        package = str(
            settings.get(f"{group}._target_" if group else "_target_", "latentinv")
        ).partition(".")[0]
        if last == "_target_" and package != "latentinv":
            found[key] = _source(package)
        elif isinstance(value, str) and last != "_target_":
            path = Path(value).expanduser()
            last = "path" if group == "baseline.external" else last
            # Any setting of a user's own component may name a file.
            if last in FILE_KEYS + SCAN_KEYS or (package != "latentinv" and os.path.isfile(path)):  # noqa: PTH113
                found[key] = _content(path, nested=group in ("dataset", "observations", ""))
    return found


def _source(package: str) -> str:
    """All of a package, since a class rests on more than its own module."""
    spec = importlib.util.find_spec(package) if package.isidentifier() else None
    if spec is None:
        return ""
    files = [
        file for root in spec.submodule_search_locations or () for file in Path(root).rglob("*.py")
    ]
    return digest([_content(file) for file in sorted(files) or [Path(str(spec.origin))]])


def _content(path: Path, nested: bool = False) -> str:
    files = [path]
    if path.is_dir():
        files = files_under(path) if nested else sorted(path.iterdir())
        files = [file for file in files if not file.name.startswith(".")]
    sizes = {file: file.stat() for file in files if file.is_file()}
    if sum(stat.st_size for stat in sizes.values()) > HASHED_BYTES:
        return digest([(file.name, own.st_size, own.st_mtime_ns) for file, own in sizes.items()])
    return digest([(file.name, hashlib.sha256(file.read_bytes()).hexdigest()) for file in sizes])


def provenance() -> dict[str, Any]:
    """Versions, and the commit of the working folder if it is in a git repository."""
    versions = {"python": platform.python_version()} | {name: version(name) for name in PACKAGES}
    commit = ""
    if shutil.which("git"):
        # A folder's own git settings can name a program to watch its files with.
        line = [
            "git",
            "-c",
            "core.fsmonitor=false",
            "describe",
            "--always",
            "--dirty",
            "--abbrev=40",
            "--exclude=*",
        ]
        commit = subprocess.run(line, capture_output=True, text=True, check=False).stdout.strip()
    return {"versions": versions, "git_commit": commit or None}
