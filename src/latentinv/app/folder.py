"""A run folder: whose it is, how far it got, and the config that ran."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from omegaconf import OmegaConf

from latentinv.app.locks import held
from latentinv.app.record import Request, determining, digest, inputs, provenance
from latentinv.errors import InputError
from latentinv.results.nested import read_json, read_yaml, write_json
from latentinv.system.atomic import atomic_path

FORMAT = 2
UNFINISHED = "unfinished"
OURS = {
    *("metrics.json", "estimates.npz", "baselines.npz", "posterior.nc", "model.pt", "prior.ckpt"),
    *("figures", "estimates.mat", "tiff", "prior.examples.pt", "coil_maps.npy"),
}
KEEP_EXAMPLES = "trainer.keep_examples"
# Settings that format 1 lacks, and that leave its results as they are unless they are set.
NEUTRAL = {
    "observations.shards": 1,
    "observations.shard": 0,
    "observations.step": 1,
    "noise.simulated_std": 0.1,
}


class RunFolder:
    """The folder of the job that `request` describes. `record` is the content of `run.json`."""

    def __init__(self, request: Request) -> None:
        self.request, self.path = request, request.folder
        self.settings, self.inputs = determining(request.values), inputs(request.values)
        self.identity = self._identity(self.settings)
        self.record: dict[str, Any] = {}

    def _identity(self, settings: dict[str, Any]) -> str:
        return digest([settings, self.inputs, self.request.train_only])

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Have the folder to ourselves, unless that would bury another run's results."""
        self._inspect()
        with held(self.path / ".lock", f"another job in {self.path}"):
            self._inspect()
            yield

    @contextmanager
    def viewed(self) -> Iterator[None]:
        """Make the same check and write nothing. An empty folder, as Hydra makes, is removed."""
        try:
            self._inspect()
            yield
        finally:
            with suppress(OSError):
                self.path.rmdir()

    @property
    def finished(self) -> bool:
        """Whether this job has run here to its end, and all that it wrote is still there."""
        if self.record.get("identity") != self.identity or self.record["status"] != "finished":
            return False
        return not self._changed()

    def _changed(self) -> list[str]:
        """The recorded files that are missing, or no longer have their size."""
        return [
            name
            for name, size in self.record.get("files", {}).items()
            if not (self.path / name).is_file() or (self.path / name).stat().st_size != size
        ]

    def begin(self) -> None:
        request, resumed = self.request, self.record.get("identity") == self.identity
        # A damaged result would pass for someone else's file, which nothing may replace.
        for name in self._changed() if resumed else ():
            if name in OURS and (self.path / name).is_file():
                (self.path / name).unlink()
        self.record = provenance() | {
            "format": FORMAT,
            "identity": self.identity,
            "inputs": self.inputs,
            "choices": request.choices,
            "seed": request.values["seed"],
            "id": self.record["id"] if resumed else uuid.uuid4().hex[:16],
            "attempts": 1 + (self.record["attempts"] if resumed else 0),
        }
        observations = request.values["observations"]
        if isinstance(observations, dict) and observations.get("shards", 1) != 1:
            whole = digest(
                [self.settings | {"observations.shard": None, KEEP_EXAMPLES: True}, self.inputs]
            )
            index, total = observations.get("shard"), observations["shards"]
            self.record["shard"] = {"index": index, "of": total, "whole": whole}
        self.mark("running")
        for place in "", ".hydra/", "figures/", "tiff/", f"{UNFINISHED}/**/":
            for leftover in self.path.glob(f"{place}.*.partial*"):
                leftover.unlink()
        for name, content in ("config", request.values), ("overrides", request.overrides):
            with atomic_path(self.path / ".hydra" / f"{name}.yaml") as partial:
                partial.write_text(OmegaConf.to_yaml(content), encoding="utf-8")

    def finish(self, **details: Any) -> None:
        sizes = {
            name.as_posix(): file.stat().st_size
            for file in self.path.rglob("*")
            if (name := file.relative_to(self.path)).parts[0] in OURS and file.is_file()
        }
        self.mark("finished", files=sizes, **details)
        shutil.rmtree(self.path / UNFINISHED, ignore_errors=True)

    def mark(self, status: str, **details: Any) -> None:
        self.record |= {"status": status, **details}
        write_json(self.record, self.path / "run.json")

    def _inspect(self) -> None:
        try:
            self.record = read_json(self.path / "run.json")
        except (FileNotFoundError, ValueError):
            self.record = {}
        self.record = self.record if "format" in self.record else {}
        # Up to 0.4.1 the default was true, so the same command gave this identity.
        chosen = any(line.startswith(KEEP_EXAMPLES) for line in self.request.overrides)
        earlier = self._identity(self.settings | {KEEP_EXAMPLES: True})
        if self.record.get("identity") == earlier and not chosen:
            self.identity = earlier
        names = [*OURS, UNFINISHED, *([] if self.record else ["run.json"])]
        results = sorted(name for name in names if (self.path / name).exists())
        if results and self.record.get("identity") != self.identity and (why := self._difference()):
            raise InputError(
                f"{self.path} holds {results[0]} of another config ({why}); "
                "choose another folder, or remove that one"
            )

    def _difference(self) -> str | None:
        """What sets the folder's job apart from ours."""
        config = self.path / ".hydra/config.yaml"
        if not self.record or not config.exists():
            return "it has no record of its job"
        theirs = determining(read_yaml(config))
        for key, value in theirs.items():
            if self.settings.get(key) != value and (key, self.record["format"]) != (
                KEEP_EXAMPLES,
                1,
            ):
                return f"its {key} is {value}"
        for key, value in self.record.get("inputs", {}).items():
            if self.inputs.get(key) != value:
                return f"the content of its {key} has changed"
        # Format 1 had fewer settings. Its job is ours if those agree, and it is run again.
        for key, value in self.settings.items():
            added = key not in theirs and not key.startswith(("baseline", "export"))
            if added and value != NEUTRAL.get(key):
                return f"it has no {key}"
        same_stage = (self.path / "estimates.npz").exists() != self.request.train_only
        return None if self.record["format"] == 1 and same_stage else "another command or setting"
