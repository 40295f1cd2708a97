"""The commands, run as a user runs them."""

import numpy as np
import pytest
from commands import TINY, command, metrics, record
from omegaconf import OmegaConf

import latentinv as li
from latentinv.app.cli import CONF


def test_the_main_job_leaves_the_documented_folder(home, first):
    assert "Training the prior" in first.stderr
    assert "PSNR" in first.stdout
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
    assert "Observation 7: NOT CONVERGED" in done.stdout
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
    assert len(errors.splitlines()) == 1


def test_help_shows_groups_and_examples_without_torch(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = command(tmp_path, "--help", fresh=True)
    assert "dataset: discs, fashion_mnist, filaments, files, leaves, mnist, phantoms" in done.stdout
    assert "latentinv dataset=mnist" in done.stdout
    assert "hydra" in done.stderr
    assert "torch" not in done.stderr
