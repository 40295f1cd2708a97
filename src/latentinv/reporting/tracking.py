"""Logging a job to Weights & Biases. A failure there never costs a result."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from latentinv.results.nested import flattened

CONNECT_SECONDS = 15
# Every job's results have this key, and nothing before them does.
RESULT = b"timings.total"


class Tracker:
    """One W&B run. Until `start` is called, and after any failure, it does nothing."""

    def __init__(self) -> None:
        self.run: Any = None
        self.logged_step, self.folder = -1.0, Path()
        self.whole = True

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.whole = False
            print(f"W&B logging failed, and the run goes on: {error}", file=sys.stderr)

    def start(self, mode: str, home: str, config: dict[str, Any], **identity: Any) -> None:
        """Begin a run whose files go under `home`. `identity` goes to `wandb.init`."""
        if mode == "disabled":
            return
        folder = self.folder = Path(home).expanduser()
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        # On a full disk, W&B's debug log would print a traceback for each of its lines.
        logging.raiseExceptions = False
        for name in "CACHE", "DATA":
            os.environ.setdefault(
                f"WANDB_{name}_DIR", str(folder.resolve() / "wandb" / name.lower())
            )
        with self._guarded():
            import wandb

            folder.mkdir(parents=True, exist_ok=True)
            settings = wandb.Settings(silent=True, console="off", init_timeout=CONNECT_SECONDS)
            options: dict[str, Any] = {"dir": folder, "config": config, "settings": settings}
            if mode == "auto":
                mode = os.environ.get("WANDB_MODE") or ("online" if has_account() else "offline")
            if mode == "online" and has_account():
                with self._guarded():
                    self.run = wandb.init(mode="online", resume="allow", **options, **identity)
                    print(f"Uploading to {self.run.url} (logger=none stops it)", file=sys.stderr)
            if self.run is None and mode != "disabled":
                self.run = wandb.init(mode="offline", **options, **identity)
            if self.run is not None:
                self.whole = True
                self.run.define_metric("train/*", step_metric="train/step")

    def log_epoch(self, row: dict[str, float]) -> None:
        """Add a point to the training curves, unless it is there already."""
        if self.run is not None and row["step"] > self.logged_step:
            self.logged_step = row["step"]
            with self._guarded():
                self.run.log({f"train/{name}": value for name, value in row.items()})

    def link_prior(self, name: str, save: Callable[[Path], None]) -> None:
        """Tie the run to the artifact of the prior that `save` writes, which all jobs share.

        An offline run cannot name an input, so there the artifact counts as an output.
        """
        if self.run is None:
            return
        with self._guarded():
            import wandb

            path = (self.folder / "wandb/priors" / f"{name}.ckpt").resolve()
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    save(path)
            artifact = wandb.Artifact(f"prior-{name}", type="prior")
            artifact.add_file(str(path), "prior.ckpt", skip_cache=True, policy="immutable")
            (self.run.log_artifact if self.run.offline else self.run.use_artifact)(artifact)

    def log_results(self, metrics: dict[str, Any], figures: list[Path]) -> None:
        """The single-valued metrics, the figures and a table with a row for each observation."""
        if self.run is None:
            return
        with self._guarded():
            import wandb

            entry = {k: v for k, v in flattened(metrics).items() if not isinstance(v, list)}
            entry |= {f"figures/{path.stem}": wandb.Image(str(path)) for path in figures}
            if each := metrics.get("observations"):
                rows = [[i, *row] for i, row in enumerate(zip(*each.values(), strict=True))]
                entry["observations"] = wandb.Table(["observation", *each], rows)
            self.run.log(entry)

    def finish(self, exit_code: int) -> bool:
        """End the run, or a sweep's jobs would merge, and say whether all of it was logged."""
        run, self.run = self.run, None
        if run is None:
            return False
        with self._guarded():
            file = Path(run.settings.sync_file) if run.offline and not exit_code else None
            run.finish(exit_code=exit_code)
            # W&B's own process writes the file, and does not report a full disk.
            if file and RESULT not in file.read_bytes():
                raise OSError(f"{file} is cut short")
        return self.whole


def has_account() -> bool:
    """Whether W&B would find a key without asking for one."""
    import wandb
    from requests.utils import get_netrc_auth

    settings = wandb.setup().settings
    return bool(
        settings.api_key or settings.identity_token_file or get_netrc_auth(settings.base_url)
    )
