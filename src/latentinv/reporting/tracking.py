"""Logging a job to Weights & Biases. A failure there never costs a result, and never delays one.

W&B's calls wait without limit for a server that is down. They are therefore made by another
process, `wandb_process.py`, which the job can end. The job keeps every entry that it has logged,
so that a run which could not be uploaded is written again as a whole offline run.
"""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any, cast

from filelock import FileLock

from latentinv.errors import described
from latentinv.results.nested import flattened

# How long the server may take to open a run, while the job is already at work.
CONNECT_SECONDS = 15.0
# How long a job that has ended waits for its upload, and how long for W&B altogether.
UPLOAD_SECONDS = 25.0
FINISH_SECONDS = 55.0

Entry = dict[str, Any]


class _Writer:
    """A process that writes entries to one W&B run. Sending it an entry never blocks."""

    def __init__(self, mode: str) -> None:
        # A W&B service that is shared with other processes would outlive this one.
        environment = {key: value for key, value in os.environ.items() if key != "WANDB_SERVICE"}
        self.process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("wandb_process.py"), mode],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            # Ctrl-C is for the job, which then closes the run.
            start_new_session=True,
        )
        self.online, self.overdue = False, False
        self.outbox: SimpleQueue[Entry | None] = SimpleQueue()
        threading.Thread(target=self._feed, daemon=True).start()

    def _feed(self) -> None:
        with suppress(OSError), cast(IO[bytes], self.process.stdin) as pipe:
            for entry in iter(self.outbox.get, None):
                pipe.write(json.dumps(entry, default=str).encode() + b"\n")
                pipe.flush()

    def reply(self, seconds: float | None = None) -> str:
        """The process's next reply. If it has failed or takes too long, raise an `OSError`."""
        timer = threading.Timer(seconds or 0, self.give_up)
        timer.daemon = True
        if seconds is not None:
            timer.start()
        line = cast(IO[bytes], self.process.stdout).readline()
        timer.cancel()
        if not line:
            raise OSError("there was no answer in time" if self.overdue else "its process ended")
        reply = json.loads(line)
        if "error" in reply:
            raise OSError(reply["error"])
        return reply["value"]

    def give_up(self) -> None:
        self.overdue = True
        self.process.kill()

    def close(self) -> None:
        self.outbox.put(None)
        self.process.kill()
        self.process.wait()
        cast(IO[bytes], self.process.stdout).close()


class Tracker:
    """One W&B run. It does nothing until `start` is called, or if W&B is turned off."""

    def __init__(self) -> None:
        self.started = False
        self.address: str | None = None
        self._folder = Path()
        self._entries: list[Entry] = []
        self._steps: set[float] = set()
        self._writer: _Writer | None = None
        self._lock = threading.Lock()
        self._settled, self._ended = threading.Event(), threading.Event()
        self._written, self._lost_entry = False, False

    def start(self, mode: str, home: str, config: dict[str, Any], **identity: Any) -> None:
        """Begin a run whose files go under `home`. `identity` goes to `wandb.init`."""
        if mode == "disabled":
            return
        self.started, self._folder = True, Path(home).expanduser().resolve()
        options = {"dir": self._folder, "config": config, **identity}
        self._send({"options": options, "command": sys.argv, "patience": FINISH_SECONDS})
        threading.Thread(target=self._supervise, args=(mode,), daemon=True).start()

    @property
    def active(self) -> bool:
        """Whether a run is being written. This waits for W&B's settings, and for no server."""
        return self.started and self._settled.wait(FINISH_SECONDS) and not self._ended.is_set()

    def log_epoch(self, row: dict[str, float]) -> None:
        """Add a point to the training curves, unless it is there already."""
        if self.started and row["step"] not in self._steps:
            self._steps.add(row["step"])
            self._send({"epoch": dict(row)})

    def link_prior(self, name: str, save: Callable[[Path], None]) -> None:
        """Tie the run to the artifact of the prior that `save` writes, which all jobs share."""
        if not self.active:
            return
        path = self._folder / "wandb/priors" / f"{name}.ckpt"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    save(path)
        except Exception as error:
            self._lost_entry = True
            _report_failure(error)
        else:
            self._send({"prior": path})

    def log_results(self, metrics: dict[str, Any], figures: list[Path]) -> None:
        """The single-valued metrics, the figures and a table with a row for each observation."""
        if self.started:
            single = {k: v for k, v in flattened(metrics).items() if not isinstance(v, list)}
            table = metrics.get("observations")
            self._send({"results": single, "figures": figures, "observations": table})

    def finish(self, exit_code: int) -> bool:
        """End the run within `FINISH_SECONDS`, and say whether all of it was logged."""
        if not self.started:
            return False
        self.started, begun = False, time.monotonic()
        self._send({"exit_code": exit_code})
        if not self._ended.wait(UPLOAD_SECONDS) and self._writer and self._writer.online:
            self._writer.give_up()
        if not self._ended.wait(begun + FINISH_SECONDS - time.monotonic()) and self._writer:
            self._writer.give_up()
            self._ended.wait(1)
        return self._written and not self._lost_entry

    def _send(self, entry: Entry) -> None:
        with self._lock:
            self._entries.append(entry)
            if self._writer:
                self._writer.outbox.put(entry)

    def _supervise(self, mode: str) -> None:
        """Write the run as `mode` says and, if its upload fails, once more offline."""
        try:
            try:
                self._write(mode)
            except OSError as error:
                if not (self._writer and self._writer.online):
                    raise
                print(
                    f"The upload to W&B failed ({described(error)}), so the run is logged offline. "
                    f"Upload it later with: wandb sync {self._folder / 'wandb'}",
                    file=sys.stderr,
                )
                self._write("offline")
        except Exception as error:
            _report_failure(error)
        finally:
            self._ended.set()
            self._settled.set()

    def _write(self, mode: str) -> None:
        """Have a new process write all entries, those to come included."""
        with self._lock:
            writer = self._writer = _Writer(mode)
            for entry in self._entries:
                writer.outbox.put(entry)
        try:
            if (mode := writer.reply()) == "disabled":
                return
            writer.online = mode == "online"
            self._settled.set()
            address = writer.reply(CONNECT_SECONDS if writer.online else None)
            if writer.online:
                self.address = address
                print(f"Uploading to {address} (logger=none stops it)", file=sys.stderr)
            writer.reply()
            self._written = True
        finally:
            writer.close()


def _report_failure(error: Exception) -> None:
    print(f"W&B logging failed, and the run goes on: {described(error)}", file=sys.stderr)
