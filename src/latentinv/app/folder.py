"""A run folder: whose it is, how far it got, and the config that ran."""

import hashlib
import json
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from latentinv.atomic import atomic_path
from latentinv.errors import InputError
from latentinv.results.nested import read_json, write_json

FORMAT = 1


class RunFolder:
    """The folder of the job whose result is determined by `identity`."""

    def __init__(self, path: Path, identity: dict[str, Any]) -> None:
        self.path = path
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]
        self.record: dict[str, Any] = {"format": FORMAT, "identity": digest}

    def claim(self, config: dict[str, Any], overrides: list[str]) -> None:
        """Record the config here, unless that would bury another run's results."""
        record = self.path / "run.json"
        ours = record.exists() and read_json(record)["identity"] == self.record["identity"]
        results = [
            name
            for name in ("metrics.json", "estimates.npz", "prior.ckpt")
            if (self.path / name).exists()
        ]
        if results and not ours:
            raise InputError(
                f"{self.path} holds the {results[0]} of another config; "
                "choose another hydra.run.dir, or remove that folder"
            )
        for name, content in ("config", config), ("overrides", overrides):
            with atomic_path(self.path / ".hydra" / f"{name}.yaml") as partial:
                partial.write_text(OmegaConf.to_yaml(content), encoding="utf-8")
        self.mark("running")

    def mark(self, status: str, **details: Any) -> None:
        self.record |= {"status": status, **details}
        write_json(self.record, self.path / "run.json")
