"""One launch of a sweep: its frozen configs, its share of the machine and its list of failures.

All of it lives in a folder under the sweep's `.launches`. A job finds that folder through the
place that its configs come from, which is the one thing that every launcher hands on.
"""

import os
import re
import shutil
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from hydra.conf import HydraConf
from hydra.core.global_hydra import GlobalHydra
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from latentinv.app.locks import held, one_of
from latentinv.app.resources import VISIBLE_GPUS, asks_for_gpus
from latentinv.errors import described
from latentinv.results.nested import read_json, write_json

LAUNCHES = ".launches"


class Launch:
    current: "Launch | None" = None
    """The launch that this process submitted."""
    failed_here: ClassVar[dict[int, dict[str, Any]]] = {}
    """Failures of jobs in this process, which a full disk may keep out of their notes."""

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

    def _restore_visible_gpus(self) -> None:
        """submitit gives a local job the machine's first GPUs, whichever the user has chosen."""
        if (chosen := read_json(self.path / "launch.json").get("visible_gpus")) is None:
            os.environ.pop(VISIBLE_GPUS, None)
        else:
            os.environ[VISIBLE_GPUS] = chosen

    @contextmanager
    def job(self, hydra: HydraConf, name: str) -> Iterator[None]:
        """Note how a job ends. If the launcher starts all jobs at once, wait for a free core."""
        note = {"number": hydra.job.num, "name": name, "folder": hydra.runtime.output_dir}
        note["id"] = hydra.job.id
        path = self.path / f"job-{hydra.job.num}.json"
        kind = hydra.launcher._target_.rpartition(".")[2]
        threads = hydra.launcher.get("cpus_per_task") or hydra.launcher.get("cpus_per_gpu") or 1
        if kind == "LocalLauncher" and asks_for_gpus(hydra):
            self._restore_visible_gpus()
        if kind != "BasicLauncher":
            os.environ.setdefault("OMP_NUM_THREADS", str(threads))
        slots = max(_cores() // threads, 1)
        try:
            with held(path.with_suffix(".lock"), "the same job"):
                write_json(note | {"local": kind != "SlurmLauncher"}, path)
                with one_of(self.path, slots) if kind == "LocalLauncher" else nullcontext():
                    yield
                write_json(note | {"error": None}, path)
        except Exception as error:
            self.failed_here[hydra.job.num] = note | {"error": described(error)}
            with suppress(OSError):
                write_json(self.failed_here[hydra.job.num], path)
            raise

    def failures(self, stopped: Exception | None) -> list[str]:
        """A line for each job that failed, once those on this machine have all ended.

        `stopped` is what ended the launcher early. It names a cluster job that was killed.
        """
        notes = {}
        for path in self.path.glob("job-*.json"):
            note = read_json(path)
            if note.get("local"):
                with held(path.with_suffix(".lock"), "the remaining jobs"):
                    _mark_if_killed(path)
            elif re.search(rf"\bJob {re.escape(str(note['id']))}\b", str(stopped)):
                _mark_if_killed(path)
            notes[note["number"]] = read_json(path)
        return [
            f"  #{number} {note['name']} ({note['folder']}): {note['error']}"
            for number, note in sorted((notes | self.failed_here).items())
            if note.get("error")
        ]


def _mark_if_killed(path: Path) -> None:
    if "error" in (note := read_json(path)):
        return
    record = Path(note["folder"], "run.json")
    with suppress(OSError):
        write_json(note | {"error": "it was killed"}, path)
        if (content := read_json(record))["status"] == "running":
            write_json(content | {"status": "failed", "error": "it was killed"}, record)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _configs(source: Path) -> Iterator[Path]:
    """The YAML files under a config folder, which may be a working folder with runs in it."""
    for place, folders, files in os.walk(source, followlinks=True):
        if Path(place) != source and {"run.json", "multirun.yaml", "pyvenv.cfg"} & set(files):
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith(".") and name != "wandb"]
        found = (Path(place, name) for name in files if name.endswith(".yaml"))
        yield from (file for file in found if file.is_file())


class Freeze(Callback):
    """Has the sweep's jobs read copies of the config files.

    A job composes its config when it starts, and again when it is requeued. By then the user may
    have edited the files.
    """

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        try:
            self._freeze(config)
        except OSError as error:
            # Hydra would turn the error into a warning, and go on without the copies.
            sys.exit(f"latentinv: {described(error)}")

    def _freeze(self, config: DictConfig) -> None:
        stamp = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{uuid.uuid4().hex[:6]}"
        launch = Launch.current = Launch(Path(config.hydra.sweep.dir, LAUNCHES, stamp).resolve())
        overrides, gpus = list(config.hydra.overrides.task), os.environ.get(VISIBLE_GPUS)
        write_json({"overrides": overrides, "visible_gpus": gpus}, launch.path / "launch.json")
        loader: Any = GlobalHydra.instance().config_loader()
        for element in loader.get_search_path().get_path():
            source = Path(element.path.removeprefix("file://"))
            if element.provider not in ("main", "command-line") or not source.is_dir():
                continue
            copy = launch.path / element.provider
            copy.mkdir(parents=True)
            for file in list(_configs(source)):
                (copy / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy / file.relative_to(source))
            element.path = f"file://{copy}"
        loader.repository.initialize_sources(loader.get_search_path())
