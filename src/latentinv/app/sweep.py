"""One launch of a sweep: its frozen configs, its share of the machine and its list of failures.

All of it lives in a folder under the sweep's `.launches`. A job finds that folder through the
place that its configs come from, which is the one thing that every launcher hands on.
"""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

from hydra.conf import HydraConf
from hydra.core.global_hydra import GlobalHydra
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from latentinv.app.locks import held, one_of
from latentinv.errors import described
from latentinv.results.nested import read_json, write_json

LAUNCHES = ".launches"


class Launch:
    current: "Launch | None" = None
    """The launch that this process submitted."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def of(cls, hydra: HydraConf) -> "Launch | None":
        """The launch that a job belongs to."""
        main = next(
            Path(own.path) for own in hydra.runtime.config_sources if own.provider == "main"
        )
        return cls(main.parent) if main.parent.parent.name == LAUNCHES else None

    @cached_property
    def shared(self) -> list[str]:
        """The overrides as typed. Those that a job repeats are common to the whole sweep."""
        return read_json(self.path / "launch.json")["overrides"]

    @contextmanager
    def job(self, hydra: HydraConf, name: str) -> Iterator[None]:
        """Note how a job ends. If the launcher starts all jobs at once, wait for a free core."""
        note = {"number": hydra.job.num, "name": name, "folder": hydra.runtime.output_dir}
        path = self.path / f"job-{hydra.job.num}.json"
        kind = hydra.launcher._target_.rpartition(".")[2]
        threads = hydra.launcher.get("cpus_per_task") or 1
        if kind != "BasicLauncher":
            os.environ.setdefault("OMP_NUM_THREADS", str(threads))
        slots = max(_cores() // threads, 1)
        with held(path.with_suffix(".lock"), "the same job"):
            write_json(note | {"local": kind != "SlurmLauncher"}, path)
            try:
                with one_of(self.path, slots) if kind == "LocalLauncher" else nullcontext():
                    yield
            except Exception as error:
                write_json(note | {"error": described(error)}, path)
                raise
            write_json(note | {"error": None}, path)

    def failures(self) -> list[str]:
        """A line for each job that failed, once those on this machine have all ended."""
        lines = []
        for path in sorted(self.path.glob("job-*.json"), key=lambda own: int(own.stem[4:])):
            if read_json(path).get("local"):
                with held(path.with_suffix(".lock"), "the remaining jobs"):
                    _mark_if_killed(path)
            note = read_json(path)
            if error := note.get("error", "it has not finished"):
                lines.append(f"  #{note['number']} {note['name']} ({note['folder']}): {error}")
        return lines


def _mark_if_killed(path: Path) -> None:
    if "error" in (note := read_json(path)):
        return
    write_json(note | {"error": "it was killed"}, path)
    record = Path(note["folder"], "run.json")
    if record.exists() and (content := read_json(record))["status"] == "running":
        write_json(content | {"status": "failed", "error": "it was killed"}, record)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Freeze(Callback):
    """Has the sweep's jobs read copies of the config files.

    A job composes its config when it starts, and again when it is requeued. By then the user may
    have edited the files.
    """

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        stamp = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{uuid.uuid4().hex[:6]}"
        launch = Launch.current = Launch(Path(config.hydra.sweep.dir, LAUNCHES, stamp).resolve())
        write_json({"overrides": list(config.hydra.overrides.task)}, launch.path / "launch.json")
        loader: Any = GlobalHydra.instance().config_loader()
        groups = {group.partition("@")[0] for group in config.hydra.runtime.choices}
        for element in loader.get_search_path().get_path():
            source = Path(element.path.removeprefix("file://"))
            if element.provider not in ("main", "command-line") or not source.is_dir():
                continue
            copy = launch.path / element.provider
            copy.mkdir(parents=True)
            nested = (file for group in groups for file in (source / group).rglob("*.yaml"))
            for file in (*source.glob("*.yaml"), *nested):
                (copy / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy / file.relative_to(source))
            element.path = f"file://{copy}"
        loader.repository.initialize_sources(loader.get_search_path())
