"""One job, from its request to a finished folder."""

import contextlib
import sys
import time
import warnings
from typing import Any

from latentinv.app.folder import RunFolder
from latentinv.app.importing import importing
from latentinv.app.record import Request
from latentinv.app.schema import Config
from latentinv.app.validation import validate
from latentinv.errors import InputError, described, out_of_memory
from latentinv.reporting.tracking import Tracker
from latentinv.results.nested import flattened, read_json, write_json
from latentinv.system.progress import stage

NO_MEMORY = (
    "the memory ran out. With more, the same command and hydra.run.dir go on from here; or lower "
    "trainer.batch_size, sampler.chains or observations.count"
)


def launch(request: Request, given_gpu: bool = False, **extras: Any) -> float | None:
    """Run the job unless it has finished before, and return its `objective`.

    `given_gpu` says that the launcher has allotted the job a GPU. `extras` go to the study.
    """
    started, path = time.perf_counter(), request.folder
    folder, tracker = RunFolder(request), Tracker()
    try:
        config = validate(request.values)
    except InputError as error:
        _turn_away(folder, error)
        raise
    if config.dry_run:
        _dry_run(config, folder, given_gpu)
        return None
    with folder.claimed():
        if folder.finished:
            print(f"Skipping {path}, which is finished", file=sys.stderr)
        else:
            folder.begin()
            _track(tracker, folder, config)
            try:
                metrics, details = _work(config, request, tracker, given_gpu, extras)
                metrics.setdefault("timings", {})["total"] = time.perf_counter() - started
                write_json(metrics, path / "metrics.json")
                folder.finish(**details)
            except BaseException as error:
                # On a full disk even this fails, and the first error is the one to show.
                with contextlib.suppress(OSError):
                    status = "failed" if isinstance(error, Exception) else "interrupted"
                    folder.mark(status, error=described(error), wandb_url=tracker.address)
                tracker.finish(exit_code=1)
                raise

        from latentinv.reporting.terminal import print_summary

        metrics = read_json(path / "metrics.json")
        try:
            print_summary(metrics, path)
            sys.stdout.flush()
        finally:
            if not folder.record.get("logged") and config.logger.mode != "disabled":
                with stage("Logging the results to W&B"):
                    _log_results(tracker, folder, config, metrics)
    return flattened(metrics).get(config.objective or "")


def _dry_run(config: Config, folder: RunFolder, given_gpu: bool) -> None:
    with folder.viewed():
        if folder.finished:
            print(f"Dry run: {folder.path} is finished, so the job would be skipped.")
            return
        _work(config, folder.request, Tracker(), given_gpu, {})
    print("Dry run: nothing was trained, inverted or saved. Leave out dry_run=true to start.")


def _turn_away(folder: RunFolder, error: InputError) -> None:
    """A sweep keeps a record of its impossible job, and a single one leaves nothing behind."""
    with contextlib.suppress(OSError, InputError):
        if folder.request.sweep is None:
            folder.path.rmdir()
        elif not any(folder.path.iterdir()):
            folder.begin()
            folder.mark("failed", error=str(error))


def _track(tracker: Tracker, folder: RunFolder, config: Config) -> None:
    request, logger = folder.request, config.logger
    names = {f"{group}.name": name for group, name in request.choices.items()}
    tracker.start(
        logger.mode,
        logger.dir,
        flattened(request.values) | names | {"folder": str(folder.path)},
        project=logger.project,
        entity=logger.entity,
        name=request.name,
        group=request.sweep,
        job_type="train" if request.train_only else request.choices.get("experiment", "invert"),
        id=folder.record["id"],
    )


def _log_results(
    tracker: Tracker, folder: RunFolder, config: Config, metrics: dict[str, Any]
) -> None:
    if not tracker.started:
        _track(tracker, folder, config)
        _log_stored_prior(tracker, folder, config)
    tracker.log_results(metrics, sorted((folder.path / "figures").glob("*.png")))
    folder.mark("finished", logged=tracker.finish(exit_code=0), wandb_url=tracker.address)


def _log_stored_prior(tracker: Tracker, folder: RunFolder, config: Config) -> None:
    """A job that finished earlier without being logged gets its training curves and prior too."""
    if not (file := folder.path / "prior.ckpt").exists() or not tracker.active:
        return
    from latentinv.app.building import trusted
    from latentinv.priors.trained import load_prior

    try:
        prior = load_prior(file, trusted(config))
    except InputError as error:
        print(f"The W&B run will lack the prior and its curves: {error}", file=sys.stderr)
        return
    for row in prior.report["history"]:
        tracker.log_epoch(row)
    if config.logger.upload_prior:
        tracker.link_prior(prior.digest, prior.save)


def _work(
    config: Config, request: Request, tracker: Tracker, given_gpu: bool, extras: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The metrics, and what else the record is to hold. A dry run ends after the plan."""
    with importing("PyTorch"):
        from latentinv.app.building import build
        from latentinv.app.devices import require_usable_gpu
        from latentinv.app.job import Job
        from latentinv.app.opening import open_with_plan
        from latentinv.app.studies import training
        from latentinv.inference.invert import TrustWarning
        from latentinv.system.memory import retain_freed_memory

    retain_freed_memory()
    require_usable_gpu(config.trainer, given_gpu)
    job = Job(config, request.folder, tracker, request.reason)
    with warnings.catch_warnings():
        # Studies put the same concerns in their metrics, and the summary prints them.
        warnings.simplefilter("ignore", TrustWarning)
        try:
            # Merging shards trains and inverts nothing.
            if "shards" not in extras:
                open_with_plan(job, request.train_only)
            if config.dry_run:
                return {}, {}
            if request.train_only:
                metrics = training.run(job)
            else:
                metrics = build(config.study, "study", job=job, **extras)
        except (MemoryError, RuntimeError) as error:
            if not out_of_memory(error):
                raise
            raise InputError(f"{NO_MEMORY} ({described(error)})") from None
    if request.reason and "prior" in metrics:
        metrics["prior"]["reason"] = request.reason
    return metrics, job.hardware | {"prior_hash": metrics.get("prior", {}).get("weights")}
