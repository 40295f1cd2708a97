"""`operator.sigma=auto` and `operator.centre=auto` in jobs."""

import json
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from commands import QUICK, command
from jobs import composed, run_job

import latentinv as li
from latentinv.app.sizing import resolution
from latentinv.app.unknowns import at_start, unknowns_of
from latentinv.app.validation import validate
from latentinv.operators import Blur, Tomography

pytestmark = pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")
WIDTH = ["operator=blur", "operator.sigma=auto"]


def config_of(*overrides):
    return validate(resolution(composed(*overrides))[0])


def metrics_of(folder):
    return json.loads((folder / "metrics.json").read_text())


@pytest.fixture
def given(trained, tmp_path):
    trained.save(tmp_path / "prior.ckpt", examples=True)
    return [*QUICK, f"checkpoint={tmp_path}/prior.ckpt", f"cache={tmp_path}/cache"]


def measured(folder, y):
    np.save(folder / "y.npy", y.numpy())
    return ["observations=file", f"observations.path={folder}/y.npy"]


def test_an_axis_is_found_saved_and_given_to_the_baselines(given, phantoms, tmp_path, capsys):
    x = phantoms.images("test")[:2]
    y = li.simulate(x, Tomography(x.shape[1:], 12, 24, centre=3.3), li.GaussianNoise(0.05))
    scan = ["operator.angles=12", "operator.detectors=24", "operator.centre=auto", "noise.std=0.05"]
    folder = run_job(tmp_path / "run", *given, *measured(tmp_path, y), *scan, "baselines=[fbp]")
    found = metrics_of(folder)["operator"]["centre"]
    assert abs(found["value"] - 3.3) < 3 * found["std"] < 0.2
    assert f"{found['value']:g} ± {found['std']:g}" in capsys.readouterr().out
    post = li.load_posterior(folder)
    assert post.parameters["centre"]._asdict() == found
    assert post.results.operator_shifts.shape == (2, 1, *x.shape[1:])
    # Around the middle of the detector, the image would be a ring.
    (fbp,) = (v for k, v in np.load(folder / "baselines.npz").items() if k in ("fbp", "fbp_mean"))
    assert (torch.tensor(fbp) - x).square().mean() < 0.25 * x.var()


@pytest.mark.slow
def test_shards_share_a_width_and_a_noise_level(given, phantoms, tmp_path):
    x = phantoms.images("test")[:4]
    y = li.simulate(x, Blur(x.shape[1:], 1.5), li.GaussianNoise(0.02))
    line = [*given, *measured(tmp_path, y), *WIDTH, "noise.std=auto", "observations.shards=2"]
    command(tmp_path, "-m", *line, "observations.shard=0,1", "hydra.sweep.dir=sweep", figures=False)
    command(tmp_path, "sweep", name="latentinv-merge", figures=False)
    first, *others = (metrics_of(own.parent) for own in tmp_path.glob("sweep/*/metrics.json"))
    assert [own["operator"] for own in others] == [first["operator"]] * 2
    found = first["operator"]["sigma"]
    assert abs(found["value"] - 1.5) < 3 * found["std"] < 0.5
    assert first["noise"]["std"] == pytest.approx(0.02, rel=0.2)


@pytest.mark.slow
def test_a_simulated_composition_keeps_its_estimate_when_resumed(given, tmp_path, monkeypatch):
    line = ["operator=composed", "operator.first.sigma=auto", "uncertain.simulated=1.2"]
    line += ["dataset.size=12", "dataset.count=4000", "observations.count=4", "noise.std=0.01"]
    with monkeypatch.context() as patch:
        patch.setattr("latentinv.app.studies.inversion.invert", Mock(side_effect=OSError))
        with pytest.raises(OSError):
            run_job(tmp_path / "run", *given, *line)
    monkeypatch.setattr("latentinv.app.uncertain.estimate_shared", Mock(side_effect=AssertionError))
    found = metrics_of(run_job(tmp_path / "run", *given, *line))["operator"]["first.sigma"]
    assert abs(found["value"] - 1.2) < 3 * found["std"] < 0.5


def test_the_truth_is_not_the_start():
    for extra, truth in ([], 2.0), (["uncertain.simulated=3"], 3.0):
        config = config_of(*WIDTH, "uncertain.start=1.5", *extra)
        config = at_start(config, unknowns_of(config))
        assert (config.operator.sigma, config.simulation.sigma) == (1.5, truth)


def test_only_a_start_claims_the_setting_of_a_users_operator():
    own = [
        "operator=identity",
        "operator._target_=lab.Lens",
        "+operator.a=auto",
        "+operator.b=auto",
    ]
    assert not unknowns_of(config_of(*own))
    config = config_of(*own, "uncertain.start={b:1}", "uncertain.spread=0.5")
    assert unknowns_of(config) == {"b": (None, 1.0, 0.5, None)}
    assert at_start(config, unknowns_of(config)).operator.arguments == {"a": "auto", "b": 1.0}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["uncertain.start=1"], "setting that is auto"),
        ([*WIDTH, "uncertain.start=-1"], "must be positive"),
        ([*WIDTH, "uncertain.spread={centre:1}"], "operator.centre is not auto"),
        ([*WIDTH, f"operator.kernel={__file__}"], "leave one out"),
        ([*WIDTH, "operator@simulation=blur", "simulation.sigma=auto"], "must be a number"),
        ([*WIDTH, "operator@simulation=blur", "uncertain.simulated=1"], "either"),
        (["experiment=sbc", *WIDTH], "needs a number"),
    ],
)
def test_mistakes_are_named(overrides, message):
    with pytest.raises(li.InputError, match=message):
        unknowns_of(config_of(*overrides))
