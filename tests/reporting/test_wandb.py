"""Logging to W&B, against a mock of its server."""

import json
import os
import shutil
import threading
import time
from pathlib import Path

import psutil
import pytest
import torch
from commands import QUICK, TINY, command, metrics, record, wait_for
from wandb_server import ENTITY, KEY, Server, log_in, offline_folders, sync

from latentinv.reporting import tracking

RESULTS = {"psnr": 30.0, "timings": {"total": 1.0}}
JOB = [*TINY, *QUICK, "logger=wandb", "baselines=[tikhonov]", "hydra.run.dir=run"]


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A server on which the user, who works in `tmp_path`, has an account."""
    server = Server()
    for name in [name for name in os.environ if name.startswith(("WANDB_", "NETRC"))]:
        monkeypatch.delenv(name)
    variables = {"HOME": str(tmp_path), "WANDB_ERROR_REPORTING": "false"}
    for name, value in (variables | log_in(tmp_path, server)).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    yield server
    server.stop()


def attempt(steps, mode="auto"):
    """The tracker of a job that has trained for `steps`."""
    (tracker := tracking.Tracker()).start(mode, "outputs", {}, project="latentinv", id="job")
    for step in steps:
        tracker.log_epoch({"step": step, "validation_elbo": -1 / step})
    return tracker


def complete(tracker):
    tracker.link_prior("weights", lambda path: path.write_text("weights"))
    tracker.log_results(RESULTS, [])
    return tracker.finish(exit_code=0)


def assert_whole(run, steps):
    assert (run.steps, run.summary["psnr"], run.exit_code) == (steps, 30, 0)


@pytest.fixture(scope="module")
def uploaded(tmp_path_factory):
    """The working folder of a real job, and the server that it was logged to."""
    home, server = tmp_path_factory.mktemp("online"), Server()
    output = command(home, *JOB, variables=log_in(home, server)).both
    yield home, server, output
    server.stop()


def test_a_job_logs_in_to_a_server_with_a_port_and_uploads_its_run(uploaded):
    home, server, output = uploaded
    assert f"Uploading to {server.url}" in output
    own = record(home / "run")
    run, history = server.runs[own["id"]], torch.load(home / "run/prior.ckpt")["report"]["history"]
    assert run.steps == [row["step"] for row in history]
    assert (run.summary["psnr"], run.exit_code) == (metrics(home / "run")["psnr"], 0)
    assert server.used == [f"prior-{own['prior_hash']}"]
    (prior,) = (home / "outputs/wandb/priors").glob("*.ckpt")
    assert server.uploads["prior.ckpt"] == prior.read_bytes()
    assert own["logged"]
    assert f"Uploading to {own['wandb_url']} " in output
    assert not offline_folders(home)


def values_in(content, name):
    """Everything that stands under the key `name`, at any depth."""
    if isinstance(content, dict):
        yield from [content[name]] if name in content else []
        content = list(content.values())
    for part in content if isinstance(content, list) else ():
        yield from values_in(part, name)


@pytest.mark.parametrize("key", ["model.latent_dim", "seed", "operator"])
def test_the_workspaces_panels_find_their_data(uploaded, key):
    home, server, _ = uploaded
    variables = log_in(home, server) | {"WANDB_API_KEY": KEY}
    command(home, ENTITY, "--key", key, name="latentinv-workspace", variables=variables)
    view, run = server.views[-1], server.runs[record(home / "run")["id"]]
    # W&B addresses a setting by its path in the stored config, where each key has a `value`.
    known = {f"config:{name}.value" for name in run.config} | {f"summary:{k}" for k in run.summary}
    axes = {*values_in(view, "xAxis"), *values_in(view, "yAxis")} - {"_step"}
    assert sum(axis.startswith(f"config:{key}") for axis in axes) == 1
    assert axes - known == {"train/step"}
    lists = [*values_in(view, "mediaKeys"), *values_in(view, "metrics")]
    assert len(lists) == 5
    # Only a run with the other family of prior has this curve.
    shown = {name for names in lists for name in names}
    assert shown - set(run.summary) == {"train/validation_psnr"}


def test_a_workspace_that_cannot_be_saved_is_one_line(tmp_path, server):
    def last_line(**variables):
        options = {"name": "latentinv-workspace", "status": 1, "variables": variables}
        output = command(tmp_path, ENTITY, **options).both
        assert "Traceback" not in output
        return output.splitlines()[-1]

    assert "wandb login" in last_line()
    server.fault = 401
    assert "did not save" in last_line(WANDB_BASE_URL=server.url, WANDB_API_KEY=KEY)


@pytest.mark.parametrize(
    ("file", "mode", "variables"),
    [
        ("wandb/settings", "offline", {}),
        ("wandb/settings", "disabled", {}),
        (".config/wandb/settings", "disabled", {}),
        ("elsewhere/wandb/settings", "offline", {"WANDB_DIR": "elsewhere"}),
    ],
)
def test_nothing_is_sent_after_wandb_is_turned_off(
    tmp_path, server, monkeypatch, file, mode, variables
):
    """The files are those that `wandb offline` and `wandb disabled` write."""
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f"[default]\nmode = {mode}\n")
    for name, value in (variables | {"WANDB_API_KEY": KEY}).items():
        monkeypatch.setenv(name, value)
    logged = complete(attempt([1]))
    assert not server.requests
    assert logged == (tmp_path / "outputs").exists() == (mode == "offline")


@pytest.mark.parametrize("fault", ["refuse", "hang", 401, 503])
def test_with_a_dead_server_the_run_is_logged_offline_and_syncs(
    tmp_path, server, monkeypatch, fault
):
    monkeypatch.setattr(tracking, "CONNECT_SECONDS", 1)
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    server.fault = fault
    if fault == "refuse":
        server.stop()
    assert complete(attempt([1, 2]))
    sync(tmp_path, mended := Server())
    mended.stop()
    assert_whole(mended.runs["job"], [1, 2])
    assert "prior-weights" in mended.artifacts


@pytest.mark.slow
@pytest.mark.parametrize("fault", [401, 503])
def test_an_outage_holds_up_neither_the_work_nor_its_end(tmp_path, server, monkeypatch, fault):
    # A refusal has to be noticed without the help of the deadline.
    monkeypatch.setattr(tracking, "UPLOAD_SECONDS", 30 if fault == 401 else 1, raising=False)
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    tracker, others = attempt([1]), set(psutil.Process().children(recursive=True))
    wait_for(lambda: "requirements.txt" in server.uploads, 60)
    started = set(psutil.Process().children(recursive=True)) - others
    server.fault, outcome = fault, []

    def work():
        begun = time.monotonic()
        # This is more than a pipe holds.
        for step in range(2, 1200):
            tracker.log_epoch({"step": step, "validation_elbo": -1 / step, "kl": 1 / step})
        if fault != 401:
            tracker.link_prior("weights", lambda path: path.write_text("weights"))
        tracker.log_results(RESULTS, [])
        outcome.extend([time.monotonic() - begun < 5, tracker.finish(exit_code=0)])

    (job := threading.Thread(target=work, daemon=True)).start()
    job.join(60)
    assert outcome == [True, True]
    wait_for(lambda: not any(map(is_alive, started)), 20)
    server.fault = None
    sync(tmp_path, server)
    assert_whole(server.runs["job"], list(range(1, 1200)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_run_that_is_resumed_online_has_each_epoch_once(server, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    attempt([1, 2, 3]).finish(exit_code=1)
    assert (server.runs["job"].steps, server.runs["job"].exit_code) == ([1, 2, 3], 1)
    assert complete(attempt([3, 4, 1, 2, 3, 4]))
    assert_whole(server.runs["job"], [1, 2, 3, 4])


@pytest.mark.parametrize("mode", ["offline", "online"])
def test_the_folders_of_a_requeued_job_sync_to_one_whole_history(tmp_path, server, mode):
    attempt([1, 2, 3], "offline").finish(exit_code=1)
    # Training goes on from its last checkpoint, and the prior then gives its whole history.
    assert complete(attempt([3, 4, 1, 2, 3, 4], mode))
    # The folder of the first attempt does no harm even if it is synced last.
    for folder in reversed(offline_folders(tmp_path)):
        sync(tmp_path, server, [folder])
    run = server.runs["job"]
    assert (sorted(run.steps), run.summary["psnr"], run.exit_code) == ([1, 2, 3, 4], 30, 0)


def test_a_finished_job_that_is_logged_later_has_its_curves_and_prior(tmp_path, server, uploaded):
    folder = Path(shutil.copytree(uploaded[0] / "run", tmp_path / "run"))
    own = record(folder)
    (folder / "run.json").write_text(json.dumps(own | {"logged": False}))
    variables = log_in(tmp_path, server) | {"WANDB_API_KEY": KEY}
    assert "Skipping" in command(tmp_path, *JOB, variables=variables).both
    history = torch.load(folder / "prior.ckpt")["report"]["history"]
    assert server.runs[own["id"]].steps == [row["step"] for row in history]
    assert server.used == [f"prior-{own['prior_hash']}"]
