"""The program that makes one job's calls to W&B, in a process that `tracking.py` starts.

Its argument is the logger's mode. It reads the job's entries from standard input, one JSON object
a line, and replies three times: with the mode that applies, with the run's address once the run is
open, and when all is written. A reply holds either a `value` or an `error`.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

# W&B reads this while it is being imported.
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")

import wandb

# Every job's results have this key, and nothing before them does.
RESULT = b"timings.total"
# What W&B's log says when it stops sending a run's data, as it does after an HTTP 401.
ABANDONED = b"filestream: fatal error"


def has_account() -> bool:
    """Whether W&B finds a key for its server. This neither prompts nor asks the server."""
    # Unless it is silent, W&B asks the server for the name to greet the user by.
    wandb.setup(wandb.Settings(silent=True))
    return wandb.login(prompt=False, verify=False)


def applicable_mode(requested: str) -> str:
    """`online`, `offline` or `disabled`. A request for `auto` leaves it to W&B's own settings."""
    if requested != "auto":
        os.environ["WANDB_MODE"] = requested
    settings = wandb.setup().settings
    mode: str = settings.mode
    if mode == "online" and not os.environ.get("WANDB_MODE"):
        # `wandb offline` writes its setting under WANDB_DIR, where `wandb.setup` does not look.
        mode = settings.read_system_settings().all().get("mode", mode)
    if mode == "disabled":
        return mode
    return "online" if mode in ("online", "run", "shared") and has_account() else "offline"


def _link_prior(run: wandb.Run, path: Path) -> None:
    """An offline run cannot name an input, so there the artifact counts as an output."""
    artifact = wandb.Artifact(f"prior-{path.stem}", type="prior")
    artifact.add_file(str(path), "prior.ckpt", skip_cache=True, policy="immutable")
    (run.log_artifact if run.offline else run.use_artifact)(artifact)


def _log_results(run: wandb.Run, entry: dict[str, Any]) -> None:
    images = {f"figures/{Path(path).stem}": wandb.Image(path) for path in entry["figures"]}
    values = entry["results"] | images
    if each := entry["observations"]:
        rows = [[i, *row] for i, row in enumerate(zip(*each.values(), strict=True))]
        values["observations"] = wandb.Table(["observation", *each], rows)
    run.log(values)


def _log(run: wandb.Run, entries: Iterable[dict[str, Any]]) -> int:
    """Log the entries, finish the run, and return the job's exit code."""
    run.define_metric("train/*", step_metric="train/step")
    # A run that is resumed on the server has the epochs of the job's earlier attempts.
    uploaded_step = run.summary.get("train/step", -1) if run.resumed else -1
    # The prior's upload may be slow, and other entries do not queue behind it.
    with ThreadPoolExecutor() as pool:
        tasks = []
        for entry in entries:
            if "exit_code" in entry:
                break
            if "prior" in entry:
                tasks.append(pool.submit(_link_prior, run, Path(entry["prior"])))
            elif "results" in entry:
                _log_results(run, entry)
            elif entry["epoch"]["step"] > uploaded_step:
                run.log({f"train/{name}": value for name, value in entry["epoch"].items()})
    run.finish(exit_code=entry["exit_code"])
    for task in tasks:
        task.result()
    return entry["exit_code"]


def _require_whole(settings: wandb.Settings, succeeded: bool) -> None:
    """W&B's service reports neither a full disk nor a server that has turned it away."""
    if settings.mode == "offline":
        if succeeded and RESULT not in Path(settings.sync_file).read_bytes():
            raise OSError(f"{settings.sync_file} is cut short")
    elif ABANDONED in Path(settings.log_internal).read_bytes():
        raise OSError("the server refused the run's data")


def _supersede_earlier_attempts(settings: wandb.Settings) -> None:
    """Have `wandb sync` skip the job's other offline folders, which this run contains.

    Each folder is uploaded from the start of the history, so a partial one would replace the whole.
    """
    own = Path(settings.sync_file)
    for file in Path(settings.wandb_dir).glob(f"offline-run-*/{own.name}"):
        if file != own:
            file.with_suffix(".wandb.synced").touch()


def _receive(entries: SimpleQueue[dict[str, Any]], patience: float) -> None:
    """Pass on the job's entries. If the job is killed, mark its run as failed and do not linger."""
    for line in sys.stdin:
        if line.endswith("\n"):
            entries.put(json.loads(line))
    entries.put({"exit_code": 1})
    time.sleep(patience)
    os._exit(1)


def _serve(requested: str, reply: Callable[[str | None], None]) -> None:
    opening, entries = json.loads(sys.stdin.readline()), SimpleQueue[dict[str, Any]]()
    threading.Thread(target=_receive, args=(entries, opening["patience"]), daemon=True).start()
    # The command and the process that W&B describes are the job's.
    sys.argv = opening["command"]
    settings = wandb.Settings(
        silent=True, console="off", program=sys.argv[0], x_stats_pid=os.getppid()
    )
    folder = Path(opening["options"]["dir"])
    for name in "CACHE", "DATA":
        os.environ.setdefault(f"WANDB_{name}_DIR", str(folder / "wandb" / name.lower()))
    reply(mode := applicable_mode(requested))
    if mode == "disabled":
        return
    # Given a folder that it cannot write to, W&B would log to a temporary one.
    (folder / "wandb").mkdir(parents=True, exist_ok=True)
    how: dict[str, Any] = {"mode": mode, "resume": "allow" if mode == "online" else None}
    run = wandb.init(settings=settings, **how, **opening["options"])
    reply(None if run.offline else run.url)
    settings = run.settings
    succeeded = _log(run, iter(entries.get, None)) == 0
    # The service closes the run's files when it shuts down.
    wandb.teardown()
    _require_whole(settings, succeeded)
    if succeeded:
        _supersede_earlier_attempts(settings)
    reply(None)


def main() -> None:
    # Replies get the pipe to themselves, whatever W&B prints.
    pipe = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def send(**reply: str | None) -> None:
        # If the job has been killed, nobody reads this, and its run is still to be closed.
        with suppress(BrokenPipeError):
            os.write(pipe, json.dumps(reply).encode() + b"\n")

    try:
        _serve(sys.argv[1], lambda value: send(value=value))
    except Exception as error:
        send(error=str(error) or type(error).__name__)
    # W&B's exit handlers would wait for the server. Its service ends when this process does.
    os._exit(0)


if __name__ == "__main__":
    main()
