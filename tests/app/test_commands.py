"""The commands, run as a user runs them."""

import re

import numpy as np
import pytest
import torch
from commands import TINY, command, metrics, record
from jobs import SMALL, run_job
from omegaconf import OmegaConf

import latentinv as li
from latentinv.app import opening
from latentinv.app.cli import CONF
from latentinv.inference import forecast
from latentinv.reporting.canvas import Album


def test_the_main_job_leaves_the_documented_folder(home, first):
    assert "Training the prior" in first.stderr
    assert "PSNR" in first.stdout
    assert "2 of 2 converged." in first.stdout
    assert re.match(r"Plan\n  Prior .*  Memory .*  Time .* for training", first.stdout, re.S)
    assert str(home / "first") in first.stdout
    with np.load(home / "first/estimates.npz") as file:
        for name in "mean", "map", "std", "lower", "upper", "truth":
            assert file[name].shape == (2, 1, 8, 8)
        assert file["observation"].shape == (2, 1, 6, 12)
        error = ((file["mean"] - file["truth"]) ** 2).mean((1, 2, 3))
    found = metrics(home / "first")
    assert found["psnr"] == pytest.approx(-10 * np.log10(error).mean(), abs=1e-3)
    assert found["converged"] is True
    assert set(found["baselines"]) == {"minimum_norm", "tsvd", "tikhonov", "fbp", "gaussian"}
    with (
        np.load(home / "first/baselines.npz") as file,
        np.load(home / "first/estimates.npz") as own,
    ):
        error = ((file["tikhonov"] - own["truth"]) ** 2).mean((1, 2, 3))
    assert found["baselines"]["tikhonov"]["psnr"] == pytest.approx(-10 * np.log10(error).mean())
    assert "tikhonov" in first.stdout
    assert {"rhat_max", "ess_min", "ssim", "coverage", "interval_score", "timings"} <= set(found)
    figures = {"reconstructions", "draws", "traces", "training", "prior_samples", "calibration"}
    figures.add("baselines")
    assert {path.stem for path in (home / "first/figures").iterdir()} == figures
    assert OmegaConf.load(home / "first/.hydra/config.yaml").model.latent_dim == 3
    assert li.load_posterior(home / "first").sample(2).shape == (2, 2, 1, 8, 8)


def test_a_dry_run_prints_the_plan_and_leaves_no_file(tmp_path):
    done = command(tmp_path, *TINY, "dry_run=true", "trainer.keep_examples=true")
    plan = " ".join(done.stdout.split())
    assert "A VAE for one image size, with 3 latents" in plan
    assert "Not cached yet. The prior learns from 600 examples" in plan
    assert "2 images of 8 x 8. The operator is Tomography" in plan
    assert re.search(r"About [\d.]+ GiB.* About \d+ s for training and \d+ s for the inv", plan)
    assert [path.name for path in tmp_path.rglob("*")] == ["outputs", "runs"]


def test_a_dry_run_knows_what_is_done_already(home, first):
    before = record(home / "first")
    line = [*TINY, "dry_run=true", "hydra.run.dir=first"]
    assert "would be skipped" in command(home, *line).stdout
    assert "another config" in command(home, *line, "seed=1", status=1).stderr
    assert record(home / "first") == before
    plan = command(home, *line[:-1], "operator=blur").stdout
    assert "Using the cached prior" in plan
    assert "for training" not in plan


def test_the_plan_changes_no_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Album, "save", lambda *_: None)
    # The steps that are timed end within an epoch, whose random stream then goes on.
    line = [*SMALL, "trainer.batch_size=12", "trainer.max_epochs=1"]
    planned = li.load_posterior(run_job("planned", *line, "cache=one"))
    monkeypatch.setattr(opening, "open_with_plan", lambda *_: None)
    plain = li.load_posterior(run_job("plain", *line, "cache=other"))
    assert planned.prior.digest == plain.prior.digest
    assert torch.equal(planned.mean, plain.mean)


def test_the_forecast_follows_the_cost_of_a_step(trained, monkeypatch):
    operator, noise = li.operators.Identity(trained.shape), li.GaussianNoise(0.1)
    y, state = torch.zeros(64, *trained.shape), torch.get_rng_state()
    found = {}
    for seconds, count in (1e-3, 32), (2e-3, 32), (1e-3, 64):
        monkeypatch.setattr(forecast, "seconds_of", lambda *_, own=seconds: own)
        found[seconds, count] = li.forecast(y[:count], operator, noise, trained)
    assert found[2e-3, 32].seconds == pytest.approx(2 * found[1e-3, 32].seconds)
    assert 1.8 < found[1e-3, 64].seconds / found[1e-3, 32].seconds < 2
    assert torch.equal(torch.get_rng_state(), state)


def test_with_no_account_wandb_logs_offline(home, first):
    (run,) = (home / "outputs/wandb").glob(f"offline-run-*-{record(home / 'first')['id']}")
    summary = command(home, "leet", "summary", str(run), name="wandb", fresh=True).stdout
    for name in "psnr", "train/validation_elbo", "model.latent_dim", "baselines.gaussian.psnr":
        assert name in summary
    assert list(run.glob("files/media/table/observations*"))
    assert list(run.glob("files/media/images/figures/reconstructions*"))


@pytest.mark.slow
def test_every_operator_noise_and_sampler_runs_on_the_cached_prior(home, first):
    np.save(home / "matrix.npy", np.eye(64)[::2])
    np.save(home / "std.npy", np.full(64, 0.1))
    quick = [*TINY, "logger=none", "sampler.max_draws=8", "observations.count=1"]

    def choices(group, *without):
        names = sorted({path.stem for path in (CONF / group).iterdir()} - set(without))
        return f"{group}={','.join(names)}"

    runs = [
        command(home, "-m", *quick, choices("operator", "matrix")),
        command(home, "-m", *quick, choices("sampler"), "noise=correlated", figures=False),
        command(home, *quick, "operator=matrix", "operator.path=matrix.npy", "prior=manifold"),
        command(home, *quick, "operator=identity", "noise=diagonal", "noise.path=std.npy"),
    ]
    assert [run.stdout.count("Results:") for run in runs] == [12, 6, 1, 1]
    assert not any("Training" in run.stderr for run in runs)
    assert runs[1].stdout.count("unadjusted") == 1


def test_train_then_invert_from_the_checkpoint(home):
    options = ["-m", *TINY[:-1], "model=conv,linear", "logger=none", "hydra.sweep.dir=trained"]
    command(home, *options, name="latentinv-train")
    assert (
        metrics(home / "trained/1")["prior"]["hash"] != metrics(home / "trained/0")["prior"]["hash"]
    )
    options = ["checkpoint=trained/0/prior.ckpt", "logger=none", "sampler.max_draws=4"]
    options += ["sampler.tolerance=0.02"]
    done = command(home, *options, *TINY[:1], "calibration_examples=3", "hydra.run.dir=short")
    found = metrics(home / "short")
    assert found["converged"] is False
    assert found["unconverged"] == list(range(8))
    assert "0 of 8 converged" in done.stdout
    assert re.search(
        r"Observation 7: NOT CONVERGED \(Monte Carlo error \S+ std after 4 draws", done.stdout
    )
    assert "Raise sampler.max_draws" in done.stdout
    assert 0 <= found["held_out"]["coverage"] <= 1
    assert "(1, 32, 32)" in command(home, *options, status=1).stderr


def test_sbc_experiment_reports_ranks(home, first):
    command(
        home, "experiment=sbc", *TINY, "observations.count=32", "logger=none", "hydra.run.dir=sbc"
    )
    assert metrics(home / "sbc")["sbc"]["passed"] is True
    assert (home / "sbc/figures/ranks.png").exists()


def test_another_configs_results_are_never_overwritten(home, first):
    before = {path: path.read_bytes() for path in (home / "first").rglob("*") if path.is_file()}
    assert (
        "another config" in command(home, *TINY, "seed=1", "hydra.run.dir=first", status=1).stderr
    )
    assert before == {path: path.read_bytes() for path in before}


def test_a_users_own_operator_plugs_in(home, first):
    (home / "own/operator").mkdir(parents=True)
    (home / "own/operator/dim.yaml").write_text("_target_: dim.Dim\nfactor: 0.5\n")
    (home / "dim.py").write_text(
        """
from latentinv.operators import LinearOperator

class Dim(LinearOperator):
    def __init__(self, shape, factor):
        super().__init__(shape, shape)
        self.factor = factor

    def measure(self, x):
        return self.factor * x

    back_project = measure
"""
    )
    options = ["--config-dir", "own", *TINY, "logger=none", "noise.std=0.001"]
    command(home, *options, "operator=dim", "hydra.run.dir=dim", figures=False)
    with np.load(home / "dim/estimates.npz") as file:
        np.testing.assert_allclose(file["mean"], 2 * file["observation"], atol=0.01)
    (home / "own/operator/dim.yaml").rename(home / "own/operator/blur.yaml")
    assert "rename" in command(home, *options, "operator=blur", status=1).stderr


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ("model.latent_dm=3", "model.latent_dm"),
        ("+model.latent_dm=3", "model.latent_dm"),
        ("+sed=3", "sed"),
        ("objective=pnsr", "objective"),
        ("calibration_examples=5000", "calibration_examples"),
        ("model.latent_dim=0", "model.latent_dim"),
        ("model.latent_dim=2.5", "model.latent_dim"),
        ("noise.std=-1", "noise.std"),
        ("noise.std=nan", "noise.std"),
        ("operator=blurr", "operator/blurr"),
        ("operator=blur operator.boundary=wrap", "operator.boundary"),
        ("operator=subsampling operator.keep=2", "operator.keep"),
        ("operator.angles=0", "operator.angles"),
        ("operator=matrix", "operator.path"),
        ("baselines=[tvv]", "baselines"),
        ("baseline.tv.weight=-1", "baseline.tv.weight"),
        ("noise=poisson noise.background=0", "noise.background"),
        ("sampler.chains=5", "sampler.chains"),
        ("trainer.max_epochs=-1", "trainer.max_epochs"),
        ("prior.covariance=both", "prior.covariance"),
        ("checkpoint=nowhere.ckpt", "nowhere.ckpt"),
        ("observations.count=5000 logger=none", "observations.count"),
        ("sampler=pcn sampler.step_size=2 logger=none", "step_size"),
    ],
)
def test_a_mistake_is_one_line_that_names_it(tmp_path, overrides, named):
    (line,) = command(tmp_path, *overrides.split(), status=1).stderr.splitlines()
    assert named in line
    assert not (tmp_path / "outputs/priors").exists()


def test_imports_add_nothing_to_a_mistakes_line(tmp_path):
    errors = command(
        tmp_path, "observations.count=5000", "logger=none", status=1, fresh=True
    ).stderr
    # On a busy machine, the imports last long enough for a line of progress.
    assert len([own for own in errors.splitlines() if not re.search(r"\d\d:\d\d", own)]) == 1


def test_help_shows_groups_and_examples_without_torch(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = command(tmp_path, "--help", fresh=True)
    assert "dataset: discs, fashion_mnist, filaments, files, leaves, mnist, phantoms" in done.stdout
    assert "latentinv dataset=mnist" in done.stdout
    assert len(done.stdout.splitlines()) <= 50
    assert not re.search(r"\$\{|_target_", done.stdout)
    assert "hydra" in done.stderr
    assert "torch" not in done.stderr
